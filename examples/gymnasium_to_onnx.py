"""Trains on your own Gymnasium environment, and exports the policy. It needs the extra onnx."""

import gymnasium
import numpy as np

import trax_rl_ext as rl


class Thermostat(gymnasium.Env):
    """A room cools, and heating it costs. The observation is its distance from 20 degrees."""

    observation_space = gymnasium.spaces.Box(-20, 20, (1,))
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.gap = self.np_random.uniform(-3, 3)
        return np.float32([self.gap]), {}

    def step(self, is_heating):
        self.gap += 0.5 if is_heating else -0.3
        return np.float32([self.gap]), -abs(self.gap) - 0.1 * is_heating, False, False, {}


if __name__ == "__main__":
    task = rl.RLTask(Thermostat, max_steps=30, gamma=0.9)
    trainer = rl.trainers.DQNTrainer(task, output_dir="runs/thermostat")
    trainer.run_until(n_interactions=5000)

    policy = rl.load_policy("runs/thermostat")
    assert [policy.act([-2.0]), policy.act([2.0])] == [1, 0]
    rl.workflows.export_policy(policy, "onnx", "thermostat.onnx")
    print("Wrote thermostat.onnx")
