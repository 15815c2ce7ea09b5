"""Checkpoints that Trax 1.4.1 wrote."""

import functools
import gzip
import json
import pickle
import shutil

import jax
import numpy as np
import pytest

import trax_rl_ext as rl
from tests.compat import samples
from tests.trainers.test_starting import contents
from trax_rl_ext import cli
from trax_rl_ext import layers as tl
from trax_rl_ext.errors import RunFolderError

rl.compat.install()

from trax import models  # noqa: E402
from trax.rl import AWR, distributions, normalization, task  # noqa: E402

pytestmark = pytest.mark.integration

CONFIG = """
import trax.models
backend.name = 'jax'
Policy.body = @trax.models.MLP
Policy.normalizer = @trax.rl.normalization.Normalize
MLP.layer_widths = (16,)
MLP.out_activation = True
RLTask.env = 'CartPole-v0'
RLTask.timestep_to_np = None
PolicyGradient.model_fn = @trax.models.Policy
PolicyGradient.n_trajectories_per_epoch = 2
train_rl.n_epochs = 1
"""

for_both_formats = pytest.mark.parametrize("name", ["trainer_format", "loop_format"])


def policy(policy_distribution, width=16, mode="train"):
    body = functools.partial(models.MLP, (width,), out_activation=True, flatten=False)
    return models.Policy(policy_distribution, body, normalization.Normalize, mode=mode)


def expected(name):
    stored = json.loads((samples.CHECKPOINTS / name / "policy.json").read_bytes())
    return np.array(stored["observations"], np.float32), np.array(stored["logits"])


def output_dir(tmp_path, name):
    """Lays a checkpoint out as its agent did."""
    folder = tmp_path / "trax"
    shutil.copytree(samples.CHECKPOINTS / name, folder / ("policy" * (name == "loop_format")))
    (folder / "config.gin").write_text(CONFIG)
    return folder


@for_both_formats
def test_a_model_gives_the_logits_that_trax_did(name):
    model = policy(distributions.Categorical(2), mode="eval")
    model.init_from_file(samples.CHECKPOINTS / name / "model.pkl.gz")
    observations, logits = expected(name)
    np.testing.assert_allclose(
        model(observations.reshape(-1, 1, 4)).ravel(), logits.ravel(), atol=1e-5
    )


@for_both_formats
def test_an_output_directory_is_evaluated_and_started_from_but_never_changed(
    name, tmp_path, capsys
):
    folder = output_dir(tmp_path, name)
    before = contents(folder)
    agent = AWR(task.RLTask("CartPole-v0"), policy_model=policy, init_from=folder)
    observations, logits = expected(name)
    found = [agent.policy(task.Trajectory(x))[1] for x in observations.reshape(-1, 4)]
    np.testing.assert_allclose(np.ravel(found), logits.ravel(), atol=1e-5)

    assert cli.main(["evaluate", str(folder), "--n_episodes=3"]) == 0
    assert f"{agent.evaluate(3).mean():.6g} (95%" in capsys.readouterr().out

    config, frozen = folder / "config.gin", "PolicyGradient.only_eval = True"
    assert samples.train(tmp_path, config, f"train_rl.init_from = {str(folder)!r}", frozen) == 0
    new = rl.load_policy(tmp_path / "run")
    found, wanted = (jax.tree.leaves(jax.device_get(x.weights)) for x in (new, agent.to_policy()))
    np.testing.assert_equal(found, wanted)

    assert cli.main(["train", f"--config_file={config}", f"--output_dir={folder}"]) == 1
    assert "is never changed" in capsys.readouterr().err
    assert contents(folder) == before


def write(path, stored):
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(gzip.compress(stored if isinstance(stored, bytes) else pickle.dumps(stored)))
    return path


def test_the_critic_is_loaded_too(tmp_path):
    folder = output_dir(tmp_path, "trainer_format")
    write(folder / "value/model.pkl.gz", {"flat_weights": [[[1.0], [0], [0], [2]], [0.5]]})
    agent = AWR(
        task.RLTask("CartPole-v0"), policy_model=policy, value_model=models.Value, init_from=folder
    )
    assert agent.values([[1, 1, 1, 1]]) == pytest.approx([3.5])


def test_a_pickle_that_names_anything_else_is_refused_and_not_run(tmp_path):
    class Touch:
        def __reduce__(self):
            return open, (str(tmp_path / "touched"), "w")

    with pytest.raises(RunFolderError, match=r"io\.open, which is refused"):
        tl.Dense(2).init_from_file(write(tmp_path / "model.pkl.gz", {"flat_weights": Touch()}))
    assert not (tmp_path / "touched").exists()
    with pytest.raises(RunFolderError, match="array of object"):
        tl.Dense(2).init_from_file(write(tmp_path / "model.pkl.gz", np.dtype(object)))

    class Pointers:
        def __reduce__(self):
            return np.ndarray, ((1,), "O", bytes(8))

    with pytest.raises(RunFolderError, match="takes no arguments"):
        tl.Dense(2).init_from_file(write(tmp_path / "model.pkl.gz", {"flat_weights": [Pointers()]}))


@pytest.mark.parametrize("damage", [b"", b"\x80\x04]\x94.", "cut", "lost"])
def test_a_damaged_checkpoint_is_named(damage, tmp_path):
    folder = output_dir(tmp_path, "loop_format") / "policy"
    weights = folder / "model.weights.npy.gz"
    if damage == "cut":
        weights.write_bytes(weights.read_bytes()[:200])
    elif damage == "lost":
        weights.unlink()
    else:
        write(folder / "model.pkl.gz", damage)
    with pytest.raises(RunFolderError, match="Cannot read"):
        policy(distributions.Categorical(2)).init_from_file(folder / "model.pkl.gz")


def test_a_model_that_does_not_fit_is_left_as_it_was():
    model = policy(distributions.Categorical(2), width=5)
    before = jax.device_get(model.init(np.zeros((1, 1, 4))))
    with pytest.raises(RunFolderError, match=r"\[4, 16\].*needs.*\[4, 5\]"):
        model.init_from_file(samples.CHECKPOINTS / "loop_format/model.pkl.gz")
    np.testing.assert_equal(jax.device_get((model.weights, model.state)), before)
