"""The memory probe, on a memory whose hold on each past step is known."""

import functools

import matplotlib.figure
import numpy as np
import pytest

import trax_rl_ext as rl
from tests import probes
from tests.trainers import catalog
from tests.trainers.catalog import make_small
from trax_rl_ext import layers as tl
from trax_rl_ext.errors import UsageError

pytestmark = pytest.mark.integration

EPISODE = [0, 3, 3, 1]
FADING = 0.5 ** np.arange(3, -1, -1)


def Halving():
    """h' = h/2 + x."""
    return tl.Memoroid(
        lambda old, new: (old[0] * new[0], new[0] * old[1] + new[1]),
        (1, 0),
        tl.Fn("Element", lambda x: (0 * x + 0.5, x), n_out=2),
        tl.Select([1]),
    )


@catalog.for_each([rl.trainers.PPOTrainer, rl.trainers.TD3Trainer])
def test_the_probe_is_the_l1_norm_of_the_gradient_at_each_one_hot_observation(cls):
    critic = catalog.linear_q_critic if cls in catalog.CONTINUOUS else rl.models.Value
    linear = functools.partial(critic, body=Halving)
    task = probes.rooms_task(action_space=catalog.choice(cls))
    trainer = make_small(cls, task, value_model=linear)
    kernels = [x[0] for path, x in trainer.weights.items() if path.startswith("value")]
    size = np.abs(np.mean(kernels, axis=0)[: len(probes.ROOMS)]).sum()
    assert trainer.memory_probe(EPISODE) == pytest.approx(size * FADING, rel=1e-4)


def test_the_probe_of_a_q_network_follows_the_action_and_is_plotted_by_age():
    trainer = make_small(catalog.DQN, probes.rooms_task(), body=Halving)
    ((kernel, _),) = trainer.weights.values()
    greedy = np.argmax(FADING @ kernel[EPISODE])
    sizes = np.abs(kernel).sum(axis=0)
    assert trainer.memory_probe(EPISODE) == pytest.approx(sizes[greedy] * FADING, rel=1e-4)
    axes = matplotlib.figure.Figure().subplots()
    rl.plots.plot_memory_probe(trainer, EPISODE, action=1 - greedy, axes=axes)
    assert [bar.get_center()[0] for bar in axes.patches] == pytest.approx([-3, -2, -1, 0])
    heights = [bar.get_height() for bar in axes.patches]
    assert heights == pytest.approx(sizes[1 - greedy] * FADING, rel=1e-4)
    with pytest.raises(UsageError, match="must be an element of Discrete"):
        trainer.memory_probe(EPISODE, action=2)


@pytest.mark.parametrize(
    ("cls", "message"), [(catalog.VPG, "has no critic"), (catalog.DQN, "have no gradient")]
)
def test_a_model_that_cannot_be_probed_is_refused(cls, message):
    body = (lambda: tl.Embedding(len(probes.ROOMS), 2)) if cls is catalog.DQN else None
    with pytest.raises(UsageError, match=message):
        make_small(cls, probes.rooms_task(), body=body).memory_probe(EPISODE)
