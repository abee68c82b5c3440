//! Plays whole episodes.

use std::ops::Range;

use rljob_core::{
    actions::ActionLayout,
    env::{Ending, Env, EnvError, Transitions},
    policy::{Decisions, Policy},
    recorder::forget_ended,
    seed::Key,
};

use crate::ActorError;

/// Gives the returns. Each environment plays its own quota of episodes, so that short ones are not favoured. It then
/// rests. An episode that goes beyond `most_steps` is an error.
pub fn play(
    env: &mut dyn Env,
    policy: &mut dyn Policy,
    quotas: &[u32],
    key: Key,
    most_steps: u64,
) -> Result<Vec<f64>, ActorError> {
    let (agents, state_size) = (env.agents(), policy.state_size());
    let layout = ActionLayout::new(&env.spaces().action);
    // A team is the members that share their episodes. Members that play alone each have their environment's quota.
    let team_size = if env.members_play_alone() { 1 } else { agents };
    let teams = quotas.iter().flat_map(|&left| vec![Team { left, age: 0 }; agents / team_size]);
    let (mut teams, mut round): (Vec<_>, _) = (teams.collect(), 0);
    let (mut state, mut returns) = (vec![0.; env.count() * state_size], Vec::new());
    while teams.iter().any(|team| team.left > 0) {
        if teams.iter().any(|team| team.age == most_steps) {
            return Err(EnvError::Failed(format!("an episode has not ended after {most_steps} steps")).into());
        }
        round += 1;
        let busy = teams.chunks(agents / team_size).map(|teams| teams.iter().any(|team| team.left > 0));
        for envs in runs(&busy.collect::<Vec<_>>()) {
            let members = envs.start * agents..envs.end * agents;
            let state = &mut state[members.start * state_size..members.end * state_size];
            let (mut observations, mut decisions, mut step) =
                (Vec::new(), Decisions::default(), Transitions::default());
            env.observe(members.clone(), &mut observations);
            let keys: Vec<_> = members.clone().map(|member| key.child(member as u64).child(round)).collect();
            policy.act(&observations, &keys, state, &mut decisions).map_err(ActorError::Model)?;
            layout.fit(&mut decisions.actions);
            env.step(members.clone(), &decisions.actions, &mut step)?;
            forget_ended(state, &step.endings);

            let mut totals = step.returns.into_iter();
            for (team, endings) in teams[members.start / team_size..].iter_mut().zip(step.endings.chunks(team_size)) {
                let ended = totals.by_ref().take(endings.iter().filter(|ending| ending.ends()).count());
                let ended: Vec<_> = ended.filter(|total| !total.is_nan()).collect();
                if team.left > 0 {
                    let is_over = !ended.is_empty() && !endings.contains(&Ending::Continues);
                    *team = Team { left: team.left - u32::from(is_over), age: if is_over { 0 } else { team.age + 1 } };
                    returns.extend(ended);
                }
            }
        }
    }
    env.take_metrics();
    Ok(returns)
}

#[derive(Clone, Copy)]
struct Team {
    /// The episodes that it has yet to finish.
    left: u32,
    /// The steps of the one under way.
    age: u64,
}

/// The runs of environments that are busy.
fn runs(busy: &[bool]) -> Vec<Range<usize>> {
    let placed = busy.chunk_by(|one, other| one == other).scan(0, |end, run| {
        *end += run.len();
        Some(*end - run.len()..*end)
    });
    placed.filter(|run| busy[run.start]).collect()
}
