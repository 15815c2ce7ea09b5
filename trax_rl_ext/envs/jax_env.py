"""What an environment written in JAX provides, and how it runs as a Gymnasium one."""

from collections.abc import Mapping
from typing import Any, Protocol, runtime_checkable

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from trax_rl_ext import shapes, spaces
from trax_rl_ext.checks import Size, check
from trax_rl_ext.envs import readings
from trax_rl_ext.errors import UsageError
from trax_rl_ext.layers.diagnostics import explain
from trax_rl_ext.shapes import Array, Tree
from trax_rl_ext.spaces import fitting, nests


@runtime_checkable
class JaxEnv(Protocol):
    """One environment as two pure functions. Any object with these five members is one.

    The trainer runs many copies, counts steps against `max_steps` and resets finished episodes.
    It draws a first state for every step ahead of time, unless `is_reset_costly` is set to True.
    On a CPU that is the default for large states.
    """

    observation_space: spaces.Space
    action_space: spaces.Space
    max_steps: int | None

    def reset(self, key: Array) -> tuple[Any, ...]:
        """Returns (state, observation) at the start of an episode. Infos may follow, as below."""

    def step(self, state: Tree, action: Tree, key: Array) -> tuple[Any, ...]:
        """Returns (state, observation, reward, terminated) after an action within the space.

        A dictionary of infos may follow.
        """


def started(env: JaxEnv, key: Array) -> tuple[Any, ...]:
    """Returns the three results of `reset`, with an empty dictionary if it gives no infos."""
    state, observation, *infos = env.reset(key)
    return state, observation, _infos(infos, after="the first observation")


def stepped(env: JaxEnv, state: Tree, action: Tree, key: Array) -> tuple[Any, ...]:
    """Returns the five results of `step`, with an empty dictionary if it gives no infos."""
    state, observation, reward, terminated, *infos = env.step(state, action, key)
    return state, observation, reward, terminated, _infos(infos, after="terminated")


def _infos(rest: list[Any], after: str) -> dict[str, Any]:
    if len(rest) > 1 or not all(isinstance(info, Mapping) for info in rest):
        raise ValueError(f"only a dictionary may follow {after}, but there is {rest}.")
    return dict(*rest)


def is_jax_env(env: Any) -> bool:
    """Whether this is a `JaxEnv`, and not its class or an environment of Gymnasium's."""
    is_other_kind = isinstance(env, type | gymnasium.Env | gymnasium.vector.VectorEnv)
    return not is_other_kind and isinstance(env, JaxEnv)


def check_jax_env(env: JaxEnv) -> None:
    """Traces one reset and one step, and raises `UsageError` if they break the protocol."""
    name = type(env).__name__
    check(f"{name}.max_steps", env.max_steps, Size | None)

    def reset_and_step(key: Array, action: Array) -> tuple[Any, Any]:
        first = started(env, key)[:2]
        return first, stepped(env, first[0], action, key)[:4]

    action = jax.tree.map(np.asarray, env.action_space.sample())
    try:
        (state, first), (next_state, second, reward, terminated) = jax.eval_shape(
            reset_and_step, jax.random.PRNGKey(0), action
        )
    except Exception as error:
        raise UsageError(
            f"{name} is no valid JAX environment: {explain(error)}\nreset(key) "
            "must return (state, observation), and step(state, action, key) must return (state, "
            "observation, reward, terminated). A dictionary of infos may follow either."
        ) from error
    if shapes.signature(state) != shapes.signature(next_state):
        raise UsageError(
            f"{name}.step must return a state like that of reset, {shapes.describe(state)}, but "
            f"returns {shapes.describe(next_state)}."
        )
    space = env.observation_space
    wanted = [leaf.shape for leaf in spaces.leaves(space)]
    parts = [part for x in (first, second) for part in spaces.observation_leaves(space, x)]
    if [getattr(x, "shape", None) for x in (*parts, reward, terminated)] != [*wanted * 2, (), ()]:
        raise UsageError(
            f"{name} must give observations of shape {' and '.join(map(str, wanted))}, and a "
            f"scalar reward and terminated, but gives "
            f"{shapes.describe((first, second, reward, terminated))}."
        )
    if any(jnp.issubdtype(x.dtype, jnp.complexfloating) for x in (*parts, reward, terminated)):
        raise UsageError(f"{name} must give real numbers, but gives complex ones.")
    # Running it costs a compilation, which only floats in the place of integers justify here.
    dtypes = [*map(fitting.stored_dtype, spaces.leaves(space) * 2), np.dtype(bool)]
    pairs = zip((*parts, terminated), dtypes, strict=True)
    if any(jnp.issubdtype(x.dtype, jnp.floating) and dtype.kind != "f" for x, dtype in pairs):
        _check_first_values(env, action)


def _check_first_values(env: JaxEnv, action: Tree) -> None:
    space, adapter = env.observation_space, GymnasiumAdapter(env)
    with jax.ensure_compile_time_eval():  # A task may be made under a trace.
        observations = adapter.reset(seed=0)[0], adapter.step(action)[0]
    for observation in observations:
        parts = nests.take_apart(space, observation)
        for entry, part in zip(readings.entries(type(env).__name__, space), parts, strict=True):
            entry.finish(np.asarray(part)[None], terminated=np.ones(1, bool))


class GymnasiumAdapter(gymnasium.Env[Any, Any]):
    """Runs a `JaxEnv` one step at a time, without its time limit.

    All keys of an episode follow from one number, so that the device can play the same episode.
    """

    def __init__(self, env: JaxEnv) -> None:
        self.observation_space = env.observation_space
        self.action_space = env.action_space
        self._env, self._name = as_argument(env), type(env).__name__
        self._state: Tree = None

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._episode_seed, self._n_steps = self.np_random.integers(2**32, dtype=np.uint32), 0
        self._state, observation, info = _reset(self._env, self._episode_seed)
        return self._to_host(observation), jax.device_get(info)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self._state, observation, reward, terminated, info = _step(
            self._env, self._state, action, self._episode_seed, np.uint32(self._n_steps)
        )
        self._n_steps += 1
        is_final = readings.flag(self._name, "terminated", np.asarray(terminated)[()])
        return self._to_host(observation), float(reward), is_final, False, jax.device_get(info)

    def _to_host(self, observation: Tree) -> Any:
        space = self.observation_space
        pairs = zip(spaces.leaves(space), nests.take_apart(space, observation), strict=True)
        return nests.put_together(space, (_in_dtype(np.array(x), leaf)[()] for leaf, x in pairs))


def _in_dtype(value: np.ndarray, leaf: spaces.Space) -> np.ndarray:
    """What the space's dtype would change stays as it is, so that the reader can refuse it."""
    with np.errstate(invalid="ignore"):
        cast = value.astype(leaf.dtype)
    return cast if cast.dtype.kind == "f" or np.array_equal(cast, value) else value


def as_argument(env: JaxEnv) -> Partial:
    """Returns a function that gives `env` whatever its arguments, and can be passed through `jit`.

    Environments that are trees of arrays share one compilation. Any other has its own.
    """
    if all(isinstance(leaf, jax.Array | np.ndarray) for leaf in jax.tree.leaves(env)):
        return Partial(_first, env)
    return Partial(_held, _ByIdentity(env))


@jax.tree_util.register_static
class _ByIdentity:
    """Lets an environment be a static argument, though it may be unhashable."""

    def __init__(self, env: JaxEnv) -> None:
        self.env = env

    def __hash__(self) -> int:
        return id(self.env)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _ByIdentity) and other.env is self.env


def _first(env: JaxEnv, *_: Any) -> JaxEnv:
    return env


def _held(holder: _ByIdentity, *_: Any) -> JaxEnv:
    return holder.env


@jax.jit
def _reset(env: Partial, seed: Array) -> tuple[Any, ...]:
    return started(env(), jax.random.PRNGKey(seed))


@jax.jit
def _step(env: Partial, state: Tree, action: Array, seed: Array, time: Array) -> tuple[Any, ...]:
    return stepped(env(), state, action, jax.random.fold_in(jax.random.PRNGKey(seed), time))
