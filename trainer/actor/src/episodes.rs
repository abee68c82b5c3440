//! Plays whole episodes with a policy, for evaluation.

use std::ops::Range;

use rljob_core::{
    actions::ActionLayout,
    context::StepContext,
    env::{Env, Transitions},
    episodes::Episode,
    policy::{Policy, PolicyInput},
    recorder::reset_ended_state,
    seed::Key,
};

use crate::error::ActorError;

#[derive(Debug, Default)]
pub struct PlayedEpisodes {
    pub episodes: Vec<Episode>,
    /// How many of the episodes were truncated at the step limit.
    pub unfinished: u64,
}

/// The progress of members whose episodes end together: an environment's agents, or one member of a `VectorEnv`.
#[derive(Clone, Copy)]
struct Team {
    episodes_left: u32,
    /// The steps taken in the current episode.
    episode_steps: u64,
}

impl Team {
    fn end_episode(&mut self) {
        self.episodes_left = self.episodes_left.saturating_sub(1);
        self.episode_steps = 0;
    }
}

/// Plays `quotas[i]` episodes in environment `i`, after which that environment is not stepped. A fixed quota for each
/// environment avoids a bias towards short episodes.
///
/// An episode that reaches `max_steps` is truncated. `should_continue` is called before every step, and ends play early
/// by returning false.
pub fn play(
    env: &mut dyn Env,
    policy: &mut dyn Policy,
    quotas: &[u32],
    max_steps: u64,
    key: Key,
    should_continue: impl Fn(&PlayedEpisodes) -> bool,
) -> Result<PlayedEpisodes, ActorError> {
    let agents = env.agents();
    let state_size = policy.schema().state_size;
    let layout = ActionLayout::new(&env.spaces().action).in_units(policy.action_units());
    let team_size = if env.members_are_independent() { 1 } else { agents };
    let teams_per_env = agents / team_size;
    // Every team of an environment has that environment's whole quota.
    let new_teams = |&quota| vec![Team { episodes_left: quota, episode_steps: 0 }; teams_per_env];
    let mut teams: Vec<_> = quotas.iter().flat_map(new_teams).collect();
    let mut state = vec![0.; env.count() * state_size];
    let mut context = StepContext::after_reset(0..env.count() as u64, layout.width());
    let mut latest_actions = vec![0.; env.count() * layout.width()];
    let mut played = PlayedEpisodes::default();
    let mut step_number = 0;
    while teams.iter().any(|team| team.episodes_left > 0) && should_continue(&played) {
        let is_active = |team: &Team| team.episodes_left > 0 && team.episode_steps < max_steps;
        let active_envs: Vec<_> = teams.chunks(teams_per_env).map(|teams| teams.iter().any(is_active)).collect();
        if !active_envs.contains(&true) {
            // Every team that has episodes left is at the step limit.
            for episode in env.truncate()? {
                if teams[episode.row / team_size].episodes_left > 0 {
                    played.unfinished += 1;
                    played.episodes.push(episode);
                }
            }
            teams.iter_mut().for_each(Team::end_episode);
            state.fill(0.);
            context.reset();
        }
        step_number += 1;
        for envs in active_ranges(&active_envs) {
            let members = envs.start * agents..envs.end * agents;
            let state = &mut state[members.start * state_size..members.end * state_size];
            let mut observations = Vec::new();
            env.observe(members.clone(), &mut observations);
            let keys: Vec<_> = members.clone().map(|member| key.child(member as u64).child(step_number)).collect();
            let previous_state = state.to_vec();
            let input =
                PolicyInput { observations: &observations, context: &context.slice(members.clone()), keys: &keys };
            let mut actions = policy.act(input, state).map_err(ActorError::Model)?.actions;
            let latest = &mut latest_actions[members.start * layout.width()..members.end * layout.width()];
            // In a turn-based game, a member that is waiting for its turn keeps its recurrent state and its move.
            for row in (0..members.len()).filter(|row| env.is_pending(members.start + row)) {
                let values = row * state_size..(row + 1) * state_size;
                state[values.clone()].copy_from_slice(&previous_state[values]);
                let action = row * layout.width()..(row + 1) * layout.width();
                actions[action.clone()].copy_from_slice(&latest[action]);
            }
            latest.copy_from_slice(&actions);
            layout.scale_to_bounds(&mut actions);
            let mut transitions = Transitions::default();
            env.step(members.clone(), &actions, &mut transitions)?;
            context.advance(members.start, latest, &transitions);
            reset_ended_state(state, &transitions.endings);

            let stepped_teams = &mut teams[members.start / team_size..members.end / team_size];
            for (index, team) in stepped_teams.iter_mut().enumerate().filter(|(_, team)| team.episodes_left > 0) {
                let ended = transitions.episodes.iter().filter(|episode| episode.row / team_size == index);
                if ended.clone().any(|episode| !episode.game_continues) {
                    team.end_episode();
                } else {
                    team.episode_steps += 1;
                }
                played.episodes.extend(ended.cloned());
            }
        }
    }
    // The `info` statistics of these steps are discarded.
    env.take_metrics();
    Ok(played)
}

/// Returns the ranges of consecutive indices at which `active` is true.
fn active_ranges(active: &[bool]) -> Vec<Range<usize>> {
    let mut ranges = Vec::new();
    let mut start = 0;
    for run in active.chunk_by(|a, b| a == b) {
        if run[0] {
            ranges.push(start..start + run.len());
        }
        start += run.len();
    }
    ranges
}
