"""Recording Minari datasets and videos, and learning from the datasets."""

import functools
import json

import gymnasium
import imageio.v2 as imageio
import minari
import numpy as np
import pytest

import trax_rl_ext as rl
from tests import probes
from tests.trainers import catalog
from tests.trainers.catalog import have_same_weights, make_small, train
from trax_rl_ext import cli
from trax_rl_ext import layers as tl
from trax_rl_ext.envs import datasets
from trax_rl_ext.errors import RunFolderError, UsageError
from trax_rl_ext.trainers import AWRJointTrainer, AWRTrainer, PPOTrainer
from trax_rl_ext.workflows import playback

pytestmark = pytest.mark.integration

OFF_POLICY = [AWRTrainer, AWRJointTrainer, catalog.SAMPLING_AWR, *catalog.REPLAY]


@pytest.fixture(autouse=True)
def _own_store(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "datasets"))


class Untouchable(gymnasium.Env):
    """Only its spaces are of any use, until it is unlocked."""

    observation_space = gymnasium.spaces.Box(0, 99, (1,))

    def __init__(self, action_space, is_locked=True):
        self.action_space, self.is_locked = action_space, is_locked

    def reset(self, *, seed=None, options=None):
        return np.zeros(1, np.float32), {}

    def step(self, action):
        assert not self.is_locked
        return np.zeros(1, np.float32), 7.0, True, False, {}


def bandit(cls, is_locked=True):
    """Records one-step episodes, in which the best action is also the rarer."""
    is_box = cls in catalog.CONTINUOUS
    space = gymnasium.spaces.Box(-2, 2, (1,)) if is_box else gymnasium.spaces.Discrete(2, start=3)
    task = rl.RLTask(Untouchable(space, is_locked), n_envs=4)
    actions = np.linspace(-2, 2, 60, dtype=np.float32)[:, None] if is_box else [3, 3, 4] * 20
    rewards = [-np.abs(x - 1).item() if is_box else x - 3.0 for x in actions]
    zeros = [np.zeros(1, np.float32)] * 2
    episodes = [
        datasets.Episode(zeros, [a], [r], True) for a, r in zip(actions, rewards, strict=True)
    ]
    datasets.record("bandit-v0", task, episodes)
    return task, 1 if is_box else 4


@catalog.for_each(OFF_POLICY, quick=[AWRTrainer, catalog.SAMPLING_AWR, catalog.DQN])
def test_the_best_action_is_learned_without_the_environment(cls):
    task, best = bandit(cls)
    trainer = make_small(cls, task, dataset="bandit-v0", batch_size=64, train_steps_per_epoch=30)
    # MPO's σ narrows slowly, and until it has, the best mean is not the best action.
    n_epochs = 150 if cls is rl.trainers.MPOTrainer else 60
    assert train(trainer, n_epochs).to_policy().act([0.0]) == pytest.approx(best, abs=0.3)
    assert "rl/avg_return" not in trainer.history


@catalog.for_each(OFF_POLICY, quick=[catalog.SAMPLING_AWR])
def test_a_run_goes_online_after_its_offline_epochs_and_resumes_exactly(cls, tmp_path):
    task, _ = bandit(cls, is_locked=False)
    folder = tmp_path / "datasets/bandit-v0"
    settings = {"dataset": folder, "n_offline_epochs": 3}
    train(make_small(cls, task, output_dir=tmp_path / "run", **settings), 2)
    resumed = train(
        make_small(cls, task, output_dir=tmp_path / "run", **settings), 3, report_every=1
    )
    assert resumed.history["rl/avg_return"] == [(256, 7), (320, 7)]
    assert have_same_weights(resumed, train(make_small(cls, task, **settings), 5))


@pytest.mark.parametrize("size", [{"n_interactions_per_epoch": 4}, {"n_trajectories_per_epoch": 2}])
def test_epochs_go_round_the_episodes_with_their_true_ends_and_successors(size):
    task = rl.RLTask(Untouchable(gymnasium.spaces.Discrete(9)), n_envs=2, max_steps=3)
    episodes = {10: (3, True), 20: (1, False), 30: (2, False)}

    def episode(first, n_steps, terminated):
        observations = list(np.float32(first + np.arange(n_steps + 1))[:, None])
        return datasets.Episode(
            observations, [first // 10] * n_steps, [first] * n_steps, terminated
        )

    datasets.record("counting-v0", task, [episode(k, *v) for k, v in episodes.items()])
    trainer = AWRTrainer(task, dataset=minari.load_dataset("counting-v0"), **size)
    state, seen = trainer._state, set()
    for epoch in range(3):
        rows = trainer._driver._rows(state._replace(epoch=epoch))
        columns = rows.observations[..., 0], rows.next_observations[..., 0], *rows[1:5], rows.starts
        seen |= set(zip(*(column[rows.mask].tolist() for column in columns), strict=True))
    assert seen == {
        (x + t, x + t + 1, x // 10, x, t == n - 1 and ends, t == n - 1 and not ends, t == 0)
        for x, (n, ends) in episodes.items()
        for t in range(n)
    }


def test_the_rows_of_an_epoch_are_spread_evenly_over_the_dataset():
    task = rl.RLTask(Untouchable(gymnasium.spaces.Discrete(2)), n_envs=4)
    episodes = [datasets.Episode([np.float32([x])] * 2, [0], [0], True) for x in range(7)]
    datasets.record("seven-v0", task, episodes)
    trainer = AWRTrainer(task, dataset="seven-v0", n_interactions_per_epoch=8)
    assert set(trainer._driver._rows(trainer._state).observations.flat) == set(range(7))


def test_a_dataset_that_has_grown_is_a_change(tmp_path):
    task, _ = bandit(AWRTrainer)
    settings = {"dataset": "bandit-v0", "output_dir": tmp_path / "run", "n_eval_episodes": 0}
    train(make_small(AWRTrainer, task, **settings))
    bandit(AWRTrainer)
    with pytest.raises(RunFolderError, match="size was 60 steps, and is 120 steps"):
        make_small(AWRTrainer, task, **settings)
    assert make_small(AWRTrainer, task, allow_changes=True, **settings).current_epoch == 1


def test_recording_keeps_the_wrapped_rewards_and_scores_the_environments_own():
    hundredfold = functools.partial(gymnasium.wrappers.TransformReward, func=lambda x: 100 * x)
    task = rl.RLTask("CartPole-v1", max_steps=3, wrappers=[hundredfold])
    policy = make_small(PPOTrainer, task).to_policy()
    assert playback.record_dataset("paid-v0", task, policy, 2, 0, 0).tolist() == [3, 3]
    assert minari.load_dataset("paid-v0")[0].rewards.tolist() == [100] * 3


def test_mistakes_are_named():
    task, _ = bandit(AWRTrainer)
    for settings, message in [
        ({"dataset": "absent-v0"}, "neither a dataset's folder nor the id"),
        ({"dataset": "bandit-v0", "body": lambda: tl.GRU(2)}, "n_trajectories_per_epoch"),
        ({"dataset": 3}, "must be Minari's"),
    ]:
        with pytest.raises(UsageError, match=message):
            make_small(AWRTrainer, task, **settings)
    with pytest.raises(UsageError, match="The dataset's observation_space is"):
        make_small(AWRTrainer, dataset="bandit-v0")
    with pytest.raises(UsageError, match="no setting 'dataset'"):
        make_small(PPOTrainer, dataset="bandit-v0")
    with pytest.raises(UsageError, match="other spaces"):
        datasets.record("bandit-v0", probes.rooms_task(), [])


def test_evaluate_records_and_adds_to_a_dataset_and_films_an_episode(tmp_path, capsys):
    run, video = str(tmp_path / "run"), tmp_path / "films/pole.gif"
    policy = train(make_small(PPOTrainer, output_dir=run)).to_policy()
    for more in ([f"--video={video}"], ["--temperature=1", f"--video={video.with_suffix('.mp4')}"]):
        assert cli.main(["evaluate", run, "--n_episodes=3", "--record=pole/both-v0", *more]) == 0
    greedy = list(minari.load_dataset("pole/both-v0").iterate_episodes())
    assert len(greedy) == 6
    assert (
        f"episodes: {np.mean([x.rewards.sum() for x in greedy[:3]]):.6g} "
        in capsys.readouterr().out
    )
    assert greedy[0].actions.tolist() == [policy.act(x) for x in greedy[0].observations[:-1]]
    for path in (video, video.with_suffix(".mp4")):
        frames = imageio.mimread(path)
        assert 5 < len(frames) <= 13
        assert frames[0].shape[:2] == (400, 600)
        assert not np.array_equal(frames[0], frames[-1])
    for wrong in ("--record=no version", "--video=film.txt"):
        assert cli.main(["evaluate", run, wrong]) == 1


def test_an_environment_that_cannot_draw_leaves_no_file(tmp_path):
    train(make_small(PPOTrainer, rl.RLTask(rl.envs.SubgoalNavigation), output_dir=tmp_path / "run"))
    with pytest.raises(UsageError, match="cannot draw itself"):
        rl.workflows.evaluate_run(tmp_path / "run", video=tmp_path / "x.gif", record="blind-v0")
    assert not [*tmp_path.glob("*.gif"), *tmp_path.glob("datasets/blind*")]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_offline_awr_beats_the_mean_of_poor_and_good_episodes(seed):
    task = rl.RLTask("CartPole-v1")
    teacher = PPOTrainer(task, seed=seed)
    playback.record_dataset("mixed-v0", task, teacher.to_policy(), 200, 1.0, seed)
    teacher.run(n_interactions=60_000, show_progress=False)
    playback.record_dataset("mixed-v0", task, teacher.to_policy(), 10, 1.0, seed)
    mean = np.mean([x.rewards.sum() for x in minari.load_dataset("mixed-v0").iterate_episodes()])
    student = train(AWRTrainer(task, dataset="mixed-v0", seed=seed), 200)
    score = student.evaluate(20).mean()
    print(f"dataset {mean:.0f}, offline AWR {score:.0f}")
    assert score > 3 * mean


@pytest.mark.parametrize("name", ["bandit-v0", "{}/datasets/bandit-v0"])
def test_opening_a_dataset_runs_no_code_that_it_names(name, tmp_path):
    task, _ = bandit(AWRTrainer)
    path, witness = tmp_path / "datasets/bandit-v0/data/metadata.json", tmp_path / "witness"
    spec = gymnasium.envs.registration.EnvSpec("A-v0", "os:mkdir", kwargs={"path": str(witness)})
    metadata = json.loads(path.read_text()) | {"env_spec": spec.to_json()}
    path.write_text(json.dumps(metadata))
    assert len(datasets.Recording.load(name.format(tmp_path), task).lengths) == 60
    del metadata["action_space"]
    path.write_text(json.dumps(metadata))
    with pytest.raises(UsageError, match="does not state its spaces"):
        datasets.Recording.load(name.format(tmp_path), task)
    with pytest.raises(UsageError, match="does not state its spaces"):
        bandit(AWRTrainer)
    assert not witness.exists()
