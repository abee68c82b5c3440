"""Steps plain Gymnasium environments, one after another."""

from . import atari
from .board import Board, unpack
from .layers import Env
from .score import Score
from .spaces import shared


class Singles:
    agents, alone = 1, False

    def __init__(self, made: list[tuple[Env, Score | None]], seeds: list[int], info_keys: list[str]) -> None:
        self.envs = [env for env, _ in made]
        self.scores = [score for _, score in made]
        self.seeds, self.info_keys, self.frames = seeds, info_keys, atari.frames_per_step(self.envs[0])
        self.observation = shared([env.observation_space for env in self.envs], observed=True)
        self.action = shared([env.action_space for env in self.envs])

    def start(self, memory: int) -> Board:
        for member, (env, seed) in enumerate(zip(self.envs, self.seeds, strict=True)):
            observation, info = unpack(env.reset(seed=seed), 2, "reset")
            if member == 0:
                self.board = Board(
                    memory,
                    len(self.envs),
                    observation=self.observation,
                    action=self.action,
                    info_keys=self.info_keys,
                    first_info=info,
                )
            self.board.observe(member, observation, info)
            if score := self.scores[member]:
                score.take_return(0.0)
        return self.board

    def step(self, first: int, end: int) -> None:
        board = self.board
        for member, action in enumerate(board.decoder.each(board.actions[first:end]), first):
            env = self.envs[member]
            if board.record(member, *unpack(env.step(action), 5, "step")):
                board.observe(member, *unpack(env.reset(), 2, "reset"))
                if score := self.scores[member]:
                    board.report_return(member, score.take_return(board.outcomes[3 * member + 2]))

    def close(self) -> None:
        for env in self.envs:
            env.close()
