"""What a task's advantages are estimated with: linear features, or a critic."""

import dataclasses
import functools

import jax.numpy as jnp
from gymnasium.spaces import flatdim
from jax.custom_batching import sequential_vmap

from trax_rl_ext import advantages, core, models, spaces
from trax_rl_ext import layers as tl
from trax_rl_ext.errors import UsageError
from trax_rl_ext.shapes import Array

MOST_LINEAR_INPUTS = 1000
_RIDGE, _TIME_UNIT = 1e-5, 100
# Float32 cannot tell directions that are weaker than this, relative to the strongest, from noise.
_LEAST_SINGULAR_VALUE = 1e-5


@dataclasses.dataclass(frozen=True)
class LinearBaseline:
    """Regresses a batch's own returns on (o, o², τ, τ², τ³, 1), where τ counts hundreds of steps.

    It knows the time, so nothing follows the time limit (Duan et al. 2016).
    """

    observation_space: spaces.Space
    gamma: float

    prediction, scale = "values", 1.0

    def __post_init__(self) -> None:
        if (size := flatdim(spaces.unmasked(self.observation_space))) > MOST_LINEAR_INPUTS:
            raise UsageError(
                f"The linear baseline takes observations of at most {MOST_LINEAR_INPUTS:,} "
                f"numbers, but these have {size:,}. Set MAMLTrainer.baseline = 'critic'."
            )

    def old_fields(
        self, variables: tl.Variables, rows: core.Trajectory, values: Array
    ) -> dict[str, Array]:
        """Returns the values as `old_values`."""
        return {"old_values": values}

    def value_rows(
        self, variables: tl.Variables, rows: core.Trajectory, is_cut: Array, key: Array
    ) -> tuple[Array, Array]:
        """Returns the values of whole episodes, one in each row, and zeros for their successors."""
        observations = models.as_features(self.observation_space, rows.observations)
        times = jnp.indices(rows.mask.shape)[1, ..., None] / _TIME_UNIT
        parts = [observations, observations**2, *(times**power for power in (1, 2, 3, 0))]
        features = tl.clear_padding(jnp.concatenate(parts, axis=-1), rows.mask)
        returns = advantages.discounted_returns(rows.rewards, self.gamma * rows.mask)
        values = features @ _ridge_regression(features.reshape(returns.size, -1), returns.ravel())
        return values, jnp.zeros_like(values)


def _ridge_regression(features: Array, targets: Array) -> Array:
    """By least squares on scaled columns, since the normal equations are often singular."""
    n_features = features.shape[1]
    system = jnp.concatenate([features, _RIDGE**0.5 * jnp.eye(n_features)])
    scales = jnp.linalg.norm(system, axis=0, keepdims=True)
    # One task at a time: jaxlib hangs if batched decompositions occupy all its CPU threads.
    decompose = sequential_vmap(lambda x: jnp.linalg.svd(x, full_matrices=False))
    left, singular, right = decompose(system / scales)
    inverses = jnp.where(singular >= _LEAST_SINGULAR_VALUE * singular[0], 1 / singular, 0)
    matmul = functools.partial(jnp.matmul, precision="highest")
    projected = matmul(left.T, jnp.pad(targets, (0, n_features))[:, None])
    return matmul(right.T, inverses[:, None] * projected)[:, 0] / scales[0]


def on_body(policy_model: tl.Layer, head: tl.Layer) -> tl.Layer:
    """Returns a value model made of all the policy's top-level layers but the last, and `head`."""
    body = policy_model.sublayers[:-1] if isinstance(policy_model, tl.Serial) else []
    if not any(layer.has_variables for top in body for layer in top.walk()):
        raise UsageError(
            "With baseline = 'value_head', policy_model must be a Serial with a body before its "
            "last layer, such as MLPPolicy. Without one, set baseline = 'critic'."
        )
    return tl.Serial(body, head, name="Critic")
