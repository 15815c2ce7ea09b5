"""Advantage estimators.

Each is a factory, `f(gamma, margin)`, of `estimator(rewards, returns, values, dones,
discount_mask)`. All five are [B, T]; the result is [B, T - margin], since the last `margin` steps
serve only to look ahead. Where `discount_mask` is 0, that step is not discounted.

`dones` means that nothing follows. `close_episodes` brings time limits into that form.
"""

from collections.abc import Callable

import gin
import jax
import jax.numpy as jnp

from trax_rl_ext.checks import Count, Fraction, Size, checked
from trax_rl_ext.errors import UsageError
from trax_rl_ext.layers import scan_episodes
from trax_rl_ext.shapes import Array, small_steps_per_turn

__all__ = [
    "Estimator",
    "close_episodes",
    "discounted_returns",
    "gae",
    "mask_discount",
    "monte_carlo",
    "tape_gae",
    "tape_returns",
    "td_k",
    "td_lambda",
]

Estimator = Callable[[Array, Array, Array, Array, Array], Array]
"""Maps (rewards, returns, values, dones, discount_mask), each [B, T], to advantages."""


def close_episodes(
    rewards: Array, terminated: Array, truncated: Array, next_values: Array, gamma: float
) -> tuple[Array, Array]:
    """Returns (rewards, dones) in which a truncated step is final and has earned γ·V(s').

    A step that terminates earns nothing more, even if it also hits the time limit.
    """
    bootstraps = jnp.logical_and(truncated, jnp.logical_not(terminated))
    rewards = rewards + gamma * jnp.where(bootstraps, next_values, 0)
    return rewards, jnp.logical_or(terminated, truncated)


def discounted_returns(rewards: Array, gammas: Array) -> Array:
    """Returns G_t = r_t + γ_t·G_{t+1} along the last axis. A γ of 0 ends an episode."""

    def step(later: Array, inputs: tuple[Array, Array]) -> tuple[Array, Array]:
        reward, gamma = inputs
        total = reward + _discount(gamma, later)
        return total, total

    rewards = jnp.moveaxis(jnp.asarray(rewards, float), -1, 0)
    inputs = (rewards, jnp.moveaxis(jnp.asarray(gammas, float), -1, 0))
    last, unroll = jnp.zeros_like(rewards[0]), small_steps_per_turn()
    _, returns = jax.lax.scan(step, last, inputs, reverse=True, unroll=unroll)
    return jnp.moveaxis(returns, 0, -1)


def tape_returns(
    rewards: Array, terminated: Array, truncated: Array, next_values: Array, gamma: float
) -> Array:
    """Returns each step's return-to-go on rows of whole episodes, [B, T], by a parallel scan.

    A truncated step, and a row's last, go on to earn `next_values`, the value of their successor.

    >>> ends = jnp.array([[False, True, False, True]])
    >>> tape_returns(jnp.ones((1, 4)), ends, ends, jnp.zeros((1, 4)), gamma=0.5).tolist()
    [[1.5, 1.0, 1.5, 1.0]]
    """
    is_cut = jnp.asarray(truncated, bool).at[:, -1].set(True)
    return _sum_to_go(*close_episodes(rewards, terminated, is_cut, next_values, gamma), gamma)


def tape_gae(
    rewards: Array,
    terminated: Array,
    truncated: Array,
    values: Array,
    next_values: Array,
    gamma: float,
    lambda_: float = 0.95,
) -> Array:
    """Returns `gae`'s advantages on rows of whole episodes, [B, T], by a parallel scan."""
    errors = rewards + gamma * jnp.where(terminated, 0, next_values) - values
    return _sum_to_go(errors, jnp.logical_or(terminated, truncated), gamma * lambda_)


def _sum_to_go(terms: Array, dones: Array, decay: float) -> Array:
    """Backwards in time, x_t = b_t + c·x_{t+1} is a memoroid whose episodes start at `dones`."""

    def compose(later: tuple[Array, Array], now: tuple[Array, Array]) -> tuple[Array, Array]:
        return later[0] * now[0], now[0] * later[1] + now[1]

    elements = (jnp.full_like(terms, decay), terms[:, ::-1])
    return scan_episodes(compose, (1, 0), elements, dones[:, ::-1])[1][:, ::-1]


def mask_discount(discount: float, discount_mask: Array) -> Array:
    """Returns `discount` where the mask is set, and 1 elsewhere."""
    return jnp.where(discount_mask, discount, 1.0)


@gin.configurable(denylist=["gamma", "margin"])
@checked
def monte_carlo(gamma: Fraction, margin: Count) -> Estimator:
    """A_t = G_t − V_t, with the given returns G, which at an episode's end are its reward."""

    def estimate(
        rewards: Array, returns: Array, values: Array, dones: Array, discount_mask: Array
    ) -> Array:
        n_kept = _n_kept(margin, rewards, returns, values, dones, discount_mask)
        return (jnp.where(dones, rewards, returns) - values)[:, :n_kept]

    return estimate


@gin.configurable(denylist=["gamma", "margin"])
@checked
def td_k(gamma: Fraction, margin: Size) -> Estimator:
    """A_t = Σ_{i<k} γ^i·r_{t+i} + γ^k·V_{t+k} − V_t, with k = `margin`, cut at an episode's end."""

    def estimate(
        rewards: Array, returns: Array, values: Array, dones: Array, discount_mask: Array
    ) -> Array:
        n_kept = _n_kept(margin, rewards, returns, values, dones, discount_mask)
        gammas = jnp.where(dones, 0, mask_discount(gamma, discount_mask))
        targets = values[:, margin:]
        for i in reversed(range(margin)):
            targets = rewards[:, i : i + n_kept] + _discount(gammas[:, i : i + n_kept], targets)
        return targets - values[:, :n_kept]

    return estimate


@gin.configurable(denylist=["gamma", "margin"])
@checked
def gae(gamma: Fraction, margin: Count, lambda_: Fraction = 0.95) -> Estimator:
    """A_t = δ_t + γλ·A_{t+1}, with δ_t = r_t + γ·V_{t+1} − V_t (Schulman et al. 2016).

    The last step has no successor, so with a margin of 0 its advantage is 0.
    """
    return _lambda_estimator(gamma, margin, lambda_)


@gin.configurable(denylist=["gamma", "margin"])
@checked
def td_lambda(gamma: Fraction, margin: Count, lambda_: Fraction = 0.95) -> Estimator:
    """A_t = the TD(λ) return − V_t, which equals `gae`. Trax's configs use both names."""
    return _lambda_estimator(gamma, margin, lambda_)


def _lambda_estimator(gamma: float, margin: int, lambda_: float) -> Estimator:
    def estimate(
        rewards: Array, returns: Array, values: Array, dones: Array, discount_mask: Array
    ) -> Array:
        n_kept = _n_kept(margin, rewards, returns, values, dones, discount_mask)
        gammas = jnp.where(dones, 0, mask_discount(gamma, discount_mask))
        errors = rewards[:, :-1] + _discount(gammas[:, :-1], values[:, 1:]) - values[:, :-1]
        errors = jnp.pad(errors, ((0, 0), (0, 1)))
        decays = gammas * mask_discount(lambda_, discount_mask)
        return discounted_returns(errors, decays)[:, :n_kept]

    return estimate


def _discount(gammas: Array, later: Array) -> Array:
    # By selection, since what follows an episode's end may be padding that holds NaN.
    return gammas * jnp.where(gammas == 0, 0, later)


def _n_kept(margin: int, *arrays: Array) -> int:
    shapes = [jnp.shape(array) for array in arrays]
    if shapes[-1] == (1, *shapes[0][1:]):  # One discount mask for all rows.
        shapes.pop()
    if len(set(shapes)) != 1 or len(shapes[0]) != 2 or shapes[0][1] <= margin:
        raise UsageError(
            f"An estimator takes five arrays of one shape [B, T], with T above the margin of "
            f"{margin}, but got {shapes}."
        )
    return shapes[0][1] - margin
