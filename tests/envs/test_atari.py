import numpy as np

import trax_rl_ext as rl


def test_frames_are_stacked_last_as_bytes_and_repeat_with_the_seed():
    def play():
        env = rl.envs.atari("space_invaders", n_frames=3)
        env.reset(seed=1)
        return [env.step(1)[0] for _ in range(40)], env

    (frames, env), (again, _) = play(), play()
    assert (frames[0].shape, frames[0].dtype) == ((84, 84, 3), np.uint8)
    assert frames[0] in env.observation_space
    np.testing.assert_array_equal(frames[-1][..., :2], frames[-2][..., 1:])
    assert not np.array_equal(frames[0], frames[-1])
    np.testing.assert_array_equal(frames, again)
