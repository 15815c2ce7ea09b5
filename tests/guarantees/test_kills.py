"""A run that is killed, and rerun with the same command, ends as an unbroken one does."""

import json
import os
import random
import subprocess
import sys
import time

import jax
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from tests.trainers.catalog import summary
from trax_rl_ext.records.folder import RunFolder

pytestmark = pytest.mark.integration

SHARED = """
RLTask.n_envs = 4
RLTask.max_steps = 20
RLTask.env = 'CartPole-v1'
train_rl.report_every = 150
train_rl.eval_every = 700
Trainer.n_eval_episodes = 2
Trainer.normalize_observations = True
linear_decay.max_value = 0.01
linear_decay.n_steps = 200
Trainer.value_lr_schedule = @linear_decay
MLPValue.layer_widths = (8,)
"""
POLICY = "MLPPolicy.layer_widths = (8,)\nTrainer.n_interactions_per_epoch = 64\n"
CONFIGS = {
    "PPO": POLICY + "Trainer.normalize_rewards = True",
    "AWR": POLICY + "Trainer.n_replay_epochs = 5",
    "SAC": POLICY
    + """
RLTask.env = 'Pendulum-v1'
Trainer.buffer_size = 1000
Trainer.n_warmup_interactions = 200
""",
    "DQN": """
RLTask.env = @RepeatFirst()
Trainer.n_interactions_per_epoch = 64
Trainer.value_body = @MemoryBody
MemoryBody.n_units = 8
Trainer.batching = 'tape'
Trainer.buffer_size = 1000
Trainer.n_warmup_interactions = 200
""",
    "MAML": POLICY
    + """
RLTask.env = @navigation_tasks
RLTask.max_steps = 4
Trainer.n_tasks_per_epoch = 2
Trainer.n_eval_tasks = 2
Trainer.baseline = 'critic'
Trainer.outer_step = 'a2c'
Trainer.n_initializations = 2
Trainer.n_epochs_per_initialization = 7
""",
}


def start(folder, *bindings):
    """Starts the binary, which shares this process's compiled programs and its way to compile."""
    names = ["jax_compilation_cache_dir", "jax_disable_most_optimizations"]
    names += ["jax_persistent_cache_min_compile_time_secs"]
    settings = {name.upper(): str(jax.config.values[name]) for name in names}
    flags = [f"--config_file={folder.parent}/run.gin", f"--output_dir={folder}"]
    command = [sys.executable, "-m", "trax_rl_ext.rl_trainer", *flags]
    return subprocess.Popen(
        command + [f"--config={x}" for x in bindings], env=os.environ | settings
    )


def wait_for(condition, process):
    while not condition():
        assert process.poll() is None, "the run has ended before its kill"
        time.sleep(0.0001)


def kill_at_random(folder, moment, generator):
    """Returns whether the kill left a save unfinished."""
    checkpoints = RunFolder(folder).checkpoints
    before = checkpoints.numbers()[:1]

    def is_saving():
        newest = max(checkpoints.numbers(), default=0)
        unfinished = (name for name in os.listdir(checkpoints.path) if "tmp" in name)
        return any(int(name.partition(".")[0]) > newest for name in unfinished)

    with start(folder, "train_rl.checkpoint_every_seconds = 0") as process:
        try:
            if moment == "starting":
                time.sleep(generator.uniform(0, 5))
                return False
            wait_for(lambda: checkpoints.numbers()[:1] != before, process)
            time.sleep(generator.uniform(0, 0.04))
            if moment == "saving":
                wait_for(is_saving, process)
                time.sleep(generator.uniform(0, 0.0005))
        finally:
            process.kill()
    return is_saving()


def learning_metrics(folder):
    reports = [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]
    return [{k: v for k, v in x.items() if not k.endswith("per_second")} for x in reports]


@pytest.mark.parametrize(
    ("name", "n_kills"),
    [("PPO", 1), *(pytest.param(name, 20, marks=pytest.mark.slow) for name in CONFIGS)],
)
def test_a_killed_run_ends_as_an_unbroken_one(name, n_kills, tmp_path):
    config = (SHARED + CONFIGS[name]).replace("Trainer.", f"{name}Trainer.")
    config += f"\ntrain_rl.trainer = @{name}Trainer\ntrain_rl.n_epochs = {100 + 30 * n_kills}"
    (tmp_path / "run.gin").write_text(config)
    unbroken, killed, generator = tmp_path / "unbroken", tmp_path / "killed", random.Random(0)
    assert start(unbroken).wait() == 0

    moments = (["saving", "training", "training", "starting"] * n_kills)[:n_kills]
    n_in_saves = sum(kill_at_random(killed, moment, generator) for moment in moments)
    print(f"{n_in_saves} of {n_kills} kills fell in a save; {summary(killed)['n_epochs']} epochs")
    assert n_in_saves >= n_kills // 5
    assert start(killed, "train_rl.checkpoint_every_seconds = 0").wait() == 0

    for key in ("status", "weights_sha256", "eval_return", "n_updates"):
        assert summary(killed)[key] == summary(unbroken)[key]
    assert learning_metrics(killed) == learning_metrics(unbroken)
    events = EventAccumulator(str(killed), purge_orphaned_data=False).Reload()
    steps = [report["rl/n_interactions"] for report in learning_metrics(unbroken)]
    assert [event.step for event in events.Scalars("rl/n_epochs")] == steps
    best = [RunFolder(x).best_policy.load("policy").facts for x in (killed, unbroken)]
    assert best[0] == best[1]
