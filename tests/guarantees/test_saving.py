"""Resuming, and all that may happen to a run folder."""

import contextlib
import functools
import json
import pickle
import resource
import shutil
from pathlib import Path

import gin
import gymnasium
import jax
import numpy as np
import pytest

import trax_rl_ext as rl
from tests import probes
from tests.trainers import catalog
from tests.trainers.catalog import DQN, VPG, have_same_weights, make_small, summary, train
from trax_rl_ext import layers as tl
from trax_rl_ext.errors import RunFolderError, UsageError
from trax_rl_ext.records.arrays import sha256
from trax_rl_ext.records.folder import RunFolder
from trax_rl_ext.trainers import PPOTrainer

pytestmark = pytest.mark.integration

SPEED = "rl/n_interactions_per_second"


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.name != ".lock")
    return {path: path.read_bytes() for path in files}


def make_full(cls, backend="jax", **settings):
    """Makes a trainer with all kinds of state: memory, normalisers, schedules and shared layers."""
    more = {"normalize_rewards": True} if hasattr(cls, "normalize_rewards") else {}
    if cls is DQN:
        more |= {"body": lambda: tl.GRU(3), "exploration_rate": lambda step: 0.99**step}
    if cls is PPOTrainer:
        more |= {"body": lambda: tl.Dense(3), "n_shared_layers": 1}
    env = "Pendulum-v1" if cls in catalog.CONTINUOUS else "CartPole-v1"
    task = rl.RLTask(env, n_envs=4, max_steps=12, backend=backend)
    schedule = rl.lr_schedules.linear_decay(0.01, 30)
    return make_small(
        cls, task, normalize_observations=True, lr_schedule=schedule, **more | settings
    )


@catalog.for_each(catalog.TRAINERS, quick=[rl.trainers.AWRJointTrainer, DQN])
def test_a_resumed_run_equals_an_unbroken_one(cls, tmp_path):
    unbroken = train(make_full(cls), 6, report_every=1)
    first_part = train(make_full(cls, output_dir=tmp_path), 2, report_every=1)
    assert not have_same_weights(first_part, unbroken)
    resumed = train(make_full(cls, output_dir=tmp_path), 4, report_every=1)
    assert have_same_weights(resumed, unbroken)
    expected = {tag: values for tag, values in unbroken.history.items() if tag != SPEED}
    assert {tag: resumed.history[tag] for tag in expected} == expected


@catalog.for_each(catalog.TRAINERS, quick=[rl.trainers.SACTrainer])
def test_on_the_host_all_but_the_episodes_under_way_is_restored(cls, tmp_path):
    first = train(make_full(cls, "gymnasium", output_dir=tmp_path), 3)
    resumed = make_full(cls, "gymnasium", output_dir=tmp_path)
    assert sha256(resumed._state) == sha256(first._state)
    assert (resumed.n_interactions, resumed.history) == (first.n_interactions, first.history)
    first.close()  # Its episodes are then new too.
    train(resumed, 2)
    first._seat.run.checkpointer = None
    assert have_same_weights(train(first, 2), resumed)


@catalog.on_both_paths(catalog.TRAINERS, quick={"jax": [], "gymnasium": [PPOTrainer]})
def test_how_a_run_is_divided_reported_evaluated_and_saved_changes_no_weight(
    cls, backend, tmp_path
):
    plain, busy = train(make_full(cls, backend), 5), make_full(cls, backend, output_dir=tmp_path)
    for n_epochs in (2, 3):
        train(busy, n_epochs, report_every=1, eval_every=100, checkpoint_every_seconds=0)
        busy.to_policy().act(busy.task.observation_space.sample(), temperature=1)
    assert have_same_weights(plain, busy)


@pytest.fixture
def saved(tmp_path, tmp_path_factory):
    """A run with checkpoints of its epochs 1 and 2."""
    original = tmp_path_factory.getbasetemp() / "saved"
    if not original.exists():
        train(make_small(VPG, output_dir=original), 2, report_every=1, checkpoint_every_seconds=0)
    return shutil.copytree(original, tmp_path / "run")


def files_of(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


def replace_a_count(folder):
    path = folder / "facts.json"
    path.write_text(path.read_text().replace('"n_interactions": 128', '"n_interactions": 129'))


DAMAGE = {
    "cut short": lambda folder: [x.write_bytes(x.read_bytes()[:9]) for x in files_of(folder)],
    "no arrays": lambda folder: (folder / "policy.bin").unlink(),
    "other arrays": lambda folder: shutil.copy(folder / "../1/policy.bin", folder),
    "other facts": replace_a_count,
}


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
def test_a_damaged_checkpoint_gives_way_to_the_one_before(damage, saved, caplog):
    whole = summary(saved)["weights_sha256"]
    damage(saved / "checkpoints/2")
    rl.load_policy(saved)
    resumed = make_small(VPG, output_dir=saved)
    assert caplog.text.count("checkpoints/2 is damaged") == 2
    assert resumed.current_epoch == 1
    train(resumed)
    assert summary(saved)["weights_sha256"] == whole
    assert [step for step, _ in resumed.history["rl/n_epochs"]] == [64, 128]
    assert len(list(saved.glob("set_aside/checkpoints_2_*"))) == 1


def test_a_run_with_no_whole_checkpoint_is_not_started_anew(saved):
    for number in "12":
        DAMAGE["cut short"](saved / "checkpoints" / number)
    before = contents(saved)
    with pytest.raises(RunFolderError, match=r"(?s)/2 is damaged.*/1 is damaged.*None is left"):
        make_small(VPG, output_dir=saved)
    assert contents(saved) == before


@contextlib.contextmanager
def files_of_at_most(n_bytes):
    """The system then refuses a write as it does on a full disk."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (n_bytes, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.parametrize(
    ("n_epochs", "message"), [(1, "Cannot write a checkpoint"), (500, r"Cannot write .*metrics")]
)
def test_a_full_disk_is_named_and_leaves_earlier_checkpoints_whole(n_epochs, message, tmp_path):
    make = functools.partial(make_small, VPG, body=lambda: tl.Dense(2000), output_dir=tmp_path)
    trainer = train(make())
    before = contents(tmp_path / "checkpoints/1")
    with pytest.raises(RunFolderError, match=message) as caught, files_of_at_most(30_000):
        train(trainer, n_epochs, report_every=1)
    assert "File too large" in str(caught.value)
    assert contents(tmp_path / "checkpoints/1") == before
    assert RunFolder(tmp_path).checkpoints.numbers() == [1]
    assert summary(tmp_path)["status"] == "failed"
    # With room again, nothing that was learned is lost.
    assert train(trainer).current_epoch == make().current_epoch > 2
    assert all(path.name.isdecimal() for path in (tmp_path / "checkpoints").iterdir())


def test_a_second_writer_is_refused(saved):
    before = contents(saved)
    first, second = (make_small(VPG, output_dir=saved) for _ in range(2))
    with RunFolder(saved).locked(), pytest.raises(RunFolderError, match="Another run is writing"):
        train(first)
    assert contents(saved) == before
    train(first)
    with pytest.raises(RunFolderError, match="have changed since this trainer read them"):
        train(second)


def bonus(coefficient):
    return {"policy/bonus": tl.Fn("Bonus", lambda entropy: coefficient * entropy)}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"seed": 3}, "whose seed is 0, not 3"),
        ({"task": rl.RLTask("Acrobot-v1"), "allow_changes": True}, "whose env is CartPole-v1"),
        ({"body": lambda: tl.Dense(3), "allow_changes": True}, "does not fit"),
        ({"entropy_coeff": 0.5}, r"entropy_coeff was 0.0, and is 0.5\n.*--allow_changes"),
        ({"optimizer": rl.optimizers.Adam(0.1)}, r"was @Adam, and is Adam\(learning_rate=0.1\)"),
        ({"extra_losses": bonus(0.25)}, r"was None, and is \(policy/bonus=Bonus\[0.25\]\)"),
    ],
)
def test_another_run_in_the_same_folder_is_refused_and_changes_nothing(settings, message, saved):
    before = contents(saved)
    with pytest.raises(RunFolderError, match=message):
        make_small(VPG, output_dir=saved, **settings)
    assert contents(saved) == before


@catalog.for_each(catalog.TRAINERS, quick=[])
def test_every_trainer_lists_a_change_and_goes_on_when_told(cls, tmp_path):
    train(make_small(cls, output_dir=tmp_path))
    with pytest.raises(RunFolderError, match=r"batch_size was 16, and is 8"):
        make_small(cls, output_dir=tmp_path, batch_size=8)
    train(make_small(cls, output_dir=tmp_path, batch_size=8, allow_changes=True))
    assert make_small(cls, output_dir=tmp_path, batch_size=8).current_epoch == 2


def test_a_users_own_files_are_not_overwritten(tmp_path):
    (tmp_path / "config.gin").write_text("# mine")
    with pytest.raises(RunFolderError, match=r"would overwrite its config\.gin"):
        make_small(VPG, output_dir=tmp_path)
    with pytest.raises(RunFolderError, match="is a file"):
        make_small(VPG, output_dir=tmp_path / "config.gin")
    assert (tmp_path / "config.gin").read_text() == "# mine"


@catalog.for_each(catalog.TRAINERS, quick=[VPG])
def test_the_best_policy_is_kept_beside_the_latest_also_across_a_resume(cls, tmp_path):
    pay = [0]

    def make():
        env = probes.Rooms(catalog.choice(cls))
        return gymnasium.wrappers.TransformReward(env, lambda reward: pay[0] + 0.01 * reward)

    policies = []
    for pay[0] in (1, 100, 2):
        trainer = make_small(
            cls, rl.RLTask(make, max_steps=3, n_envs=4), output_dir=tmp_path, allow_changes=True
        )
        policies.append(sha256(train(trainer, 2).to_policy().variables))
    assert len(set(policies)) == 3
    loaded = [sha256(rl.load_policy(tmp_path, best=best).variables) for best in (True, False)]
    assert loaded == policies[1:]


def test_a_run_that_was_not_evaluated_has_no_best_policy(saved):
    shutil.rmtree(saved / "best_policy")
    with pytest.raises(RunFolderError, match="has no best policy"):
        rl.load_policy(saved, best=True)


class Planted:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_a_strangers_checkpoint_runs_no_code(saved, tmp_path):
    trace = tmp_path / "ran"
    (saved / "config.gin").write_text("import planted")
    (saved / "planted.py").write_text(f"open({str(trace)!r}, 'w')")
    folder = RunFolder(saved).checkpoints
    _, facts, items = folder.load("policy")
    facts["policy"]["model"] = {"build": "open", "id": 0, "with": [["file", str(trace)]]}
    folder.save(3, {"policy": facts["policy"]}, **items)
    with pytest.raises(UsageError, match="uses 'open', which this release lacks"):
        rl.load_policy(saved)
    for path in files_of(saved / "checkpoints/3"):
        path.write_bytes(pickle.dumps(Planted(trace)))
    rl.load_policy(saved)
    make_small(VPG, output_dir=saved)
    assert not trace.exists()


FORMAT_1 = Path(__file__).parent.parent / "data/format_1"


@pytest.mark.parametrize(
    "name", ["ppo", *(pytest.param(x, marks=pytest.mark.slow) for x in ("dqn", "maml"))]
)
def test_a_run_folder_of_format_1_opens_whole(name, tmp_path):
    """These folders stand for those of users. Never make them anew: migrate what they hold."""
    folder = shutil.copytree(FORMAT_1 / name, tmp_path / name)
    expected = json.loads((FORMAT_1 / "expected.json").read_text())[name]
    for best in (False, True):
        policy = rl.load_policy(folder, best=best)
        policy.reset(seed=0)
        actions = [policy.act(x, temperature=1).tolist() for x in expected["observations"]]
        np.testing.assert_allclose(actions, expected["best" if best else "latest"], atol=1e-5)
    before = summary(folder)
    rl.workflows.load_config([folder / "config.gin"])
    trainer = rl.workflows.train_rl(folder)
    assert summary(folder)["weights_sha256"] == before["weights_sha256"]
    assert len(trainer.history["rl/n_epochs"]) == before["n_epochs"]
    assert jax.tree.leaves(train(trainer).weights)
    assert summary(folder)["n_updates"] > before["n_updates"]


def test_a_run_of_format_1_whose_wrappers_normalised_resumes_and_keeps_their_statistics(tmp_path):
    folder = shutil.copytree(FORMAT_1 / "normalized", tmp_path / "run")
    wrappers = [gymnasium.wrappers.NormalizeReward, gymnasium.wrappers.NormalizeObservation]
    task = rl.RLTask("CartPole-v1", n_envs=4, max_steps=12, wrappers=wrappers)
    gin.external_configurable(gymnasium.wrappers.NormalizeObservation, "Normalizing")
    with pytest.raises(UsageError, match="saved without such statistics"):
        rl.workflows.evaluate_run(folder, bindings=["RLTask.wrappers = [@Normalizing]"])
    gin.clear_config()
    resumed = make_small(VPG, task, output_dir=folder)
    assert sha256(resumed.weights) == summary(folder)["weights_sha256"]
    (((mean, count), (variance, _)),) = resumed._learned.variables.state.values()
    assert (mean.tolist(), variance.tolist(), count) == ([0] * 4, [1] * 4, 0)
    assert train(resumed).current_epoch == 2
    (((_, count), _),) = rl.load_policy(folder).variables.state.values()
    assert count == 64
