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


def test_a_game_without_an_idle_action_begins_with_idle_frames():
    env = rl.envs.atari("backgammon")
    starts = set()
    for seed in (0, None, None):
        env.reset(seed=seed)
        starts.add(env.unwrapped.ale.getEpisodeFrameNumber())
    assert len(starts) > 1
    assert env.step(0)[0] in env.observation_space


def test_the_emulators_own_limit_is_seen_and_can_be_lifted():
    task = rl.RLTask(lambda: rl.envs.atari("pong"), use_action_mask=False)
    assert (task.max_steps, task.max_steps_to_plan_for) == (27_000, None)
    short = {"max_num_frames_per_episode": 12}
    for max_steps, expected in [(None, 3), (5, 5)]:
        task = rl.RLTask(
            "ALE/Pong-v5", env_kwargs=short, max_steps=max_steps, use_action_mask=False
        )
        env = task.make_env()
        env.reset()
        assert task.max_steps == expected == next(t for t in range(1, 9) if env.step(0)[3])
