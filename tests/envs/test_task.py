import functools
import logging
import sys
import threading

import gin
import gymnasium
import pytest
from gymnasium.spaces import Text
from gymnasium.wrappers import FrameStackObservation, TimeLimit, TransformReward

from tests.envs.samples import Counter, Walk
from trax_rl_ext.envs import CartPole, RLTask
from trax_rl_ext.errors import UsageError

STACK_3 = functools.partial(FrameStackObservation, stack_size=3)


@pytest.fixture
def registry():
    """Forgets the ids that a test registers."""
    before = dict(gymnasium.registry)
    yield
    gymnasium.registry.clear()
    gymnasium.registry.update(before)


def first_step(task):
    env = task.make_env()
    env.reset(seed=0)
    return env.step(0)


def steps_until_truncated(env):
    env.reset(seed=0)
    return next((t for t in range(1, 300) if env.step(0)[3]), None)


def counter_with(**members):
    env = Counter()
    vars(env).update(members)
    return env


@pytest.mark.parametrize(
    ("env_id", "shape", "max_steps"),
    [("FrozenLake-v1", (), 100), ("LunarLander-v3", (8,), 1000), ("HalfCheetah-v5", (17,), 1000)],
)
def test_an_id_gives_its_spaces_and_time_limit(env_id, shape, max_steps):
    task = RLTask(env_id)
    assert (task.env_name, task.backend, task.max_steps) == (env_id, "gymnasium", max_steps)
    assert task.observation_space.shape == shape
    assert task.observation_space.contains(task.make_env().reset()[0])


def test_an_id_may_name_the_module_that_registers_it(tmp_path, monkeypatch, registry):
    (tmp_path / "my_counters.py").write_text(
        "import gymnasium\n"
        "gymnasium.register('Count-v0', 'tests.envs.samples:Counter', max_episode_steps=7)\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    task = RLTask("my_counters:Count-v0", env_kwargs={"stride": 3})
    assert (task.env_name, task.max_steps) == ("Count-v0", 7)
    assert first_step(task)[0] == 3
    del sys.modules["my_counters"]


def test_an_instance_is_copied_and_left_as_it_is():
    original = TimeLimit(Counter(stride=4), 3)
    task = RLTask(original, max_steps=10)
    assert task.env_name == "Counter"
    assert first_step(task)[0] == 4
    assert task.make_env().unwrapped is not task.make_env().unwrapped
    assert (original.unwrapped.count, original.unwrapped.is_closed) == (0, False)
    assert steps_until_truncated(original) == 3


def test_a_function_gets_the_keyword_arguments_and_its_first_environment_is_closed():
    made = []

    def make(stride):
        made.append(Counter(stride))
        return made[-1]

    assert first_step(RLTask(make, env_kwargs={"stride": 5}))[0] == 5
    assert [env.is_closed for env in made] == [True, False]


def test_a_function_may_make_a_jax_environment():
    task = RLTask(Walk, env_kwargs={"goal": 7})
    assert (task.env_name, task.backend, task.jax_env) == ("Walk", "jax", Walk(goal=7))


def test_parallel_copies_cannot_be_one_and_the_same():
    env = Counter()
    # Evaluation and whole episodes need copies, whatever n_envs is.
    with pytest.raises(UsageError, match="returns the same environment each time"):
        RLTask(lambda: TimeLimit(env, 5), n_envs=1).make_env()


def test_wrappers_apply_in_order_and_decide_the_spaces():
    add_1, triple = (
        functools.partial(TransformReward, func=f) for f in (lambda r: r + 1, lambda r: 3 * r)
    )
    task = RLTask(Counter, wrappers=[add_1, triple, STACK_3])
    assert task.observation_space.shape == (3, 1)
    assert first_step(task)[1] == 6


@pytest.mark.parametrize(
    ("env", "options", "expected"),
    [
        ("MountainCar-v0", {}, 200),
        ("MountainCar-v0", {"max_steps": 20}, 20),
        ("MountainCar-v0", {"max_steps": 250}, 250),
        ("MountainCar-v0", {"env_kwargs": {"max_episode_steps": 30}}, 30),
        (Counter, {}, None),
        (Counter, {"max_steps": 4}, 4),
        (STACK_3(TimeLimit(TimeLimit(Counter(), 3), 6)), {}, 3),
        (STACK_3(TimeLimit(TimeLimit(Counter(), 3), 6)), {"max_steps": 9}, 9),
        (Counter, {"max_steps": 9, "wrappers": [lambda env: TimeLimit(env, 2)]}, 2),
        (Walk(), {}, 5),
        (Walk(), {"max_steps": 8}, 8),
        (Walk(max_steps=1e1), {}, 10),
        (Walk(max_steps=None), {}, None),
    ],
)
def test_episodes_are_cut_at_the_limit_that_the_task_reports(env, options, expected):
    task = RLTask(env, **options)
    assert task.max_steps == expected
    assert steps_until_truncated(task.make_env()) == expected


@pytest.mark.parametrize(
    ("env", "options", "jax_env_type"),
    [
        ("CartPole-v1", {}, CartPole),
        ("CartPole-v1", {"backend": "jax", "max_steps": 10}, CartPole),
        ("CartPole-v1", {"backend": "gymnasium"}, None),
        (Walk(), {}, Walk),
        (Walk(), {"backend": "gymnasium"}, None),
    ],
)
def test_the_choice_of_backend(env, options, jax_env_type):
    task = RLTask(env, **options)
    assert isinstance(task.jax_env, jax_env_type or type(None))
    assert task.backend == ("jax" if jax_env_type else "gymnasium")


@pytest.mark.parametrize(
    ("env", "options", "obstacle"),
    [
        ("FrozenLake-v1", {}, "only the ids CartPole-v0, .* have a JAX twin"),
        (gymnasium.make("CartPole-v1"), {}, "only the ids"),
        (lambda: gymnasium.make("CartPole-v1"), {}, "only the ids"),
        ("Pendulum-v1", {"env_kwargs": {"g": 1.0}}, "a JAX twin takes no RLTask.env_kwargs"),
        ("CartPole-v1", {"wrappers": [STACK_3]}, "RLTask.wrappers run in Python"),
        (Walk(), {"wrappers": [STACK_3]}, "RLTask.wrappers run in Python"),
    ],
)
def test_what_cannot_be_compiled_runs_in_python_unless_jax_is_demanded(env, options, obstacle):
    assert RLTask(env, **options).backend == "gymnasium"
    with pytest.raises(UsageError, match=f"Cannot compile .*: {obstacle}.*backend = 'auto'"):
        RLTask(env, backend="jax", **options)


@pytest.mark.parametrize("backend", ["auto", "jax", "gymnasium"])
def test_a_twin_that_nobody_asked_for_is_announced(backend, caplog):
    with caplog.at_level(logging.INFO, "trax_rl_ext"):
        RLTask("CartPole-v1", backend=backend)
    assert ("JAX twin of CartPole-v1" in caplog.text) == (backend == "auto")


def test_gin_sets_the_arguments():
    gin.parse_config(["RLTask.env = 'Acrobot-v1'", "RLTask.gamma = 0.5", "RLTask.n_envs = 3"])
    task = RLTask()
    assert (task.env_name, task.gamma, task.n_envs) == ("Acrobot-v1", 0.5, 3)


MISTAKES = {
    "misspelt_id": ("CartPol-v1", {}, "no environment 'CartPol-v1'. Did you mean 'CartPole-v1'"),
    "unknown_id": ("Zzz-v0", {}, "write 'my_module:MyEnv-v0'"),
    "unknown_version": ("CartPole-v7", {}, "Cannot make the environment 'CartPole-v7'.*v1"),
    "unknown_module": ("no_such_module:Env-v0", {}, "No module named 'no_such_module'"),
    "no_environment": (3, {}, "RLTask.env must be a Gymnasium id.* but gives 3"),
    "function_without_result": (lambda: None, {}, "RLTask.env must be.* but gives None"),
    "uncopyable": (counter_with(lock=threading.Lock()), {}, "Cannot copy .* Pass a function"),
    "observations": (counter_with(observation_space=Text(3)), {}, "space Text.* is not supported"),
    "kwargs_type": (Counter, {"env_kwargs": [1]}, "env_kwargs must be a dictionary"),
    "kwargs_for_id": ("CartPole-v1", {"env_kwargs": {"g": 1}}, "do not suit CartPole-v1: .*'g'"),
    "kwargs_value": ("FrozenLake-v1", {"env_kwargs": {"map_name": "5x5"}}, "env_kwargs = .*5x5"),
    "no_spaces": (gymnasium.Env, {}, "Env must set observation_space and action_space"),
    "kwargs_for_function": (Counter, {"env_kwargs": {"g": 1}}, "do not suit the function.*'g'"),
    "kwargs_missing": (lambda size: Counter(), {}, "do not suit the function.*'size'"),
    "kwargs_for_instance": (Counter(), {"env_kwargs": {"stride": 2}}, "already made"),
    "kwargs_for_jax_instance": (Walk(), {"env_kwargs": {"goal": 2}}, "already made"),
    "bare_wrapper": (Counter, {"wrappers": STACK_3}, "wrappers must be a list of functions"),
    "named_wrapper": (Counter, {"wrappers": ["TimeLimit"]}, "wrappers must be a list of functions"),
    "wrapper_without_result": (Counter, {"wrappers": [lambda env: None]}, "returned no environ"),
    "wrapper_arguments": (Counter, {"wrappers": [FrameStackObservation]}, "partial.*'stack_size'"),
    "gamma": (Counter, {"gamma": 1.5}, "RLTask.gamma must be a number from 0 to 1"),
    "max_steps": (Counter, {"max_steps": 0}, "RLTask.max_steps must be a whole number"),
    "n_envs": (Counter, {"n_envs": -1}, "RLTask.n_envs must be a whole number"),
    "backend": (Counter, {"backend": "gym"}, "RLTask.backend must be one of 'auto', 'jax'"),
}


@pytest.mark.parametrize(("env", "options", "message"), MISTAKES.values(), ids=MISTAKES)
def test_a_mistake_is_named_with_its_fix(env, options, message):
    with pytest.raises(UsageError, match=message):
        RLTask(env, **options)


@pytest.mark.parametrize(
    ("env_id", "package", "extra"),
    [("LunarLander-v3", "Box2D", "box2d"), ("HalfCheetah-v5", "mujoco", "mujoco")],
)
def test_a_missing_simulator_is_named_with_its_install_command(env_id, package, extra, monkeypatch):
    for name in [name for name in sys.modules if name.startswith(f"gymnasium.envs.{extra}")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(UsageError, match=rf"{env_id} needs .* pip install 'gymnasium\[{extra}\]'"):
        RLTask(env_id)


def test_another_missing_package_is_named_in_the_environments_own_words(registry):
    def make():
        raise gymnasium.error.DependencyNotInstalled("Build the simulator first.")

    gymnasium.register("Needy-v0", make)
    with pytest.raises(UsageError, match=r"not installed\. Build the simulator first"):
        RLTask("Needy-v0")


def test_a_bug_in_the_users_own_code_keeps_its_traceback(registry):
    gymnasium.register("Buggy-v0", lambda: len(3))
    for env, wrappers in [("Buggy-v0", []), (lambda: len(3), []), (Counter, [len])]:
        with pytest.raises(TypeError, match="has no len"):
            RLTask(env, wrappers=wrappers)
