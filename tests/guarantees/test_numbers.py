"""Numbers that are not finite, degenerate or huge."""

import functools
import sys

import gin
import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import trax_rl_ext as rl
from tests import probes
from tests.guarantees import samples
from tests.trainers import catalog
from tests.trainers.catalog import DQN, MAML, VPG, latest, make_small, summary, train
from trax_rl_ext import cli
from trax_rl_ext import layers as tl
from trax_rl_ext.core.non_finite import NonFinite
from trax_rl_ext.envs import GymnasiumAdapter
from trax_rl_ext.errors import TrainingError, UsageError
from trax_rl_ext.runtime import memory_estimate
from trax_rl_ext.trainers import PPOTrainer, SACTrainer
from trax_rl_ext.trajectory import Trajectory

pytestmark = pytest.mark.integration


@catalog.on_both_paths(catalog.TRAINERS, quick={"jax": [VPG, DQN], "gymnasium": [VPG]})
def test_an_environments_nan_or_infinity_is_named_with_its_place(cls, backend, tmp_path):
    is_odd = (catalog.TRAINERS.index(cls) + (backend == "jax")) % 2
    field, value = ("rewards", np.inf) if is_odd else ("observations", np.nan)
    env = samples.Poisoned(catalog.choice(cls), field, value)
    trainer = make_small(cls, rl.RLTask(env, backend=backend, n_envs=4), output_dir=tmp_path)
    name = field if is_odd else r"observations\['level'\]"
    with pytest.raises(TrainingError, match=f"{name} is not finite in environment 0, at step 3 "):
        train(trainer, 1000, report_every=10**6)
    assert trainer.current_epoch <= (backend == "jax")  # On the host it stops within the epoch.
    assert summary(tmp_path)["status"] == "failed"
    assert not (tmp_path / "checkpoints").exists()


def test_the_environment_that_is_named_is_the_one_that_failed():
    """On the device a number is planted in the experience, and on the host in one copy."""
    zeros = jnp.zeros((4, 5))
    rows = Trajectory(*[zeros] * 10)._replace(rewards=zeros.at[2, 3].set(jnp.nan))
    fault = jax.jit(NonFinite.checking_experience)(NonFinite.none(zeros, []), rows, zeros + 7)
    with pytest.raises(TrainingError, match="rewards is not finite in environment 2, at step 7 "):
        fault.raise_if_found()

    firsts = iter([0, 0, 0, np.nan, 0])  # The first is the task's example.
    task = rl.RLTask(lambda: GymnasiumAdapter(probes.OneState(observation=next(firsts))), n_envs=4)
    with pytest.raises(TrainingError, match=r"observations is not .* environment 2, at the reset"):
        train(make_small(VPG, task))


def breaking(cls, kind):
    """Returns a loss that is fine until the reward is 2. Then its value or its gradient is not."""

    def loss(outputs, rewards):
        zeros = 0 * outputs.sum(axis=-1)
        return jnp.log(zeros + 2 - rewards) if kind == "value" else jnp.sqrt(zeros + 2 - rewards)

    field = "all_q_values" if cls in catalog.Q_NETWORKS else "dist_inputs"
    return tl.Serial(tl.Select([field, "rewards"]), tl.Fn("Breaking", loss))


def breaking_cases():
    quick = [(PPOTrainer, "gradient"), (DQN, "value")]
    for case in [(cls, kind) for cls in catalog.TRAINERS for kind in ("value", "gradient")]:
        marks = [] if case in quick else [pytest.mark.slow]
        yield pytest.param(*case, marks=marks, id=f"{case[0].__name__}-{case[1]}")


@pytest.mark.parametrize(("cls", "kind"), list(breaking_cases()))
def test_a_broken_term_is_named_and_the_last_good_checkpoint_stays(cls, kind, tmp_path):
    pay = {"reward": 1.0}

    def make():
        env = gymnasium.wrappers.TransformReward(
            probes.Rooms(catalog.choice(cls)), lambda _: pay["reward"]
        )
        return gymnasium.wrappers.TimeLimit(env, 4)

    fine = tl.Fn("Fine", lambda features: features.sum(axis=-1) ** 2)
    extras = {"policy/fine": fine, "policy/bad": breaking(cls, kind)}
    task = rl.RLTask(make, n_envs=4)
    trainer = make_small(
        cls, task, body=lambda: tl.Dense(2), output_dir=tmp_path, extra_losses=extras
    )
    good = train(trainer, 2).to_policy()
    pay["reward"] = 2.0
    message = rf"The {kind} of extra_losses\['policy/bad'\] is not finite"
    with pytest.raises(TrainingError, match=message) as caught:
        train(trainer, 5, checkpoint_every_seconds=0)
    assert trainer.current_epoch == 3
    assert f"at {trainer.n_interactions} interactions" in str(caught.value)
    assert (summary(tmp_path)["status"], summary(tmp_path)["n_epochs"]) == ("failed", 2)
    np.testing.assert_equal(*jax.device_get([rl.load_policy(tmp_path).weights, good.weights]))


@pytest.mark.slow
def test_a_broken_inner_loss_is_named():
    task = rl.RLTask(probes.OneState(2.0))
    trainer = make_small(MAML, task, extra_losses={"inner/bad": breaking(MAML, "value")})
    with pytest.raises(TrainingError, match=r"The value of extra_losses\['inner/bad'\]"):
        train(trainer)


def test_a_weight_that_the_last_step_broke_is_never_saved(tmp_path):
    overflowing = {"optimizer": rl.optimizers.SGD(1e38), "advantage_normalization": False}
    task = rl.RLTask("Pendulum-v1", n_envs=4)
    trainer = make_small(VPG, task, train_steps_per_epoch=1, output_dir=tmp_path, **overflowing)
    with pytest.raises(TrainingError, match=r"The weight policy/.* is not finite"):
        train(trainer, 5, checkpoint_every_seconds=0)
    assert not (tmp_path / "checkpoints").exists()


def test_a_layer_breaks_into_the_debugger_in_compiled_code(monkeypatch, capsys):
    seen = []
    monkeypatch.setattr(sys, "breakpointhook", lambda: seen.append(sys._getframe(1).f_locals))
    network = tl.Network(tl.Serial(tl.Dense(1), tl.Exp(), tl.Log(), tl.BreakOnNonFinite()))
    variables = network.init(tl.Variables({}, {}), np.full((1, 1), np.nan), jax.random.key(0))[1]
    slopes = jax.jit(jax.vmap(jax.grad(lambda x: network.apply(variables, x).outputs.sum())))
    assert np.isfinite(slopes(jnp.ones((2, 1)))).all()
    assert seen == []
    jax.block_until_ready(slopes(jnp.array([[1.0], [np.nan]])))
    jax.effects_barrier()
    assert [np.isnan(x["inputs"]).tolist() for x in seen] == [[True]]
    assert "BreakOnNonFinite.0, created in" in capsys.readouterr().err


def debugging_cases():
    quick = [(VPG, "--disable_jit"), (VPG, "--jax_debug_nans")]
    for case in [(cls, flag) for cls in catalog.TRAINERS for _, flag in quick]:
        marks = [] if case in quick else [pytest.mark.slow]
        yield pytest.param(*case, marks=marks, id=case[0].__name__ + case[1])


@pytest.mark.parametrize(("cls", "flag"), list(debugging_cases()))
def test_the_debugging_flags_work(cls, flag, tmp_path, monkeypatch):
    kinds, poison = set(), {"value": 0.0}

    def make(task, **arguments):
        def look(rewards):
            kinds.add(isinstance(rewards, jax.core.Tracer))
            return rewards

        small = {"n_interactions_per_epoch": 8, "train_steps_per_epoch": 1, "batch_size": 2}
        small |= {"n_warmup_interactions": 8} if cls in catalog.REPLAY else {}
        env = samples.Poisoned(catalog.choice(cls), "rewards", poison["value"])
        extras = {"value/look" if cls is MAML else "policy/look": tl.Fn("Look", look)}
        return make_small(cls, rl.RLTask(env, n_envs=2), extra_metrics=extras, **small | arguments)

    monkeypatch.setattr(rl.workflows, "load_config", lambda *_: None)
    gin.bind_parameter("train_rl.trainer", make)
    gin.parse_config("train_rl.n_epochs = 2\nRLTask.env = 'CartPole-v1'")
    assert cli.main(["train", flag, f"--output_dir={tmp_path}/fine"]) == 0
    assert (False in kinds) == (flag == "--disable_jit")
    if flag == "--jax_debug_nans":
        poison["value"] = np.nan
        with pytest.raises(FloatingPointError):
            cli.main(["train", flag, f"--output_dir={tmp_path}/broken"])


@catalog.for_each(catalog.TRAINERS, quick=[rl.trainers.AWRJointTrainer])
def test_batches_of_one_step_with_constant_advantages_stay_finite(cls):
    task = rl.RLTask(samples.Poisoned(catalog.choice(cls), "rewards", 0.0), n_envs=4)
    trainer = train(make_small(cls, task, batch_size=1), 3)
    assert np.isfinite(latest(trainer, f"training/{catalog.policy_update(cls)}/gradients_l2"))


@catalog.for_each(catalog.TRAINERS, quick=[VPG])
def test_a_batch_size_need_not_divide_the_data(cls):
    trainer = train(make_small(cls, batch_size=7, train_steps_per_epoch=11), 2)
    assert latest(trainer, f"training/{catalog.policy_update(cls)}/steps_per_epoch") > 5


@catalog.for_each(catalog.TRAINERS, quick=[DQN])
def test_counters_and_schedules_pass_two_to_the_32(cls, tmp_path):
    start, settings = 2**32 - 100, {"output_dir": tmp_path}
    if cls is DQN:
        settings["exploration_rate"] = rl.lr_schedules.linear_decay(1.0, 2**34)
    trainer = make_small(cls, **settings)
    progress, state = trainer._progress, trainer._state
    progress.n_interactions = progress.n_trajectories = start + 99
    trainer._seat.population.states[0] = state._replace(
        interactions=jnp.array(divmod(start + 99, 2**24)),
        returns=state.returns._replace(n_episodes=jnp.uint32(start + 99)),
    )
    train(trainer, 2)
    resumed = train(make_small(cls, **settings), 1)
    high, low = resumed._state.interactions.tolist()
    assert 2**32 < high * 2**24 + low == resumed.n_interactions < 2**32 + 400
    assert low < 400
    assert 2**32 < latest(resumed, "rl/n_trajectories") < 2**32 + 40
    if cls is DQN:
        (epsilon,) = resumed._state.variables.state.values()
        assert epsilon == pytest.approx(0.75)


@pytest.mark.parametrize(
    ("cls", "setting", "size"),
    [
        *((cls, "buffer_size", 10**13) for cls in catalog.REPLAY),
        *((cls, "batch_size", 10**13) for cls in catalog.TRAINERS),
        *((cls, "n_interactions_per_epoch", 10**14) for cls in (PPOTrainer, MAML)),
        (rl.trainers.AWRTrainer, "n_replay_epochs", 10**12),
        (SACTrainer, "train_steps_per_epoch", 10**13),
    ],
)
def test_what_cannot_fit_in_memory_is_refused_with_its_size(cls, setting, size):
    culprit = "the size of an epoch" if setting == "n_interactions_per_epoch" else setting
    with pytest.raises(UsageError, match=rf"needs at least [\d,.]+ GB.*Lower \w*{culprit}"):
        make_small(cls, **{setting: size})


@pytest.mark.parametrize("cls", [PPOTrainer, DQN, rl.trainers.AWRTrainer])
def test_too_many_environments_are_refused_by_name(cls):
    with pytest.raises(UsageError, match=r"(?i)lower (\w+ or )?RLTask.n_envs"):
        cls(rl.RLTask("CartPole-v1", n_envs=10**12))


def test_the_size_that_is_named_counts_pixels_as_bytes_and_activations(monkeypatch):
    monkeypatch.setattr(memory_estimate, "available", lambda n_devices: 10**9)
    image = gymnasium.spaces.Box(0, 255, (100, 100, 1), np.uint8)
    with pytest.raises(
        UsageError, match=r"there are 1.0 GB. Lower buffer_size, which takes 10.0 GB"
    ):
        DQN(rl.RLTask(samples.Strict(image, samples.DOORS)), buffer_size=10**6)
    # An epoch draws 16 batches of indices, and a step leaves an output for each unit of a network.
    with pytest.raises(UsageError, match=r"policy_batch_size, which takes 6.4 GB"):
        PPOTrainer(rl.RLTask("CartPole-v1"), policy_batch_size=10**8)
    wide = functools.partial(rl.models.Policy, body=lambda: tl.Dense(10**5))
    with pytest.raises(UsageError, match=r"policy_batch_size, which takes 1.2 GB"):
        PPOTrainer(rl.RLTask("CartPole-v1"), policy_model=wide, policy_batch_size=3000)
    monkeypatch.setattr(memory_estimate, "available", lambda n_devices: 10**15)
    with pytest.raises(UsageError, match=r"limit is 2,147,483,647. Lower buffer_size"):
        make_small(DQN, buffer_size=2**31)
