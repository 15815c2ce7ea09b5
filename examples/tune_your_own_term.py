"""Searches the weight and the limit of your own loss term, and reports on the winner."""

import gin

import trax_rl_ext as rl
from trax_rl_ext import layers as tl


@gin.configurable
def EntropyFloor(nats=0.6, weight=1.0):
    return tl.Fn("EntropyFloor", lambda entropy: weight * (nats - entropy).clip(0))


if __name__ == "__main__":
    term = "PPOTrainer.extra_losses = {'policy/floor': @EntropyFloor}"
    rl.workflows.load_config(["ppo_cartpole"], [term, "train_rl.n_interactions = 10_000"])
    ranges = [
        "EntropyFloor.nats = uniform(0.3, 0.69)",
        "EntropyFloor.weight = log_uniform(0.01, 10)",
    ]
    print(rl.workflows.tune("runs/floor", ranges, n_trials=9, n_seeds=2, n_fresh_seeds=5))
    print("Open", rl.workflows.reports.write_report("runs/floor", "floor.html"))
