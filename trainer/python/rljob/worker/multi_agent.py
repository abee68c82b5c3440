"""Steps PettingZoo environments. Each possible agent is a member, whether or not the agent is present.

In a turn-based game only the selected agent acts. Its step stays pending until its next turn or the end of its episode,
and collects all the rewards that the agent receives until then.
"""

from collections.abc import Hashable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from pettingzoo.utils.conversions import turn_based_aec_to_parallel_wrapper

from . import user_warnings
from .config import UnusableError
from .env_set import EnvSet
from .faults import BadDataError
from .interface import Interface
from .layers import all_layers
from .padding import Padding
from .pettingzoo_returns import AgentReturnTracker, by_agent
from .results import ABSENT, CONTINUES, PENDING, reward_of
from .shared_buffer import SharedBuffer
from .spaces import agreed_bounds, serialize, shared


@dataclass
class OpenStep:
    """A step that an agent has begun and that has not been recorded yet."""

    info: Any
    reward: float = 0.0


@dataclass
class Game:
    """One environment and the state of its current episode."""

    env: Any
    first_member: int
    # The underlying `AECEnv`, or None if the game is not turn-based.
    aec: Any
    tracker: AgentReturnTracker | None
    present: list[Hashable] = field(default_factory=list)
    # The agents that have left. Their returns are reported when the game ends, since they may still get rewards.
    departed: list[Hashable] = field(default_factory=list)
    open_steps: dict[Hashable, OpenStep] = field(default_factory=dict)

    def acting_agents(self) -> list[Hashable]:
        """Returns the agents that act in the next step."""
        return [self.aec.agent_selection] if self.aec and self.present else self.present


class MultiAgentRunner:
    """The `Runner` for PettingZoo environments."""

    def __init__(self, env_set: EnvSet) -> None:
        self.env_set = env_set
        envs = env_set.envs
        self.agent_indices: dict[Hashable, int] = {agent: index for index, agent in enumerate(envs[0].possible_agents)}
        if any(list(env.possible_agents) != list(self.agent_indices) for env in envs):
            raise UnusableError("its copies differ in possible_agents; give them all the same")
        self.padding = Padding(
            {
                agent: shared([env.observation_space(agent) for env in envs], observed=True)
                for agent in self.agent_indices
            },
            {agent: shared([env.action_space(agent) for env in envs]) for agent in self.agent_indices},
        )
        self.games = []
        for index, env in enumerate(envs):
            layers = list(all_layers(env))
            converters = (layer for layer in layers if isinstance(layer, turn_based_aec_to_parallel_wrapper))
            aec = next((converter.aec_env for converter in converters), None)
            tracker = next((layer for layer in layers if isinstance(layer, AgentReturnTracker)), None)
            self.games.append(Game(env, index * len(self.agent_indices), aec, tracker))

    def properties(self) -> dict[str, Any]:
        return {
            "agents": len(self.agent_indices),
            "agent_names": list(map(str, self.agent_indices)),
            "takes_turns": self.games[0].aec is not None,
            "observation_bounds": agreed_bounds(
                (map(game.env.observation_space, self.agent_indices) for game in self.games), self.env_set.config
            ),
        }

    def start(self, memory: int) -> SharedBuffer:
        for game, seed in zip(self.games, self.env_set.seeds, strict=True):
            observations, infos = self.reset(game, seed)
            if game is self.games[0]:
                self.buffer = self.new_buffer(memory, self.padded_view(game.acting_agents()[0], observations, infos))
            self.write_first_observations(game, game.present, observations, infos)
        return self.buffer

    def new_buffer(self, memory: int, first: tuple[Any, Any]) -> SharedBuffer:
        config, padding = self.env_set.config, self.padding
        interface = Interface(padding.observation, padding.action, first, config)
        if self.games[0].aec:
            interface.extras["takesTurns"] = True
        if padding.pads_observations or padding.pads_actions:
            interface.extras["agents"] = [
                [str(agent), serialize(padding.observations[agent], observed=True), serialize(padding.actions[agent])]
                for agent in self.agent_indices
            ]
        return SharedBuffer(memory, len(self.games) * len(self.agent_indices), interface, config.info_keys)

    def reset(self, game: Game, seed: int | None) -> Any:
        result = by_agent(game.env.reset(seed=seed), 2, "reset")
        if not game.env.agents:
            raise BadDataError("no agents from reset")
        game.present, game.departed, game.open_steps = list(game.env.agents), [], {}
        return result

    def member(self, game: Game, agent: Hashable) -> int:
        if agent not in self.agent_indices:
            raise BadDataError(f"the agent {agent!r}, which is not among its possible_agents")
        return game.first_member + self.agent_indices[agent]

    def padded_view(self, agent: Hashable, observations: Any, infos: Any) -> tuple[Any, Any]:
        """Returns the agent's observation and `info`, padded to the spaces that all agents share."""
        if agent not in observations:
            raise BadDataError(f"no observation for {agent}")
        return self.padding.observation_of(agent, observations[agent]), self.padding.info_of(agent, infos.get(agent))

    def write_first_observations(self, game: Game, agents: list[Hashable], observations: Any, infos: Any) -> None:
        """Writes the first observation of each of `agents` that acts next."""
        acting_agents = game.acting_agents()
        for agent in agents:
            if not game.aec or agent in acting_agents:
                self.buffer.begin(self.member(game, agent), *self.padded_view(agent, observations, infos))

    def step(self, first: int, end: int) -> None:
        for game in self.games[first:end]:
            self.step_one(game)

    def step_one(self, game: Game) -> None:
        buffer = self.buffer
        rows = buffer.decoder.each(buffer.actions[game.first_member : game.first_member + len(self.agent_indices)])
        actions = {
            agent: self.padding.action_of(agent, rows[self.agent_indices[agent]]) for agent in game.acting_agents()
        }
        observations, rewards, terminations, truncations, infos = by_agent(game.env.step(dict(actions)), 5, "step")
        for agent in actions:
            info = infos.get(agent)
            game.open_steps[agent] = OpenStep(dict(info or {}) if game.aec else info)

        remaining = [agent for agent in game.env.agents if not (terminations.get(agent) or truncations.get(agent))]
        # An agent that rejoins the game begins a new episode.
        for agent in remaining:
            if agent in game.departed:
                game.departed.remove(agent)
                self.finish(game, agent, ends_game=False)
        self.add_rewards(game, rewards, remaining)
        game.departed += [agent for agent in game.present if agent not in remaining]
        game.present = remaining

        idle = [agent for agent in remaining if agent not in game.open_steps]
        for agent in self.agent_indices:
            self.record(game, agent, observations, terminations.get(agent), truncations.get(agent), infos)
        if remaining:
            self.write_first_observations(game, idle, observations, infos)
        else:
            self.end(game)

    def add_rewards(self, game: Game, rewards: Mapping[Hashable, Any], remaining: list[Hashable]) -> None:
        """Adds each reward to its agent's open step, or else only to that agent's episode return."""
        if rewards and not any(agent in self.agent_indices for agent in rewards):
            raise BadDataError(f"rewards for {list(rewards)!r:.60}, none of which is among its possible_agents")
        for agent, reward in rewards.items():
            if agent in game.open_steps:
                game.open_steps[agent].reward += reward_of(reward)
            elif reward and (agent in game.present or agent in remaining or agent in game.departed):
                self.buffer.episodes.totals[self.member(game, agent)] += reward_of(reward)
                if agent in game.departed:
                    user_warnings.warn(
                        "rewards",
                        f"{agent} is paid after it has left. That counts in its return, but training cannot use it; "
                        "keep an agent in the episode until it is paid",
                    )

    def record(
        self, game: Game, agent: Hashable, observations: Any, terminated: Any, truncated: Any, infos: Any
    ) -> None:
        """Writes the outcome of the agent's open step, or marks the agent as absent or pending."""
        buffer = self.buffer
        member = game.first_member + self.agent_indices[agent]
        if agent not in game.open_steps:
            return buffer.record_no_step(member, ABSENT)
        stays = agent in game.present
        if stays and game.aec and agent != game.aec.agent_selection:
            return buffer.record_no_step(member, PENDING)
        step = game.open_steps.pop(agent)
        # An agent that leaves with neither flag set counts as terminated.
        terminated = terminated or not (truncated or stays)
        observation, info = (None, None) if terminated else self.padded_view(agent, observations, infos)
        ending = buffer.record_outcome(member, observation, step.reward, terminated, truncated or False, info)
        if terminated and buffer.interface.keeps_terminal:
            # An agent that has left may have no last observation.
            with suppress(BadDataError, UnusableError, LookupError):
                buffer.keep_terminal(member, self.padded_view(agent, observations, infos)[0])
        if buffer.info_stats.keys:
            # Count the `info` of the agent's move, plus any keys that appear only at the end of its episode.
            final = infos.get(agent) if game.aec and not stays else None
            buffer.info_stats.add(member, {**final, **step.info} if final else step.info, ending != CONTINUES)

    def finish(self, game: Game, agent: Hashable, ends_game: bool) -> None:
        total = game.tracker.running.pop(agent, None) if game.tracker else None
        self.buffer.episodes.finish(self.member(game, agent), total, ends_game=ends_game)

    def end(self, game: Game) -> None:
        """Reports every agent's episode and resets the game."""
        for agent in [*game.departed, *game.present]:
            self.finish(game, agent, ends_game=True)
        observations, infos = self.reset(game, None)
        self.write_first_observations(game, game.present, observations, infos)

    def truncate(self) -> None:
        for game in self.games:
            for agent, step in game.open_steps.items():
                self.buffer.episodes.totals[self.member(game, agent)] += step.reward
            self.end(game)
