"""Every trainer finds known values and known best actions, on both paths."""

import functools

import gin
import numpy as np
import pytest

import trax_rl_ext as rl
from tests import probes
from tests.trainers import catalog
from trax_rl_ext import layers as tl

BUDGET = 40_000


@probes.on_both_paths
@catalog.for_each(catalog.TRAINERS)
def test_defaults_find_the_values_and_actions_of_the_rooms(cls, backend):
    trainer = catalog.train(cls(probes.rooms_task(backend)), None, n_interactions=BUDGET)
    policy = trainer.to_policy()
    assert [policy.act(probes.room(name)) for name in ("pick_0", "pick_1")] == [0, 1]
    if cls is not catalog.VPG:
        values = dict(zip(probes.ROOMS, trainer.values(range(len(probes.ROOMS))), strict=True))
        known = {name: room.value for name, room in probes.ROOMS.items()}
        assert values == pytest.approx(known, abs=0.25)


@probes.on_both_paths
@catalog.for_each(catalog.TRAINERS)
def test_a_gaussian_policy_learns_its_mean_and_narrows(cls, backend):
    n_epochs = 300
    # Far outside its bounds every action is clipped alike, and shows no way back.
    gin.bind_parameter("Policy.head_init_range", 0.01)
    trainer = catalog.make(
        cls,
        probes.aim_task(backend),
        # The steps must shrink with σ, or one of them throws the mean many σ away.
        lr_schedule=rl.lr_schedules.linear_decay(0.04, n_steps=n_epochs),
        n_interactions_per_epoch=64,
        batch_size=None,
        train_steps_per_epoch=1,
    )
    policy = catalog.train(trainer, n_epochs).to_policy()
    policy.reset(seed=0)
    for target in np.float32([[-1], [1]]):
        assert policy.act(target) == pytest.approx(target, abs=0.1)
        # It starts at 1.
        assert np.std([policy.act(target, temperature=1) for _ in range(100)]) < 0.4


@catalog.for_each(catalog.FAMILIES)
def test_a_recurrent_body_recalls_a_cue(cls):
    trainer = catalog.make(
        cls,
        rl.RLTask(probes.Recall(), gamma=probes.GAMMA),
        body=functools.partial(tl.GRU, 8),
        optimizer=rl.optimizers.Adam(0.01),
        # Neither is a multiple of the episodes' length, so slices start from stored memory.
        n_interactions_per_epoch=16 * 20,
        max_slice_length=4,
        batch_size=32,
        train_steps_per_epoch=4,
    )
    policy = catalog.train(trainer, None, n_interactions=15_000).to_policy()
    for cue in (0, 1, 1, 0):
        policy.reset()
        assert [policy.act(observation) for observation in (cue, 2, 2)][-1] == cue
    assert trainer.evaluate(20).tolist() == [1] * 20
    if cls is not catalog.VPG:
        assert trainer.values([0, 1]) == pytest.approx([probes.GAMMA**2] * 2, abs=0.1)
