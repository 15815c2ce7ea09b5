"""Compares an export with its policy, over a few episodes of random observations."""

import copy
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from gymnasium.spaces import Box

from trax_rl_ext import spaces
from trax_rl_ext.policy import TrainedPolicy
from trax_rl_ext.spaces import nests
from trax_rl_ext.workflows.exports.interface import NEXT, STARTS, Interface
from trax_rl_ext.workflows.exports.program import Program

Runner = Callable[[dict[str, np.ndarray]], dict[str, np.ndarray]]
"""Runs an export on a batch. Inputs and outputs go by name."""

# One for each row. The longest outlasts the default window of 16 steps.
_EPISODE_LENGTHS = np.array([3, 7, 24])
_TOLERANCE = 1e-3  # As a share of an output's greatest value, since actions come in any unit.
# Runtimes round 16-bit floats at different places, which now and then tips a choice.
_HALF_TOLERANCE, _HALF_SHARE_OF_MISSES = 5e-2, 0.1


def find_difference(policy: TrainedPolicy, program: Program, run: Runner) -> str | None:
    """Returns a case in which the export acts otherwise than the policy, if it does."""
    is_half = program.has_half_precision
    tolerance, share = (_HALF_TOLERANCE, _HALF_SHARE_OF_MISSES) if is_half else (_TOLERANCE, 0)
    # A GPU would otherwise round the policy's products to about three digits.
    with jax.default_matmul_precision("highest"):
        cases = list(_cases(policy, program.interface, run))
    sizes: dict[str, float] = {}
    for name, _, expected in cases:
        sizes[name] = np.abs(expected, dtype=float).max(initial=sizes.get(name, 0))
    misses = [
        f"gives {name} = {exported} where the policy gives {expected}"
        for name, exported, expected in cases
        if not _are_close(exported, expected, tolerance * sizes[name])
    ]
    return misses[0] if len(misses) > share * len(cases) else None


def _cases(
    policy: TrainedPolicy, interface: Interface, run: Runner
) -> Iterator[tuple[str, Any, Any]]:
    """Yields (an output's name, a row of it, what the policy gives)."""
    random, space = np.random.default_rng(0), policy.observation_space
    players = [copy.copy(policy) for _ in _EPISODE_LENGTHS]  # The caller's may be in an episode.
    inputs = {x.name: np.zeros((len(players), *x.shape), x.dtype) for x in interface.memory}
    for time in range(max(_EPISODE_LENGTHS)):
        for port, leaf in zip(interface.observations, spaces.leaves(space), strict=True):
            inputs[port.name] = np.array([_sample(leaf, random) for _ in players], port.dtype)
        for port in interface.masks:
            inputs[port.name] = random.random((len(players), *port.shape)) < 0.5
        inputs[STARTS] = time % _EPISODE_LENGTHS == 0
        outputs = run({port.name: inputs[port.name] for port in interface.inputs})
        for row, player in enumerate(players):
            if inputs[STARTS][row]:
                player.reset()
            parts = (inputs[port.name][row] for port in interface.observations)
            mask = inputs[spaces.MASK][row] if interface.masks else None
            action = player.act(nests.put_together(space, parts), action_mask=mask)
            expected = nests.take_apart(policy.action_space, action)
            for port, part in zip(interface.actions, expected, strict=True):
                yield port.name, outputs[port.name][row], part
        inputs |= {port.name: outputs[NEXT + port.name] for port in interface.memory}


def _sample(leaf: Any, random: np.random.Generator) -> Any:
    if isinstance(leaf, Box) and np.dtype(leaf.dtype).kind == "f":
        # Gymnasium would draw numbers that overflow where the bounds are merely huge.
        low, high = leaf.low.astype(np.float64), leaf.high.astype(np.float64)
        centre, radius = spaces.centre_and_radius(low, high)
        return np.clip(centre + radius * random.uniform(-1, 1, leaf.shape), low, high)
    leaf = copy.deepcopy(leaf)  # Its generator may be the environment's.
    leaf.seed(int(random.integers(2**31)))
    return leaf.sample()


def _are_close(exported: np.ndarray, expected: np.ndarray, tolerance: float) -> bool:
    if expected.dtype.kind != "f":
        return np.array_equal(exported, expected)
    return np.allclose(exported, expected, rtol=0, atol=tolerance)
