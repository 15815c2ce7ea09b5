"""Policies to export, and a comparison of their actions with those of a separate process."""

import functools
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete

import trax_rl_ext as rl
from tests.guarantees import samples
from tests.meta import samples as meta_samples
from tests.trainers import catalog
from trax_rl_ext import layers as tl
from trax_rl_ext import models, spaces
from trax_rl_ext.spaces import nests

VECTOR = Box(-3, 3, (4,))
WIDE = Box(-np.inf, np.inf, (3,))
"""Actions that are never clipped, so that they show every difference."""
EPISODE_LENGTHS = (1, 2, 5, 12)
"""Of the rows of a batch, which restart at different times."""


def scrambled(policy):
    """Gives a policy random weights, since a new one hardly heeds what it observes."""
    random = np.random.default_rng(0)

    def moved(x):
        fan_in = x.size // x.shape[-1] if x.ndim > 1 else 9
        return np.float32(x + random.normal(0, fan_in**-0.5, x.shape))

    weights = jax.tree.map(moved, policy.variables.weights)
    policy.variables = policy.variables._replace(weights=weights)
    return policy


def policy_of(body=None, observed=VECTOR, actions=WIDE, cls=catalog.VPG, env=None):
    task = rl.RLTask(env or (lambda: samples.Strict(observed, actions)), max_steps=3, n_envs=2)
    return scrambled(catalog.make_small(cls, task, body=body).to_policy())


def with_layers(*makers, **options):
    return policy_of(lambda: [tl.Dense(6), *(make() for make in makers)], **options)


def trained(cls, folder, **settings):
    """Returns the policy that a short run has saved, with the statistics of its normaliser."""
    settings |= {"output_dir": folder, "normalize_observations": True}
    catalog.train(catalog.make_small(cls, body=lambda: [tl.Dense(8), tl.Tanh()], **settings), 2)
    return scrambled(rl.load_policy(folder))


def hierarchy():
    """Both levels have memory."""
    task = meta_samples.aim_task()
    low = with_layers(lambda: tl.GRU(3), observed=Box(-1, 1, (3,)), actions=task.action_space)
    return scrambled(meta_samples.make(task, lambda: tl.LSTM(3), low_level=low).to_policy())


def _transformer(**options):
    return models.TransformerDecoder(d_model=8, d_ff=8, n_layers=1, n_heads=2, window=4, **options)


def _pooling():
    pools = [tl.MaxPool(strides=(2, 2)), tl.AvgPool((3, 2), padding="SAME"), tl.SumPool()]
    return [tl.Conv(2, (3, 3)), tl.FilterResponseNorm(), *pools, tl.Flatten(2), tl.Scale(0.1)]


def _activations():
    names = "Elu FastGelu Gelu HardSigmoid HardTanh LeakyRelu LogSoftmax ParametricRelu Relu Selu"
    layers = [getattr(tl, name)() for name in f"{names} Sigmoid Softmax Softplus Swish".split()]
    return tl.Serial(tl.Branch(*layers), tl.Concatenate(len(layers)), tl.Dropout(0.5))


_MEMORIES = {
    "GRU": lambda: tl.GRU(5),
    "LSTM": lambda: tl.LSTM(5),
    "SRU": lambda: tl.SRU(6),
    "FFM": lambda: tl.FFM(5, 3, 2),
    "LRU": lambda: tl.LRU(5, 3),
    "S5": lambda: tl.S5(5, 3, n_layers=2),
    "LinearAttention": lambda: tl.LinearAttention(5, 3, 2),
    "FrameStack": lambda: tl.FrameStack(3),
    "ShiftRight": lambda: tl.ShiftRight(2),
    "CausalConv": lambda: tl.CausalConv(3),
    "Window": lambda: tl.Window(tl.GRU(3), 4),
    "TransformerDecoder": _transformer,
    "MarkStarts": tl.MarkStarts,
}
_NESTED = Dict([("Pixels!", samples.IMAGE), ("pixels?", Discrete(2)), ("more", samples.MIXED)])

POLICIES = {
    **{name: functools.partial(with_layers, make) for name, make in _MEMORIES.items()},
    **{
        f"mask_in_{source}": functools.partial(
            policy_of, env=functools.partial(samples.Doors, source), cls=cls
        )
        for source, cls in [("info", catalog.DQN), ("observation", catalog.VPG)]
    },
    "nested": lambda: policy_of(models.Perception, _NESTED, samples.MIXED),
    "joint_choices": lambda: policy_of(None, samples.CHOICES, samples.CHOICES, catalog.DQN),
    "squashed": lambda: policy_of(None, samples.BOUNDED, samples.BOUNDED, rl.trainers.SACTrainer),
    "offsets": lambda: policy_of(None, Discrete(9, start=-4), Discrete(5, start=2**40)),
    "float64": lambda: policy_of(None, Box(-3, 3, (4,), float), Box(-0.1, 0.1, (3,), float)),
    "integer_boxes": lambda: policy_of(None, Box(-2, 2, (4,), int), Box(0, 9, (2,), np.uint8)),
    "MemoryBody": lambda: policy_of(
        lambda: models.MemoryBody(n_units=4), VECTOR, Box(-2, 5, (2,)), rl.trainers.TD3Trainer
    ),
    "tokens": lambda: policy_of(lambda: _transformer(vocab_size=7), Discrete(7, start=2)),
    "atari": lambda: policy_of(
        lambda: models.AtariCnn(2, (2, 2), 4), Box(0, 255, (16, 18, 3), np.uint8)
    ),
    "pooling": lambda: policy_of(_pooling, samples.IMAGE),
    "activations": lambda: with_layers(tl.BatchNorm, _activations),
    "debugging": lambda: with_layers(tl.BreakOnNonFinite),
    "hierarchy": hierarchy,
}


def assert_same_actions(policy, path, tolerance=1e-4):
    """Plays a batch of episodes with the policy, and then with the export in another process."""
    observed, expected = zip(*(_play(policy, length) for length in EPISODE_LENGTHS), strict=True)
    starts = np.arange(max(EPISODE_LENGTHS))[:, None] % np.array([EPISODE_LENGTHS]) == 0
    exchange = Path(f"{path}.npz")
    np.savez(exchange, *_by_time(observed), starts=starts)
    consumer = Path(__file__).with_name("export_consumer.py")
    subprocess.run([sys.executable, "-I", consumer, path, exchange], check=True)
    exported = np.load(f"{path}.actions.npz").values()
    expected = _by_time(expected)
    assert any(np.ptp(x, axis=(0, 1)).any() for x in expected), "constant actions prove little"
    for theirs, ours in zip(exported, expected, strict=True):
        if ours.dtype.kind == "f":
            np.testing.assert_allclose(theirs, ours, tolerance, tolerance, False, strict=True)
        else:
            np.testing.assert_array_equal(theirs, ours, strict=True)
    for leaf, theirs in zip(spaces.leaves(policy.action_space), exported, strict=True):
        assert all(leaf.contains(np.asarray(x)) for step in theirs for x in step)


def _play(policy, episode_length):
    """Returns for each step the arrays of the observation and its mask, and those of the action."""
    space, observed, actions = policy.observed_space, [], []
    policy.observation_space.seed(episode_length)
    random = np.random.default_rng(episode_length)
    for time in range(max(EPISODE_LENGTHS)):
        if time % episode_length == 0:
            policy.reset()
        observation = policy.observation_space.sample()
        masks = [random.random(sum(space.sizes)) < 0.5] if getattr(space, "is_apart", 0) else []
        observed.append(nests.take_apart(policy.observation_space, observation) + masks)
        actions.append(nests.take_apart(policy.action_space, policy.act(observation, 0, *masks)))
    return observed, actions


def _by_time(rows):
    """Turns lists by [row][time][part] into an array [time, row, ...] for each part."""
    parts = range(len(rows[0][0]))
    return [np.array([[step[i] for step in row] for row in rows]).swapaxes(0, 1) for i in parts]
