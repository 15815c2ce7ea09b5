"""`RLTask`: an environment, a discount, and how many copies to run."""

import copy
import functools
import logging
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

import gin
import gymnasium
from gymnasium.vector import SyncVectorEnv, VectorEnv
from jax.tree_util import Partial
from jax.typing import ArrayLike

from trax_rl_ext import spaces
from trax_rl_ext.checks import Count, Flag, Fraction, Seed, Size, checked
from trax_rl_ext.envs import action_masks, history_probe, normalizers
from trax_rl_ext.envs.copying import copy_env
from trax_rl_ext.envs.envpool import EnvPoolEnv
from trax_rl_ext.envs.infos import InfoLayout
from trax_rl_ext.envs.jax_env import (
    GymnasiumAdapter,
    JaxEnv,
    as_argument,
    check_jax_env,
    is_jax_env,
)
from trax_rl_ext.envs.making import (
    Env,
    apply_wrapper,
    is_only_vector,
    make_by_calling,
    make_registered,
    make_registered_vector,
)
from trax_rl_ext.envs.own_rewards import RewardMeter
from trax_rl_ext.envs.scales import UnusualScales, unusual_scales
from trax_rl_ext.envs.suites import SUITES
from trax_rl_ext.envs.task_distributions import TaskDistribution, task_keys
from trax_rl_ext.envs.time_limits import emulators_limit, time_limit, with_time_limit
from trax_rl_ext.envs.twins import TWINS, is_original
from trax_rl_ext.envs.vector.first_row import FirstRow
from trax_rl_ext.envs.vector.sources import VectorSource
from trax_rl_ext.envs.vector.traits import is_ale
from trax_rl_ext.errors import UsageError

_N_ENVS = 16

_logger = logging.getLogger(__name__)


@gin.configurable
class RLTask:
    """What an agent is trained on.

    Args:
        env: a Gymnasium id, that of a JAX suite such as "gymnax/Breakout-MinAtar", a Gymnasium
            environment (which is copied, not stepped), a `JaxEnv`, a distribution over either
            kind, a Gymnasium vector environment (which is stepped), or a function that makes
            one of those.
        gamma: the discount.
        max_steps: a time limit that replaces the environment's own.
        n_envs: how many copies collect experience side by side. A vector environment's size
            sets it.
        backend: "jax" compiles the environment into the training loop, and "gymnasium" steps it
            from Python. "auto" compiles a `JaxEnv`, and an id that has a twin. "envpool" takes an
            id from that library, and steps its copies on threads. "vector" makes an id with
            `gymnasium.make_vec`.
        env_kwargs: passed to `gymnasium.make` or to the function, or a suite's parameters.
        wrappers: functions from a Gymnasium environment to another, applied in order.
            Logged returns are those beneath them.
        use_action_mask: whether to honour a mask that the environment supplies, in the key
            "action_mask" of its observation or its info, or by a method `action_masks`.
        n_workers: how many subprocesses step Gymnasium environments in training. That pays only
            if a step takes a good part of a millisecond.
        info_keys: entries of each step's info that become fields. The means of those that are
            single numbers are logged, as `info/KEY`.
    """

    @checked
    def __init__(
        self,
        env: str | Env | VectorEnv | JaxEnv | TaskDistribution | Callable[..., Any],
        *,
        gamma: Fraction = 0.99,
        max_steps: Size | None = None,
        n_envs: Size = _N_ENVS,
        backend: Literal["auto", "jax", "gymnasium", "envpool", "vector"] = "auto",
        env_kwargs: Mapping[str, Any] | None = None,
        wrappers: Sequence[Callable[[Any], Any]] = (),
        use_action_mask: Flag = True,
        n_workers: Count = 0,
        info_keys: Sequence[str] = (),
    ) -> None:
        self.gamma = gamma
        self.n_envs = n_envs
        self.settings: dict[str, Any] = {
            "env": env,
            "gamma": gamma,
            "max_steps": max_steps,
            "n_envs": n_envs,
            "backend": backend,
            "env_kwargs": copy.copy(env_kwargs) or {},
            "wrappers": wrappers,
            "use_action_mask": use_action_mask,
            "n_workers": n_workers,
            "info_keys": info_keys,
        }
        """The arguments that this task was made with."""
        if not isinstance(info_keys, list | tuple) or not all(
            isinstance(x, str) for x in info_keys
        ):
            raise UsageError(f"RLTask.info_keys must be a list of names, but is {info_keys!r}.")
        self.info_keys = tuple(dict.fromkeys(info_keys))
        self.gin_scope: list[str] = gin.current_scope()
        """The scope that it was made in, and so that of every copy of its environment."""
        self._source = env = self._resolve(env)
        _check_settings(env, env_kwargs, wrappers)
        if backend == "envpool" and (wrappers or n_workers or not isinstance(env, str)):
            raise UsageError(
                "RLTask.backend = 'envpool' needs an id as RLTask.env, and has neither wrappers "
                "nor workers. Use RLTask.env_kwargs, or the backend 'gymnasium'."
            )

        made = self._make_unwrapped()
        self.distribution = made if isinstance(made, TaskDistribution) else None
        """What the environments are drawn from, or None if they are all the same."""
        if self.distribution is not None:
            made = self.distribution.example()
        self._first_made = made
        self.own_jax_env = made if is_jax_env(made) else None
        if self.own_jax_env is not None:
            spaces.check_spaces(made.observation_space, made.action_space)
            check_jax_env(made)
        self.env_name = _name_of(made)
        self.vector_source = source = self._vector_source(made)
        """Where vector environments come from, or None if the environment is a single one."""
        if source is not None:
            example: Env = FirstRow(source, source.example, use_action_mask)
        elif hasattr(made, "observation_space") and hasattr(made, "action_space"):
            example = self._wrap(made)
        else:
            raise UsageError(f"{_class_name(made)} must set observation_space and action_space.")
        wrapped = example if source is None else source.example.env
        self.normalizes_observations = normalizers.hand_over_observations(wrapped, self.env_name)
        """Whether a `NormalizeObservation` has left its work to the policy."""
        history_probe.refuse_running_statistics(example, self.env_name)
        self.n_reward_normalizers = len(normalizers.reward_normalizers(wrapped))
        self.has_own_rewards = bool(wrappers or self.n_reward_normalizers)
        """Whether the rewards that are logged may differ from those that are learned from."""
        self.observation_space: spaces.Space = example.observation_space
        self.action_space: spaces.Space = example.action_space
        spaces.check_spaces(self.observation_space, self.action_space)
        self.max_steps = (
            (source.imposed_limit or source.own_limit) if source else time_limit(example)
        )
        """The longest that an episode can be, or None if there is no known limit."""
        is_emulators = is_ale(made) if source else self.max_steps == emulators_limit(example)
        self.max_steps_to_plan_for = None if is_emulators and max_steps is None else self.max_steps
        """The same, but for ALE's half hour of play, which is too long to size a buffer by."""
        self.jax_env = self._choose_jax_env()
        """The environment to compile, or None on the Gymnasium backend."""
        self.envpool_env = made if isinstance(made, EnvPoolEnv) else None
        self.backend = "jax" if self.jax_env is not None else backend.replace("auto", "gymnasium")
        self.backend = self.backend if source is None else "vector"
        self.observed_space = self.observation_space
        """`observation_space`, but `Masked` if an action mask is honoured."""
        if use_action_mask:
            is_compiled = self.jax_env is not None
            self.observed_space = action_masks.observed_space(example, self.env_name, is_compiled)
        self.infos = self._lay_out_infos(example)
        """The shapes of the entries under `info_keys`."""
        example.close()

    @checked
    def sample(self, index: Seed, seed: Seed = 0) -> "RLTask":
        """Returns one task of the distribution: the `index`-th of those that `seed` holds out."""
        if self.distribution is None:
            return self
        key = task_keys(seed, [index])[0]
        env = functools.partial(self.distribution.draw, key)
        changes: dict[str, Any] = {"env": env, "env_kwargs": None}
        with gin.config_scope(self.gin_scope):
            return RLTask(**self.settings | changes)

    @functools.cached_property
    def _unusual_scales(self) -> UnusualScales:
        """Only a single Gymnasium environment with continuous actions is played to find out."""
        is_plain = self.backend == "gymnasium" and self.own_jax_env is self.distribution is None
        actions = spaces.leaves(self.action_space)
        if not (is_plain and any(isinstance(x, gymnasium.spaces.Box) for x in actions)):
            return UnusualScales()
        found = unusual_scales(self.make_env)
        return UnusualScales(
            found.observations and not self.normalizes_observations,
            found.rewards and not self.n_reward_normalizers,
        )

    @property
    def jax_envs(self) -> Partial | None:
        """Maps a task's key to the environment to compile, and can be passed through `jit`."""
        if self.jax_env is None:
            return None
        if self.distribution is None:
            return as_argument(self.jax_env)
        return Partial(self.distribution.make_env)

    def make_env(self, task_key: ArrayLike | None = None) -> Env:
        """Returns a new Gymnasium environment, with the wrappers and the time limit.

        A distribution needs the key of a task. Of a vector environment it shows the first row.
        """
        if (source := self.vector_source) is not None:
            return FirstRow(source, source.open(1), self.settings["use_action_mask"])
        with gin.config_scope(self.gin_scope):
            env = self._wrap(self._make_copy(task_key))
        normalizers.hand_over_observations(env, self.env_name)
        return env

    def _make_copy(self, task_key: ArrayLike | None) -> Any:
        if self.distribution is None:
            made = self._make_unwrapped() if self.own_jax_env is None else self.own_jax_env
        elif task_key is None:
            raise UsageError("A distribution has many environments. Call sample(0).make_env().")
        else:
            made = self.distribution.draw(task_key)
        if not is_jax_env(made) and made.unwrapped is self._first_made.unwrapped:
            raise UsageError(
                "The function in RLTask.env returns the same environment each time, so its copies "
                "would disturb each other. Make a new one in each call, or pass the environment."
            )
        return made

    def recipe(self) -> Callable[[], "RLTask"]:
        """Returns the call that makes this task again, as in another process."""
        return functools.partial(RLTask, **self.settings)

    def in_force(self) -> dict[Any, Mapping[str, Any]]:
        """Returns, by configurable, the bindings that would make this task again."""
        return {RLTask: self.settings}

    def _resolve(self, env: Any) -> Any:
        """Returns what the setting `env` stands for."""
        return env

    def _limit_for(self, own_limit: int | None) -> int | None:
        """Returns the time limit to impose on an environment, or None to leave its own."""
        return self.settings["max_steps"]

    def _vector_source(self, made: Any) -> VectorSource | None:
        """Also makes `n_envs` the size of a vector environment."""
        backend, n_envs = self.settings["backend"], self.n_envs
        if not isinstance(made, VectorEnv):
            if backend == "vector":
                raise UsageError(
                    f"RLTask.backend = 'vector' needs a Gymnasium id or a vector environment, but "
                    f"{self.env_name} is neither. Set RLTask.backend = 'auto'."
                )
            return None
        size, refusal = getattr(made, "num_envs", n_envs), None
        if backend == "jax":
            refusal = "cannot be compiled. Set RLTask.backend = 'auto'"
        elif self.settings["n_workers"]:
            refusal = "has no workers. Set RLTask.n_workers = 0, and use an AsyncVectorEnv"
        elif n_envs not in (_N_ENVS, size):
            refusal = f"has {size} environments, but RLTask.n_envs is {n_envs}. Leave n_envs out"
        if refusal is not None:
            raise UsageError(f"The vector environment {self.env_name} {refusal}.")
        make = None if made is self._source else self._make_unwrapped
        wrappers, max_steps = self.settings["wrappers"], self._limit_for(None)
        source = VectorSource(made, make, self.env_name, wrappers, max_steps)
        self.n_envs = self.settings["n_envs"] = source.size
        return source

    def _lay_out_infos(self, example: Env) -> InfoLayout:
        if not self.info_keys:
            return InfoLayout()
        if self.own_jax_env is not None and not self.settings["wrappers"]:
            return InfoLayout.of_jax_env(self.info_keys, self.own_jax_env)
        return InfoLayout.of_env(self.info_keys, example, self.env_name, self.observed_space)

    def _make_unwrapped(self, n_envs: int | None = None) -> Any:
        """`n_envs` is the size to ask a vector environment for, if not the task's."""
        env, kwargs, n_envs = self._source, self.settings["env_kwargs"], n_envs or self.n_envs
        if self.settings["backend"] == "envpool":
            return EnvPoolEnv(env, kwargs, self.settings["max_steps"])
        if isinstance(env, str):
            suite, _, name = env.partition("/")
            if suite in SUITES:
                return SUITES[suite](name, kwargs)
            if self.settings["backend"] == "vector" or is_only_vector(env):
                return make_registered_vector(env, n_envs, kwargs)
            return make_registered(env, **kwargs)
        if is_jax_env(env) or isinstance(env, VectorEnv):
            return env
        if isinstance(env, gymnasium.Env):
            return copy_env(env)
        made = make_by_calling(env, kwargs, n_envs) if callable(env) else env
        if not (isinstance(made, gymnasium.Env | VectorEnv | TaskDistribution) or is_jax_env(made)):
            raise UsageError(
                "RLTask.env must be a Gymnasium id, a Gymnasium environment or vector "
                "environment, a JAX environment (with observation_space, action_space, "
                "max_steps, reset and step), JaxTasks, GymnasiumTasks, or a function that makes "
                f"one, but gives {made!r}."
            )
        return made

    def _wrap(self, env: Any) -> Env:
        if is_jax_env(env):
            limit = self._limit_for(env.max_steps) or env.max_steps
            env = GymnasiumAdapter(env)
        else:
            is_pooled = isinstance(env, EnvPoolEnv)
            limit = env.max_steps if is_pooled else self._limit_for(time_limit(env))
        if limit is not None:
            env = with_time_limit(env, int(limit))
        meter = None
        if scalers := normalizers.reward_normalizers(env):  # Their scale is no part of a return.
            scalers[-1].env = meter = RewardMeter(scalers[-1].env)
        elif self.settings["wrappers"]:
            env = meter = RewardMeter(env)
        for wrapper in self.settings["wrappers"]:
            env = apply_wrapper(wrapper, env)
        if meter is not None:
            meter.watch_up_to(env)
        return env

    def _choose_jax_env(self) -> JaxEnv | None:
        backend = self.settings["backend"]
        if backend in ("gymnasium", "envpool") or self.vector_source is not None:
            return None
        if self.settings["wrappers"]:
            obstacle = "RLTask.wrappers run in Python"
        elif self.settings["n_workers"]:
            obstacle = "RLTask.n_workers step it from Python"
        elif self.own_jax_env is not None:
            return self.own_jax_env
        elif self.info_keys:
            obstacle = "RLTask.info_keys are read in Python"
        elif not isinstance(self._source, str) or self.env_name not in TWINS:
            obstacle = f"only the ids {', '.join(TWINS)} have a JAX twin"
        elif self.settings["env_kwargs"]:
            obstacle = "a JAX twin takes no RLTask.env_kwargs"
        elif not is_original(self._first_made, self.env_name):
            obstacle = "it was changed or registered anew, so its JAX twin would differ"
        else:
            if backend == "auto":
                _logger.info(
                    "Training uses the compiled JAX twin of %s, and evaluation the original. To "
                    "train in that too, set RLTask.backend = 'gymnasium'.",
                    self.env_name,
                )
            return TWINS[self.env_name]()
        if backend == "jax":
            raise UsageError(
                f"Cannot compile {self.env_name}: {obstacle}. Set RLTask.backend = 'auto'."
            )
        return None


def _check_settings(env: Any, env_kwargs: Any, wrappers: Any) -> None:
    if not isinstance(env_kwargs, Mapping | None):
        raise UsageError(f"RLTask.env_kwargs must be a dictionary, but is {env_kwargs!r}.")
    is_made = isinstance(env, gymnasium.Env | VectorEnv | TaskDistribution) or is_jax_env(env)
    if env_kwargs and is_made:
        raise UsageError(
            "RLTask.env_kwargs cannot change an environment that is already made. Pass its id, "
            "or a function that makes it."
        )
    if not isinstance(wrappers, list | tuple) or not all(map(callable, wrappers)):
        raise UsageError(
            "RLTask.wrappers must be a list of functions or classes (in gin: [@name], without "
            f"brackets after the name), but is {wrappers!r}."
        )


def _name_of(env: Any) -> str:
    if getattr(env, "spec", None) and env.spec.id:
        return env.spec.id
    core = getattr(env, "unwrapped", env)
    return _name_of(core.envs[0]) if isinstance(core, SyncVectorEnv) else _class_name(env)


def _class_name(env: Any) -> str:
    return type(getattr(env, "unwrapped", env)).__name__
