"""The entries of an environment's infos that a task keeps, and the fields that they become."""

import dataclasses
import functools
import math
import reprlib
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from trax_rl_ext import spaces
from trax_rl_ext.envs import action_masks, making
from trax_rl_ext.envs.jax_env import JaxEnv, started, stepped
from trax_rl_ext.errors import UsageError
from trax_rl_ext.shapes import Array, Tree
from trax_rl_ext.spaces import fitting
from trax_rl_ext.trajectory import PRIOR, Trajectory

Shape = tuple[int, ...]

# An entry must not take the place of what a buffer stores under such a name.
_TAKEN = """observations next_observations raw_actions rewards terminated truncated dones starts
    mask old_dist_inputs n_step_rewards discounts importance_weights slots"""


@dataclasses.dataclass(frozen=True)
class InfoLayout:
    """One info travels as a row of floats: its entries end to end, with NaN for a missing one."""

    keys: tuple[str, ...] = ()
    shapes: tuple[Shape, ...] = ()
    """That of an entry with one number is ()."""
    prior_keys: tuple[str, ...] = ()
    """Those that come with a reset too, and so with every observation."""

    @classmethod
    def of_env(
        cls, keys: Sequence[str], env: making.Env, name: str, space: spaces.Space
    ) -> "InfoLayout":
        """Resets `env`, whose observations with any mask are in `space`, and steps it once."""
        observation, info = making.reset(env, name, seed=0)
        first = _numbers_in(info, keys)
        action = action_masks.allowed_action(space, env, observation, info)
        return cls._of(keys, first, _numbers_in(making.step(env, name, action)[4], keys))

    @classmethod
    def of_jax_env(cls, keys: Sequence[str], env: JaxEnv) -> "InfoLayout":
        """Traces a reset and a step."""

        def infos(key: Array, action: Tree) -> list[dict[str, Array]]:
            state, _, first = started(env, key)
            both = first, stepped(env, state, action, key)[4]
            return [{k: _traced(env, k, x[k]) for k in keys if x.get(k) is not None} for x in both]

        action = jax.tree.map(np.asarray, env.action_space.sample())
        return cls._of(keys, *jax.eval_shape(infos, jax.random.PRNGKey(0), action))

    @classmethod
    def _of(cls, keys: Sequence[str], *infos: Mapping[str, Any]) -> "InfoLayout":
        first, second = ({k: x.shape * (x.size != 1) for k, x in info.items()} for info in infos)
        shapes = dict.fromkeys(keys, ()) | first | second
        priors = [key for key in keys if first.get(key) == shapes[key]]
        return cls(tuple(keys), tuple(shapes.values()), tuple(priors))

    @property
    def width(self) -> int:
        """The length of a row."""
        return sum(map(math.prod, self.shapes))

    @property
    def logged_keys(self) -> list[str]:
        """Those of single numbers."""
        return [key for key, (shape, _) in self._places.items() if not shape]

    @property
    def field_shapes(self) -> dict[str, Shape]:
        """By the name of each field, that of one step."""
        keys = [key for key in self.keys if key not in _TAKEN.split() and key[:1] != "_"]
        priors = {PRIOR + key: self._places[key][0] for key in keys if key in self.prior_keys}
        return {key: self._places[key][0] for key in keys} | priors

    def blank(self, *batch_shape: int) -> np.ndarray:
        """Returns rows in which every entry is missing."""
        return np.full((*batch_shape, self.width), np.nan, np.float32)

    def write(self, rows: np.ndarray, at: Any, info: Any, name: str, is_reset: bool) -> None:
        """Copies one info into the row `at`, or arrays with a first axis into the rows `at`."""
        for key in self.prior_keys if is_reset else self.keys:
            if isinstance(info, Mapping) and (value := info.get(key)) is not None:
                (shape, place), array = self._places[key], fitting.as_numbers(value)
                if array is None:
                    raise _no_numbers(name, key, value)
                _refuse_other_shape(name, key, array.shape[np.ndim(at) :], shape)
                rows[at, place] = array.reshape(*np.shape(at), -1)

    def traced(self, env: JaxEnv, info: Mapping[str, Any], is_reset: bool) -> Tree:
        """Returns the row of one info of a JAX environment, or () if there are no keys."""
        parts = []
        for key, (shape, _) in self._places.items():
            value = info.get(key) if key in self.prior_keys or not is_reset else None
            array = jnp.full(shape, jnp.nan) if value is None else _traced(env, key, value)
            _refuse_other_shape(type(env).__name__, key, array.shape, shape)
            parts.append(array.ravel())
        return jnp.concatenate(parts) if parts else ()

    def entries(self, rows: Tree, batch_shape: Shape) -> dict[str, Array]:
        """Takes rows apart. `rows` is () for steps without infos, as those of a recording are."""
        rows = self.blank(*batch_shape) if isinstance(rows, tuple) else rows
        places = self._places.items()
        return {k: jnp.reshape(rows[..., at], batch_shape + shape) for k, (shape, at) in places}

    def with_fields(self, steps: Trajectory) -> Trajectory:
        """Returns the steps with their infos among the `extras`, where a missing entry is 0."""
        own, prior = (self.entries(x, steps.mask.shape) for x in (steps.infos, steps.prior_infos))
        found = own | {PRIOR + key: prior[key] for key in self.prior_keys}
        fields = {name: found[name] for name in self.field_shapes}
        return steps.with_extras(**{k: jnp.where(jnp.isnan(x), 0, x) for k, x in fields.items()})

    @functools.cached_property
    def _places(self) -> dict[str, tuple[Shape, slice]]:
        ends = np.cumsum([0, *map(math.prod, self.shapes)]).tolist()
        places = zip(self.shapes, map(slice, ends, ends[1:]), strict=True)
        return dict(zip(self.keys, places, strict=True))


def _numbers_in(info: Any, keys: Sequence[str]) -> dict[str, np.ndarray]:
    given = [key for key in keys if isinstance(info, Mapping) and info.get(key) is not None]
    return {key: x for key in given if (x := fitting.as_numbers(info[key])) is not None}


def _traced(env: JaxEnv, key: str, value: Any) -> Array:
    try:
        return jnp.asarray(value, jnp.float32)
    except (TypeError, ValueError) as error:
        raise _no_numbers(type(env).__name__, key, value) from error


def _no_numbers(name: str, key: str, value: Any) -> UsageError:
    return UsageError(
        f"RLTask.info_keys can take only numbers and arrays of them, but {key!r} is "
        f"{reprlib.repr(value)} in {name}. Leave it out, or add a wrapper that converts it."
    )


def _refuse_other_shape(name: str, key: str, found: Shape, shape: Shape) -> None:
    if found != shape and not (shape == () and math.prod(found) == 1):
        raise UsageError(
            f"info[{key!r}] of {name} has the shape {found}, but {shape} was expected. An array in "
            "RLTask.info_keys must come with every reset or every first step, and keep its shape."
        )
