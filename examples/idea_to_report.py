"""Asks whether a floor on the policy's entropy helps PPO, with ten seeds each way."""

import gin

import trax_rl_ext as rl
from trax_rl_ext import layers as tl


@gin.configurable
def EntropyFloor(nats=0.6):
    return tl.Fn("EntropyFloor", lambda entropy: (nats - entropy).clip(0))


if __name__ == "__main__":
    rl.workflows.load_config(["ppo_cartpole"], ["train_rl.n_interactions = 40_000"])
    with_and_without = "PPOTrainer.extra_losses = [None, {'policy/floor': @EntropyFloor}]"
    rl.workflows.train_seeds("runs/floor", n_seeds=10, sweep=[with_and_without])
    print("Open", rl.workflows.reports.write_report("runs/floor", "floor.html"))
