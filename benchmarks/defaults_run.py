"""Trains one library's defaults on one task, and prints the greedy return of each seed as JSON.

python -m benchmarks.defaults_run ours|peer ALGORITHM TASK [N_SEEDS]

It imports only the library that it is asked for, so a peer can have an environment of its own.
"""

import importlib
import json
import sys
from collections.abc import Callable
from typing import Any

import gymnasium

Act = Callable[[Any], Any]

CONTINUOUS = (
    "LunarLanderContinuous-v3",
    "BipedalWalker-v3",
    "Hopper-v5",
    "InvertedDoublePendulum-v5",
    "Reacher-v5",
)
DISCRETE = ("FrozenLake-v1", "Taxi-v4", "CliffWalking-v1", "Blackjack-v1", "MiniGrid-Empty-6x6-v0")
N_STEPS = {"PPO": 49_152, "DQN": 49_152, "SAC": 10_000}
_N_EPISODES = {"FrozenLake-v1": 200, "Blackjack-v1": 5000}
"""Where a return is mostly luck. The others play 10."""


def make_env(task: str) -> gymnasium.Env:
    """Returns the task in a form that both libraries take."""
    if task.startswith("MiniGrid"):
        return importlib.import_module("minigrid.wrappers").ImgObsWrapper(gymnasium.make(task))
    if task == "Blackjack-v1":
        return gymnasium.wrappers.FlattenObservation(gymnasium.make(task))
    return gymnasium.make(task, max_episode_steps=200 if task == "CliffWalking-v1" else None)


def train_ours(algorithm: str, task: str, seed: int) -> Act:
    """Returns the greedy policy of this package's trainer."""
    rl = importlib.import_module("trax_rl_ext")
    # The peer ignores Taxi's mask, which would make that task easier for us alone.
    same_task = rl.RLTask(lambda: make_env(task), use_action_mask=False)
    trainer = getattr(rl.trainers, f"{algorithm}Trainer")(same_task, seed=seed)
    trainer.run(n_interactions=N_STEPS[algorithm], show_progress=False)
    return trainer.to_policy().act


def train_peer(algorithm: str, task: str, seed: int) -> Act:
    """Returns that of Stable-Baselines3's, or for SAC of SBX's, which is quicker."""
    library = importlib.import_module("sbx" if algorithm == "SAC" else "stable_baselines3")
    model = getattr(library, algorithm)("MlpPolicy", make_env(task), seed=seed)
    model.learn(N_STEPS[algorithm])

    def act(observation: Any) -> Any:
        action = model.predict(observation, deterministic=True)[0]
        return action if task in CONTINUOUS else int(action)

    return act


def mean_return(act: Act, task: str) -> float:
    """Plays the same episodes for every policy."""
    total, n_episodes = 0.0, _N_EPISODES.get(task, 10)
    with make_env(task) as env:
        for episode in range(n_episodes):
            observation, is_over = env.reset(seed=episode)[0], False
            while not is_over:
                observation, reward, terminated, truncated, _ = env.step(act(observation))
                total, is_over = total + float(reward), terminated or truncated
    return total / n_episodes


if __name__ == "__main__":
    who, algorithm, task, *more = sys.argv[1:]
    train = train_ours if who == "ours" else train_peer
    seeds = range(int(more[0]) if more else 3)
    print(json.dumps([mean_return(train(algorithm, task, seed), task) for seed in seeds]))
