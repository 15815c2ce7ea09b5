"""Notes the first number that is not finite, on the device, so that the host can name it."""

import dataclasses
from collections.abc import Mapping, Sequence

import jax
import jax.numpy as jnp
import numpy as np

from trax_rl_ext import shapes
from trax_rl_ext.errors import TrainingError
from trax_rl_ext.shapes import Array, Tree
from trax_rl_ext.trajectory import Trajectory

_OF_ENVIRONMENTS = "Fix the environment, or a wrapper around it."
_OF_LEARNING = (
    "Check the loss, or lower the learning rate. --jax_debug_nans finds the operation, and "
    "tl.BreakOnNonFinite() stops there."
)
_MISFIT = " has a value that its space cannot hold"
ACTIONS, REWARDS = "The policy's action", "The field rewards"


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class NonFinite:
    """The first of several values to have been found not finite, if any was."""

    found: Array
    """[the value's number from 1 or else 0, an environment or −1, the step of its episode]."""
    checked_values: tuple[str, ...] = dataclasses.field(metadata={"static": True})

    @classmethod
    def none(cls, observations: Tree, checked_values: Sequence[str]) -> "NonFinite":
        """Returns nothing found, in these values or in experience with such observations."""
        names = [*observation_names(observations), ACTIONS, REWARDS, *checked_values]
        names += _misfit_names(observations)
        return cls(jnp.zeros(3, jnp.int32), tuple(names))

    @property
    def is_found(self) -> Array:
        """Whether training must stop."""
        return self.found[..., 0] != 0

    def checking(self, values: Mapping[str, Array]) -> "NonFinite":
        """Notes the first of these scalars that is not finite."""
        numbers = jnp.array([self.checked_values.index(name) + 1 for name in values])
        is_broken = ~jnp.isfinite(jnp.stack(list(values.values())))
        return self._noting(is_broken.any(), numbers[is_broken.argmax()], -1, 0)

    def checking_experience(self, new: Trajectory, lengths: Array) -> "NonFinite":
        """Notes the first in the first row that has one, since that is no consequence of another.

        `lengths` counts the steps of each episode so far.
        """
        names = observation_names(new.observations)
        before, after = map(jax.tree.leaves, (new.observations, new.next_observations))
        in_order = [
            *((name, x, -1) for name, x in zip(names, before, strict=True)),
            (ACTIONS, new.actions, 0),
            *((name, x, 0) for name, x in zip(names, after, strict=True)),
            (REWARDS, new.rewards, 0),
        ]
        broken = [~jnp.isfinite(x).all(axis=range(2, x.ndim)) for _, x, _ in in_order]
        if not isinstance(new.misfits, tuple):
            flags = jnp.unstack(new.misfits, axis=-1)
            misfits = zip(_misfit_names(new.observations), flags, strict=True)
            in_order, broken = [*((k, x, 0) for k, x in misfits), *in_order], [*flags, *broken]

        def locate(so_far: NonFinite) -> NonFinite:
            is_broken = jnp.stack(broken, axis=-1)
            row, time, kind = jnp.unravel_index(is_broken.argmax(), is_broken.shape)
            kinds = jnp.array(
                [(self.checked_values.index(name) + 1, at) for name, _, at in in_order]
            )
            return so_far._noting(True, kinds[kind, 0], row, lengths[row, time] + kinds[kind, 1])

        return shapes.when(jnp.stack([x.any() for x in broken]).any(), locate, self)

    def or_else(self, later: "NonFinite") -> "NonFinite":
        """Notes what `later` has found, unless this has found something."""
        return self._noting(later.is_found, *later.found)

    def raise_if_found(self) -> None:
        """Raises `TrainingError`, on the host."""
        number, index, step = np.asarray(self.found).tolist()
        if number:
            name = self.checked_values[number - 1]
            raise in_learning(name) if index < 0 else in_environment(name, index, step)

    def _noting(self, is_broken: Array | bool, *found: Array | int) -> "NonFinite":
        new = jnp.array(found).astype(jnp.int32)
        return NonFinite(
            jnp.where(is_broken & ~self.is_found, new, self.found), self.checked_values
        )


def in_environment(name: str, index: int, step: int) -> TrainingError:
    """Returns the error for something in an environment's step, of which the reset is number 0."""
    if name.endswith(_MISFIT):
        return TrainingError(
            f"{name}, in environment {index}, at or just after step {step} of an episode. Widen "
            "the space, or change the value. With RLTask.backend = 'gymnasium' the error shows it."
        )
    when = f"step {step} of an episode" if step else "the reset that begins an episode (step 0)"
    advice = _OF_LEARNING if name == ACTIONS else _OF_ENVIRONMENTS
    return TrainingError(f"{name} is not finite in environment {index}, at {when}. {advice}")


def in_learning(name: str) -> TrainingError:
    """Returns the error for a loss, a gradient or a weight."""
    return TrainingError(f"{name} is not finite. {_OF_LEARNING}")


def _misfit_names(observations: Tree) -> list[str]:
    return [name + _MISFIT for name in (*observation_names(observations), "The field terminated")]


def observation_names(observations: Tree) -> list[str]:
    """Returns what an error calls each array of the observations."""
    paths = [path for path, _ in jax.tree.leaves_with_path(observations)]
    return [f"The field observations{jax.tree_util.keystr(path)}" for path in paths]
