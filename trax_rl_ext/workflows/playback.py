"""Plays a policy one episode at a time, to film it or to record a dataset."""

import contextlib
import copy
import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from trax_rl_ext import spaces
from trax_rl_ext.core.evaluation import MAX_EPISODE_STEPS
from trax_rl_ext.envs import RLTask, action_masks, datasets, making
from trax_rl_ext.envs.own_rewards import meter_of
from trax_rl_ext.errors import UsageError, import_extra
from trax_rl_ext.policy import TrainedPolicy

_VIDEO_PACKAGES = "imageio imageio-ffmpeg"
_MOST_GIF_FRAMES = 1000
"""A GIF is made in memory."""


def record_dataset(
    dataset_id: str,
    task: RLTask,
    policy: TrainedPolicy,
    n_episodes: int,
    temperature: float,
    seed: int,
) -> np.ndarray:
    """Adds episodes to a Minari dataset, and returns their returns beneath any wrappers."""
    seeds = np.random.default_rng(seed).integers(2**31, size=n_episodes).tolist()
    episodes, returns = [], []
    with contextlib.closing(task.make_env()) as env:
        meter = meter_of(env)
        for own_seed in seeds:
            episodes.append(_play(task, env, policy, temperature, own_seed))
            returns.append(meter.take() if meter else sum(episodes[-1].rewards))
    datasets.record(dataset_id, task, episodes)
    return np.array(returns)


def check_video(path: str | Path) -> None:
    """Raises `UsageError` unless a video can be written there."""
    import_extra("imageio", "A video", _VIDEO_PACKAGES)
    if Path(path).suffix.lower() not in (".gif", ".mp4") or Path(path).is_dir():
        raise UsageError(f"--video must be a file that ends in .gif or .mp4, but is {path}.")


def film(
    path: str | Path, task: RLTask, policy: TrainedPolicy, temperature: float, seed: int
) -> None:
    """Writes one episode as a GIF or an MP4. An earlier file stays until the new one is whole."""
    imageio, path = import_extra("imageio.v2", "A video", _VIDEO_PACKAGES), Path(path).expanduser()
    os.environ.setdefault("SDL_AUDIODRIVER", "dummy")  # Or pygame would look for a sound card.
    with contextlib.closing(task.make_env()) as env:
        if "rgb_array" not in env.unwrapped.metadata.get("render_modes", ()):
            raise UsageError(f"{task.env_name} cannot draw itself. Leave --video out.")
        env.unwrapped.render_mode = "rgb_array"
        rate, is_gif = env.metadata.get("render_fps") or 30, path.suffix.lower() == ".gif"
        options = (
            {"duration": 1000 / rate, "loop": 0} if is_gif else {"fps": rate, "macro_block_size": 2}
        )
        limit = copy.copy(task)
        limit.max_steps = (
            min(task.max_steps or _MOST_GIF_FRAMES, _MOST_GIF_FRAMES) if is_gif else task.max_steps
        )
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            with imageio.get_writer(draft := Path(folder, path.name), **options) as writer:
                _play(
                    limit, env, policy, temperature, seed, lambda: writer.append_data(_frame(env))
                )
            draft.replace(path)


def _frame(env: making.Env) -> Any:
    try:
        return env.unwrapped.render()
    except Exception as error:  # Each renderer has errors of its own for a missing library.
        raise UsageError(
            f"The environment cannot draw itself here: {error}\nOn a machine without a screen, "
            "MuJoCo needs MUJOCO_GL=egl or osmesa."
        ) from error


def _play(
    task: RLTask,
    env: making.Env,
    policy: TrainedPolicy,
    temperature: float,
    seed: int,
    look: Callable[[], Any] = lambda: None,
) -> datasets.Episode:
    space = task.observed_space
    observation, info = making.reset(env, task.env_name, seed)
    observations, actions, rewards = [copy.deepcopy(observation)], [], []
    policy.reset(seed)
    look()
    for _ in range(task.max_steps or MAX_EPISODE_STEPS):
        has_mask = isinstance(space, spaces.Masked) and space.is_apart
        mask = action_masks.read_mask(space, env, info) if has_mask else None  # type: ignore[arg-type]
        actions.append(policy.act(observation, temperature, mask))
        observation, reward, terminated, truncated, info = env.step(actions[-1])
        observations.append(copy.deepcopy(observation))  # An environment may reuse its arrays.
        rewards.append(np.asarray(reward, float).item())
        look()
        if terminated or truncated:
            break
    return datasets.Episode(observations, actions, rewards, bool(terminated))
