"""Trax's way to play an episode step by step, for looking at a policy. Training uses none of it."""

from collections.abc import Callable
from typing import Any, NamedTuple


class TimeStep(NamedTuple):
    """An observation, and unless it is the last, what was done there."""

    observation: Any
    action: Any = None
    reward: Any = None
    done: Any = None
    dist_inputs: Any = None
    return_: Any = None


class Trajectory:
    """An episode so far. Its length counts the observations."""

    def __init__(self, observation: Any) -> None:
        self.timesteps = [TimeStep(observation)]

    def __len__(self) -> int:
        return len(self.timesteps)

    @property
    def last_observation(self) -> Any:
        """The one to act on."""
        return self.timesteps[-1].observation

    @property
    def total_return(self) -> float:
        """The sum of the rewards."""
        return sum(step.reward for step in self.timesteps[:-1])

    @property
    def done(self) -> bool:
        """Whether the episode has ended."""
        return len(self) > 1 and bool(self.timesteps[-2].done)

    def extend(self, new_observation: Any, env_info: Any = None, **outcome: Any) -> None:
        """Adds a step, given its `action`, `reward`, `done` and `dist_inputs`."""
        self.timesteps[-1:] = [self.timesteps[-1]._replace(**outcome), TimeStep(new_observation)]

    def suffix(self, length: int) -> "Trajectory":
        """Returns the last so many observations."""
        part = Trajectory(None)
        part.timesteps = self.timesteps[-length:]
        return part

    def calculate_returns(self, gamma: float) -> None:
        """Sets each step's discounted return."""
        total = 0.0
        for index, step in reversed(list(enumerate(self.timesteps))):
            total = gamma * total + (step.reward or 0.0)
            self.timesteps[index] = step._replace(return_=total)


Policy = Callable[[Trajectory], tuple[Any, Any]]
"""Returns (action, dist_inputs)."""


def play(
    env: Any,
    policy: Policy,
    dm_suite: bool = False,
    max_steps: int | None = None,
    last_observation: Any = None,
) -> Trajectory:
    """Plays an episode in an environment with the old Gym's interface, as a task's `env` has."""
    trajectory = Trajectory(env.reset() if last_observation is None else last_observation)
    while not trajectory.done and (max_steps is None or len(trajectory) <= max_steps):
        action, dist_inputs = policy(trajectory)
        observation, reward, done, _ = env.step(action)
        trajectory.extend(
            observation, action=action, reward=reward, done=done, dist_inputs=dist_inputs
        )
    return trajectory
