"""The files of a checkpoint, apart from any trainer."""

import os
import shutil
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from trax_rl_ext.errors import RunFolderError
from trax_rl_ext.records.arrays import fill, sha256
from trax_rl_ext.records.checkpoints import Checkpoints

FORMAT_1 = Path(__file__).parents[1] / "data/format_1/ppo/checkpoints"
AWKWARD_NAMES = ["widths=[64,64]", "a*b?", "{x} & 'y'", "größe", "a::b"]


def test_arrays_of_every_kind_come_back_as_they_were(tmp_path):
    tree = {
        "odd bytes first": np.array([True, False, True]),
        "scalar": np.float32(0.1),
        "transposed": np.arange(6).reshape(2, 3).T,
        "empty": jnp.zeros((0, 3)),
        "bfloat16": jnp.array([1.5, -3], jnp.bfloat16),
        "complex": np.complex64([1 + 2j]),
        "keys": jax.random.split(jax.random.key(3), 2),
    }
    checkpoints = Checkpoints(tmp_path / "checkpoints", "run", n_kept=2)
    checkpoints.save(7, {"note": [1, "two"]}, state=tree)
    number, facts, items = checkpoints.load("state")
    assert (number, facts["note"]) == (7, [1, "two"])
    for name, array in fill(tree, items["state"], "").items():
        assert (array.dtype, array.shape) == (tree[name].dtype, tree[name].shape)
        assert (array == tree[name]).all()


@pytest.mark.parametrize("name", AWKWARD_NAMES)
def test_any_path_works_in_both_formats(name, tmp_path):
    checkpoints = Checkpoints(shutil.copytree(FORMAT_1, tmp_path / name), name, n_kept=2)
    old = checkpoints.load("policy")
    checkpoints.save(old.number + 1, {}, policy=old.items["policy"])
    assert checkpoints.numbers() == [old.number + 1, old.number]
    assert sha256(checkpoints.load("policy").items) == sha256(old.items)


@pytest.mark.skipif(os.name != "posix", reason="It looks at inodes.")
def test_a_first_checkpoint_is_on_the_disk_once_it_is_saved(tmp_path, monkeypatch):
    synced = set()
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.add(os.fstat(descriptor).st_ino))
    Checkpoints(tmp_path, "run", n_kept=2).save(1, {}, state=np.ones(2))
    assert synced == {path.stat().st_ino for path in [tmp_path, *tmp_path.rglob("*")]}


def test_the_oldest_goes_only_once_the_new_one_is_on_the_disk(tmp_path, monkeypatch):
    checkpoints = Checkpoints(tmp_path, "run", n_kept=1)
    checkpoints.syncs_all = False
    checkpoints.save(1, {}, state=np.ones(2))

    def fail(descriptor):
        raise OSError(5, os.strerror(5))

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fail)
        with pytest.raises(RunFolderError, match="Input/output error"):
            checkpoints.save(2, {}, state=np.ones(2))
    assert os.listdir(tmp_path) == ["1"]
    checkpoints.save(2, {}, state=np.ones(2))
    assert os.listdir(tmp_path) == ["2"]
