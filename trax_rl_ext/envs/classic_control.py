"""Twins of Gymnasium's classic control tasks: the same spaces, dynamics, rewards and limits.

Each state is an array in the order of the original's `state`.
"""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Box, Discrete

from trax_rl_ext.shapes import Array
from trax_rl_ext.spaces import Space

_Step = tuple[Array, Array, Array, Array]


def symmetric_box(*limits: float) -> Space:
    """Returns the vectors within ± these limits."""
    high = np.array(limits, np.float32)
    return Box(-high, high)


def _wrap(angle: Array) -> Array:
    return (angle + math.pi) % (2 * math.pi) - math.pi


class CartPole:
    """Balance a pole on a cart (Barto, Sutton and Anderson 1983). State: x, ẋ, θ, θ̇."""

    _GRAVITY, _FORCE, _DT = 9.8, 10.0, 0.02
    _TOTAL_MASS, _POLE_MASS, _HALF_LENGTH = 1.1, 0.1, 0.5
    _MAX_X, _MAX_ANGLE = 2.4, math.radians(12)

    max_steps: int | None = 500
    observation_space = symmetric_box(2 * _MAX_X, np.inf, 2 * _MAX_ANGLE, np.inf)
    action_space: Space = Discrete(2)

    def reset(self, key: Array) -> tuple[Array, Array]:
        state = jax.random.uniform(key, (4,), minval=-0.05, maxval=0.05)
        return state, state

    def step(self, state: Array, action: Array, key: Array) -> _Step:
        _, speed, angle, spin = state
        sin, cos = jnp.sin(angle), jnp.cos(angle)
        share = self._POLE_MASS / self._TOTAL_MASS
        force = jnp.where(action == 1, self._FORCE, -self._FORCE)
        push = force / self._TOTAL_MASS + share * self._HALF_LENGTH * spin**2 * sin
        spin_up = (self._GRAVITY * sin - push * cos) / (
            self._HALF_LENGTH * (4 / 3 - share * cos**2)
        )
        speed_up = push - share * self._HALF_LENGTH * spin_up * cos
        state = state + self._DT * jnp.stack([speed, speed_up, spin, spin_up])
        has_fallen = (jnp.abs(state[0]) > self._MAX_X) | (jnp.abs(state[2]) > self._MAX_ANGLE)
        return state, state, jnp.ones(()), has_fallen


class Acrobot:
    """Swing the tip of two links above a line (Sutton 1996). State: θ₁, θ₂, θ̇₁, θ̇₂.

    Both links have length, mass and moment of inertia 1, with the mass at their middle.
    """

    _GRAVITY, _DT = 9.8, 0.2
    _MAX_SPINS = (4 * math.pi, 9 * math.pi)

    max_steps: int | None = 500
    observation_space = symmetric_box(1, 1, 1, 1, *_MAX_SPINS)
    action_space: Space = Discrete(3)

    def reset(self, key: Array) -> tuple[Array, Array]:
        state = jax.random.uniform(key, (4,), minval=-0.1, maxval=0.1)
        return state, self._observe(state)

    def step(self, state: Array, action: Array, key: Array) -> _Step:
        state = _runge_kutta(lambda at: self._derivative(at, action - 1.0), state, self._DT)
        limits = jnp.array(self._MAX_SPINS)
        state = jnp.concatenate([_wrap(state[:2]), jnp.clip(state[2:], -limits, limits)])
        is_up = -jnp.cos(state[0]) - jnp.cos(state[0] + state[1]) > 1
        return state, self._observe(state), jnp.where(is_up, 0.0, -1.0), is_up

    def _derivative(self, state: Array, torque: Array) -> Array:
        """Solves M·θ̈ = forces, for the symmetric mass matrix M."""
        upper, elbow, upper_spin, elbow_spin = state
        m11, m12, m22 = 3.5 + jnp.cos(elbow), 1.25 + 0.5 * jnp.cos(elbow), 1.25
        coupling = 0.5 * jnp.sin(elbow)
        lower_weight = 0.5 * self._GRAVITY * jnp.sin(upper + elbow)
        on_upper = coupling * elbow_spin * (elbow_spin + 2 * upper_spin)
        on_upper -= 1.5 * self._GRAVITY * jnp.sin(upper) + lower_weight
        on_elbow = torque - coupling * upper_spin**2 - lower_weight
        determinant = m11 * m22 - m12**2
        upper_spin_up = (m22 * on_upper - m12 * on_elbow) / determinant
        elbow_spin_up = (m11 * on_elbow - m12 * on_upper) / determinant
        return jnp.stack([upper_spin, elbow_spin, upper_spin_up, elbow_spin_up])

    def _observe(self, state: Array) -> Array:
        upper, elbow, *spins = state
        return jnp.stack([jnp.cos(upper), jnp.sin(upper), jnp.cos(elbow), jnp.sin(elbow), *spins])


def _runge_kutta(derivative: Callable[[Array], Array], state: Array, dt: float) -> Array:
    k1 = derivative(state)
    k2 = derivative(state + dt / 2 * k1)
    k3 = derivative(state + dt / 2 * k2)
    k4 = derivative(state + dt * k3)
    return state + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4)


class Pendulum:
    """Swing a rod of length and mass 1 upright, and hold it. State: θ from the top, θ̇."""

    _GRAVITY, _DT, _MAX_SPIN = 10.0, 0.05, 8.0

    max_steps: int | None = 200
    observation_space = symmetric_box(1, 1, _MAX_SPIN)
    action_space = symmetric_box(2)

    def reset(self, key: Array) -> tuple[Array, Array]:
        state = jnp.array([math.pi, 1]) * jax.random.uniform(key, (2,), minval=-1, maxval=1)
        return state, self._observe(state)

    def step(self, state: Array, action: Array, key: Array) -> _Step:
        (angle, spin), (torque,) = state, action
        cost = _wrap(angle) ** 2 + 0.1 * spin**2 + 0.001 * torque**2
        spin += self._DT * (1.5 * self._GRAVITY * jnp.sin(angle) + 3 * torque)
        spin = jnp.clip(spin, -self._MAX_SPIN, self._MAX_SPIN)
        state = jnp.stack([angle + self._DT * spin, spin])
        return state, self._observe(state), -cost, jnp.zeros((), bool)

    def _observe(self, state: Array) -> Array:
        return jnp.stack([jnp.cos(state[0]), jnp.sin(state[0]), state[1]])


class MountainCar:
    """Rock a weak car out of a valley (Moore 1990). State: position, velocity."""

    _LEFT, _RIGHT, _MAX_SPEED = -1.2, 0.6, 0.07

    max_steps: int | None = 200
    observation_space: Space = Box(
        np.array([_LEFT, -_MAX_SPEED], np.float32), np.array([_RIGHT, _MAX_SPEED], np.float32)
    )
    action_space: Space = Discrete(3)

    def reset(self, key: Array) -> tuple[Array, Array]:
        state = jnp.stack([jax.random.uniform(key, minval=-0.6, maxval=-0.4), 0.0])
        return state, state

    def step(self, state: Array, action: Array, key: Array) -> _Step:
        state, has_arrived = self._drive(state, 0.001 * (action - 1), goal=0.5)
        return state, state, -jnp.ones(()), has_arrived

    def _drive(self, state: Array, thrust: Array, goal: float) -> tuple[Array, Array]:
        position, velocity = state
        velocity += thrust - 0.0025 * jnp.cos(3 * position)
        velocity = jnp.clip(velocity, -self._MAX_SPEED, self._MAX_SPEED)
        position = jnp.clip(position + velocity, self._LEFT, self._RIGHT)
        velocity = jnp.where(position <= self._LEFT, jnp.maximum(velocity, 0), velocity)
        return jnp.stack([position, velocity]), (position >= goal) & (velocity >= 0)


class MountainCarContinuous(MountainCar):
    """`MountainCar` with a throttle that costs its square, and 100 for arriving."""

    max_steps: int | None = 999
    action_space = symmetric_box(1)

    def step(self, state: Array, action: Array, key: Array) -> _Step:
        state, has_arrived = self._drive(state, 0.0015 * action[0], goal=0.45)
        return state, state, 100.0 * has_arrived - 0.1 * action[0] ** 2, has_arrived
