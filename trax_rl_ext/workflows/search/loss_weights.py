"""The weights of a trainer's `Learned` loss as one vector, and its ways into runs and configs."""

import dataclasses
import textwrap
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from trax_rl_ext import core
from trax_rl_ext import layers as tl
from trax_rl_ext.config import gin_tables
from trax_rl_ext.errors import UsageError
from trax_rl_ext.layers.base import from_stack
from trax_rl_ext.losses import Learned
from trax_rl_ext.losses.by_name import GIVEN_LOG_PROBS
from trax_rl_ext.trainers import Trainer
from trax_rl_ext.workflows.search.arena import Arena
from trax_rl_ext.workflows.sweeps import Choice

MOST_WEIGHTS = 20_000
"""With more, a config that holds them would be past its own limit."""
_KEY = "Learned.weights"
_RATIOS, _ADVANTAGES = np.linspace(0.4, 1.8, 71), (1.0, -1.0)


@dataclasses.dataclass(frozen=True)
class Evolving:
    """The loss that a search changes."""

    layer: Learned
    like: Sequence[np.ndarray]
    """Its arrays at the start."""
    added: dict[str, str]
    """The bindings that give the trainer this loss, if the config has none."""
    keys: Sequence[str]
    """Those that bind its weights."""

    @property
    def first(self) -> np.ndarray:
        """The vector at the start."""
        return np.concatenate([x.ravel() for x in self.like]).astype(np.float32)

    def arrays(self, vector: np.ndarray) -> list[np.ndarray]:
        """Returns the arrays in a vector, as `Learned` takes them."""
        pieces = np.split(vector.astype(np.float32), np.cumsum([x.size for x in self.like])[:-1])
        return [piece.reshape(x.shape) for piece, x in zip(pieces, self.like, strict=True)]

    def choice(self, vector: np.ndarray) -> Choice:
        """Returns the bindings that train with these weights."""
        # By way of text, which has only the digits that a float32 needs.
        lists = [x.astype(str).astype(float).tolist() for x in self.arrays(vector)]
        text = textwrap.fill(repr(lists), 80, subsequent_indent="    ", break_on_hyphens=False)
        return Choice(self.added | dict.fromkeys(self.keys, text))

    def placed(
        self, vector: np.ndarray, trainer: Trainer, state: core.TrainState
    ) -> core.TrainState:
        """Returns a trainer's new state with these weights."""
        paths = _paths(trainer, state)
        own, layout = jax.tree.flatten([state.variables.weights[path] for path in paths])
        new = [x.astype(like.dtype) for x, like in zip(self.arrays(vector), own, strict=True)]
        weights = state.variables.weights | dict(
            zip(paths, jax.tree.unflatten(layout, new), strict=True)
        )
        return state._replace(variables=state.variables._replace(weights=weights))

    def shape(self, vector: np.ndarray) -> dict[str, Any] | None:
        """Returns minus the loss of one step by ratio and advantage, if those are all it reads."""
        names = self.layer.input_names or GIVEN_LOG_PROBS[: self.layer.n_in]
        if not set(names) <= set(GIVEN_LOG_PROBS):
            return None
        network = tl.Network(Learned(tl.Serial(self.layer.sublayers), self.arrays(vector)))

        def objective(ratio: Any, advantage: Any) -> Any:
            old = jnp.log(0.5)
            values = jnp.log(ratio) + old, advantage, old, True
            fields = dict(zip(GIVEN_LOG_PROBS, (jnp.full((1, 1), x) for x in values), strict=True))
            inputs, key = from_stack([fields[name] for name in names]), jax.random.PRNGKey(0)
            variables = network.init(tl.Variables({}, {}), inputs, key).variables
            return -jnp.sum(network.apply(variables, inputs).outputs)

        on_grid = jax.jit(jax.vmap(jax.vmap(objective, (0, None)), (None, 0)))
        try:
            curves = np.ma.masked_invalid(on_grid(_RATIOS, np.array(_ADVANTAGES)))
        except UsageError:  # It may need a whole batch, and a chart must not cost the result.
            return None
        return {
            "ratios": _RATIOS.tolist(),
            "advantages": _ADVANTAGES,
            "objectives": curves.tolist(),
        }


def find(arena: Arena, tasks: Sequence[Choice], seeds: range) -> Evolving:
    """Returns the configured loss, after checking that each task can take any weights for it."""
    (point,) = arena.points(tasks[:1], seeds)
    added = {}
    if not _learned_in(point.trainer) and getattr(point.trainer, "surrogate_loss", ()) is None:
        added[f"{type(point.trainer).__name__}.surrogate_loss"] = "@Learned"
        if (
            "DriftLoss.epsilon" not in gin_tables.bound()
            and "Learned.layer" not in gin_tables.bound()
        ):
            added["DriftLoss.epsilon"] = repr(point.trainer.epsilon)  # type: ignore[attr-defined]
        (point,) = arena.points([Choice(added | tasks[0].values)], seeds)
    if len(found := _learned_in(trainer := point.trainer)) != 1:
        raise UsageError(
            f"discover needs one loss in a Learned layer, and {type(trainer).__name__} has "
            f"{len(found)}. Bind Learned.layer = @MyLoss, and PPOTrainer.surrogate_loss = @Learned "
            f"or {type(trainer).__name__}.extra_losses = {{'policy/learned': @Learned}}."
        )
    state = trainer._driver.init(np.uint32(seeds[0]), {})
    like = jax.device_get(
        jax.tree.leaves([state.variables.weights[x] for x in _paths(trainer, state)])
    )
    if not 0 < (size := sum(x.size for x in like)) <= MOST_WEIGHTS:
        raise UsageError(
            f"A loss to discover needs from 1 to {MOST_WEIGHTS:,} weights, and this one has "
            f"{size:,}. Give it a small layer such as tl.Dense or tl.Weights."
        )
    keys = [key for key in gin_tables.bound() if key.endswith(_KEY)] or [_KEY]
    loss = Evolving(found[0], like, added, keys)
    for task in tasks:
        other = loss.first + 1
        (point,) = arena.points([Choice(loss.choice(other).values | task.values)], seeds)
        given = [x.given or [] for x in _learned_in(point.trainer)]
        if len(given) != 1 or not np.array_equal(np.concatenate([[], *given[0]], None), other):
            raise UsageError(
                f"{_KEY} does not reach the loss, so no config could hold what is learned. Let gin "
                "make the layer, as @Learned, and pass it no weights in Python."
            )
        if task is not tasks[0]:
            point.trainer._check()  # Its loss may need other shapes.
    return loss


def _learned_in(trainer: Trainer) -> list[Learned]:
    return [layer for layer in trainer._builder.paths if isinstance(layer, Learned)]


def _paths(trainer: Trainer, state: core.TrainState) -> list[str]:
    """Returns those of the loss's weights, in the order in which the layer has them."""
    paths = (trainer._builder.paths[layer] for layer in _learned_in(trainer)[0].walk())
    return [path for path in dict.fromkeys(paths) if path in state.variables.weights]
