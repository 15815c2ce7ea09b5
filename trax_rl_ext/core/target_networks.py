"""`TargetNetworks`: copies of weights that lag behind, so that bootstrapped targets hold still."""

import dataclasses
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import optax

from trax_rl_ext import layers as tl
from trax_rl_ext import shapes
from trax_rl_ext.checks import Fraction, Size, check
from trax_rl_ext.layers.frame import Collection
from trax_rl_ext.layers.network import paths_of
from trax_rl_ext.shapes import Array


@dataclasses.dataclass(frozen=True)
class TargetNetworks:
    """After every `sync_freq` steps, θ̄ ← (1 − τ)·θ̄ + τ·θ. A τ of 1 makes a hard copy."""

    networks: Sequence[tl.Network]
    tau: float
    sync_freq: int = 1

    def __post_init__(self) -> None:
        check("TargetNetworks.tau", self.tau, Fraction)
        check("TargetNetworks.sync_freq", self.sync_freq, Size)

    def init(self, weights: Collection) -> Collection:
        """Returns real copies, since an array cannot be donated twice."""
        paths = paths_of(self.networks)
        return {path: jax.tree.map(jnp.copy, x) for path, x in weights.items() if path in paths}

    def follow(self, copies: Collection, weights: Collection, n_steps: Array) -> Collection:
        """Returns all copies, with its own as they are after the step that makes `n_steps`."""
        paths = paths_of(self.networks)
        own = {path: x for path, x in copies.items() if path in paths}
        moved = optax.incremental_update({path: weights[path] for path in own}, own, self.tau)
        if self.sync_freq > 1:
            moved = shapes.select(n_steps % self.sync_freq == 0, moved, own)
        return copies | moved
