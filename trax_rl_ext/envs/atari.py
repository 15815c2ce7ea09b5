"""Atari games, with the preprocessing of Mnih et al. (2015)."""

from typing import Any

import gin
import gymnasium
import numpy as np
from gymnasium import wrappers

from trax_rl_ext.checks import Count, Flag, Size, checked
from trax_rl_ext.envs.making import Env, make_registered
from trax_rl_ext.errors import import_extra


@gin.configurable
@checked
def atari(
    game: str, n_frames: Size = 4, max_noops: Count = 30, sticky_actions: Flag = False
) -> Env:
    """Returns a game whose observations are grey frames, uint8 [84, 84, n_frames], oldest first.

    An action is repeated for four frames, and the maximum of the last two is kept.

    Args:
        game: such as "Pong" or "space_invaders".
        n_frames: how many an observation has.
        max_noops: an episode begins with up to so many idle frames.
        sticky_actions: whether a quarter of the frames repeat the action of the one before.
    """
    import_extra("cv2", needed_by="Atari", package="ale-py opencv-python-headless")
    name = "".join(word[:1].upper() + word[1:] for word in game.split("_"))
    env = make_registered(
        f"ALE/{name}-v5", frameskip=1, repeat_action_probability=0.25 * sticky_actions
    )
    game_itself: Any = env.unwrapped
    if max_noops and game_itself.get_action_meanings()[0] != "NOOP":
        env, max_noops = _IdleStart(env, max_noops), 0
    env = wrappers.FrameStackObservation(wrappers.AtariPreprocessing(env, max_noops), n_frames)
    space = gymnasium.spaces.Box(0, 255, (84, 84, n_frames), np.uint8)
    return wrappers.TransformObservation(env, lambda frames: np.moveaxis(frames, 0, -1), space)


class _IdleStart(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Idles in the emulator, for a game such as Backgammon that has no action for it."""

    def __init__(self, env: Env, max_noops: int) -> None:
        super().__init__(env)
        self._max_noops = max_noops

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        _, info = super().reset(seed=seed, options=options)
        game: Any = self.unwrapped
        for _ in range(self.np_random.integers(1, self._max_noops + 1)):
            game.ale.act(0)
        return game.ale.getScreenRGB(), info
