"""Atari environments that are built in the ways that users build them."""

import gymnasium as gym


def stock_pong():
    game = gym.make("ale_py:ALE/Pong-v5", frameskip=1)
    return gym.wrappers.FrameStackObservation(gym.wrappers.AtariPreprocessing(game), 4)


class EndsAtALostLife(gym.Wrapper):
    playing = False

    def step(self, action):
        lives = self.unwrapped.ale.lives()
        self.last, reward, terminated, truncated, info = self.env.step(action)
        self.playing = not (terminated or truncated)
        return self.last, reward, terminated or info["lives"] < lives, truncated, info

    def reset(self, **options):
        return (self.last, {}) if self.playing else self.env.reset(**options)


def skipping(name, skip, **options):
    game = gym.make(f"ale_py:{name}", **options)
    return gym.wrappers.MaxAndSkipObservation(game, skip) if skip > 1 else game


def vector(**options):
    return gym.make_vec("ale_py:ALE/SpaceInvaders-v5", num_envs=1, **options)


def pool(**options):
    import envpool

    return envpool.make_gymnasium("SpaceInvaders-v5", num_envs=1, **options)


def wrapped_parts():
    def part():
        game = gym.wrappers.AtariPreprocessing(
            gym.make("ale_py:SpaceInvadersNoFrameskip-v4"), terminal_on_life_loss=True
        )
        return gym.wrappers.ClipReward(gym.wrappers.FrameStackObservation(game, 4), -1, 1)

    return gym.vector.SyncVectorEnv([part])
