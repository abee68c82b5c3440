"""Steps PettingZoo's parallel environments. Each possible agent has a member's place, present or not."""

import copy
from collections.abc import Hashable, Mapping
from typing import Any

from pettingzoo import AECEnv
from pettingzoo.utils.conversions import aec_to_parallel
from pettingzoo.utils.wrappers.base_parallel import BaseParallelWrapper

from . import film
from .board import Board, unpack
from .faults import BadDataError
from .padding import Padding
from .recipe import Recipe, UnusableError, load, load_module
from .spaces import shared
from .tallies import as_number


def make(recipe: Recipe, seeds: list[int]) -> "Parallels":
    if recipe.pixels:
        raise UnusableError("environment.pixels does not apply to PettingZoo, where each agent has its own view")
    create = load(recipe.factory) if recipe.factory else getattr(load_module(recipe.id or ""), "parallel_env", None)
    if create is None:
        raise UnusableError("the module has no parallel_env; name one whose agents act at once, or a factory")
    if recipe.video:
        create = film.rendering(create)
    envs, totals = [], []
    for _ in seeds:
        env = parallel(create(**copy.deepcopy(recipe.kwargs)))
        if recipe.wrappers:
            totals.append(env := Totals(env))
        for wrapper in recipe.wrappers:
            env = load(wrapper["name"])(env, **copy.deepcopy(wrapper["kwargs"]))
        envs.append(Filmed(env, recipe.video) if recipe.video else env)
    return Parallels(envs, totals, seeds, recipe.info_keys)


def parallel(env: Any) -> Any:
    if isinstance(env, AECEnv):
        if not env.metadata.get("is_parallelizable"):
            raise UnusableError("its agents take turns; wrap it in PettingZoo's turn_based_aec_to_parallel")
        env = aec_to_parallel(env)
    if not getattr(env, "possible_agents", None):
        raise UnusableError(f"a {type(env).__name__} has no possible_agents; use a ParallelEnv that lists them all")
    return env


def by_agent(result: Any, count: int, method: str) -> Any:
    for part in unpack(result, count, method):
        if not isinstance(part, Mapping):
            raise BadDataError(f"a {type(part).__name__} from {method}, where each value is a dictionary by agent")
    return result


class Totals(BaseParallelWrapper[Any, Any, Any]):
    """Sums each agent's rewards beneath the user's wrappers."""

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self.running: dict[Hashable, float] = {}

    def reset(self, *args: Any, **kwargs: Any) -> Any:
        self.running.clear()
        return self.env.reset(*args, **kwargs)

    def step(self, actions: Any) -> Any:
        result = by_agent(self.env.step(actions), 5, "step")
        for agent in actions:
            if (reward := as_number(result[1].get(agent))) is not None:
                self.running[agent] = self.running.get(agent, 0.0) + reward
        return result


class Filmed(BaseParallelWrapper[Any, Any, Any]):
    def __init__(self, env: Any, path: str) -> None:
        super().__init__(env)
        self.film = film.Film(path, env.render, env.metadata)

    def reset(self, *args: Any, **kwargs: Any) -> Any:
        result = self.env.reset(*args, **kwargs)
        self.film.begin()
        return result

    def step(self, actions: Any) -> Any:
        result = self.env.step(actions)
        self.film.shoot()
        return result


class Parallels:
    """`totals` has one for each environment, or none at all."""

    frames, alone = 1, False

    def __init__(self, envs: list[Any], totals: list[Totals], seeds: list[int], info_keys: list[str]) -> None:
        self.envs, self.totals, self.seeds, self.info_keys = envs, totals, seeds, info_keys
        self.places: dict[Hashable, int] = {agent: place for place, agent in enumerate(envs[0].possible_agents)}
        self.agents = len(self.places)
        if any(list(env.possible_agents) != list(self.places) for env in envs):
            raise UnusableError("its copies differ in possible_agents; give them all the same")
        self.padding = Padding(
            {agent: shared([env.observation_space(agent) for env in envs], observed=True) for agent in self.places},
            {agent: shared([env.action_space(agent) for env in envs]) for agent in self.places},
        )
        self.present: list[list[Hashable]] = [[] for _ in envs]

    def start(self, memory: int) -> Board:
        for index, (env, seed) in enumerate(zip(self.envs, self.seeds, strict=True)):
            observations, infos = self.reset(env, seed)
            if index == 0:
                self.board = Board(
                    memory,
                    len(self.envs) * self.agents,
                    observation=self.padding.observation,
                    action=self.padding.action,
                    info_keys=self.info_keys,
                    first_info=self.padding.info_of(env.agents[0], infos.get(env.agents[0])),
                )
            self.admit(index, list(env.agents), observations, infos)
        return self.board

    def reset(self, env: Any, seed: int | None) -> Any:
        result = by_agent(env.reset(seed=seed), 2, "reset")
        if not env.agents:
            raise BadDataError("no agents from reset")
        return result

    def admit(self, index: int, agents: list[Hashable], observations: Any, infos: Any) -> None:
        for agent in agents:
            if agent not in self.places:
                raise BadDataError(f"the agent {agent!r}, which is not among its possible_agents")
            info = self.padding.info_of(agent, infos.get(agent))
            self.board.observe(index * self.agents + self.places[agent], self.seen(agent, observations), info)
        self.present[index] += agents

    def seen(self, agent: Hashable, observations: Any) -> Any:
        if agent not in observations:
            raise BadDataError(f"no observation for {agent}")
        return self.padding.observation_of(agent, observations[agent])

    def step(self, first: int, end: int) -> None:
        for index in range(first, end):
            self.step_one(index)

    def step_one(self, index: int) -> None:
        env, board, acting, first_member = self.envs[index], self.board, self.present[index], index * self.agents
        rows = board.decoder.each(board.actions[first_member : first_member + self.agents])
        actions = {agent: self.padding.action_of(agent, rows[self.places[agent]]) for agent in acting}
        observations, rewards, terminations, truncations, infos = by_agent(env.step(dict(actions)), 5, "step")
        if rewards and not any(agent in self.places for agent in rewards):
            raise BadDataError(f"rewards for {list(rewards)!r:.60}, none of which is among its possible_agents")
        remaining = [agent for agent in env.agents if not (terminations.get(agent) or truncations.get(agent))]
        for agent, place in self.places.items():
            if agent not in actions:
                board.record_absence(first_member + place)
                continue
            truncated = truncations.get(agent, False)
            # One that leaves without a word has reached its end too.
            terminated = terminations.get(agent, False) or not (truncated or agent in remaining)
            observation = None if terminated else self.seen(agent, observations)
            info = self.padding.info_of(agent, infos.get(agent))
            over = board.record(first_member + place, observation, rewards.get(agent, 0.0), terminated, truncated, info)
            if over and self.totals and agent in self.totals[index].running:
                board.report_return(first_member + place, self.totals[index].running.pop(agent))

        self.present[index] = [agent for agent in remaining if agent in actions]
        if remaining:
            self.admit(index, [agent for agent in remaining if agent not in actions], observations, infos)
        else:
            observations, infos = self.reset(env, None)
            self.admit(index, list(env.agents), observations, infos)

    def close(self) -> None:
        for env in self.envs:
            env.close()
