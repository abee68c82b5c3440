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
/// rests at the start of its next. An episode that goes beyond `most_steps` is an error.
pub fn play(
    env: &mut dyn Env,
    policy: &mut dyn Policy,
    mut quotas: Vec<u32>,
    key: Key,
    most_steps: u64,
) -> Result<Vec<f64>, ActorError> {
    let (agents, state_size) = (env.agents(), policy.state_size());
    let layout = ActionLayout::new(&env.spaces().action);
    let (mut state, mut returns) = (vec![0.; env.count() * state_size], Vec::new());
    let (mut ages, mut round) = (vec![0; quotas.len()], 0);
    while quotas.iter().any(|&episodes| episodes > 0) {
        if ages.contains(&most_steps) {
            return Err(EnvError::Failed(format!("an episode has not ended after {most_steps} steps")).into());
        }
        round += 1;
        for envs in unfinished(&quotas) {
            let members = envs.start * agents..envs.end * agents;
            let state = &mut state[members.start * state_size..members.end * state_size];
            let (mut observations, mut decisions, mut step) =
                (Vec::new(), Decisions::default(), Transitions::default());
            env.observe(members.clone(), &mut observations);
            let keys: Vec<_> = members.clone().map(|member| key.child(member as u64).child(round)).collect();
            policy.act(&observations, &keys, state, &mut decisions).map_err(ActorError::Model)?;
            layout.fit(&mut decisions.actions);
            env.step(members, &decisions.actions, &mut step)?;
            forget_ended(state, &step.endings);

            let mut totals = step.returns.into_iter();
            for (index, endings) in envs.zip(step.endings.chunks(agents)) {
                let (before, ended) = (returns.len(), endings.iter().filter(|ending| ending.ends()).count());
                returns.extend(totals.by_ref().take(ended).filter(|total| !total.is_nan()));
                let is_over = returns.len() > before && !endings.contains(&Ending::Continues);
                quotas[index] -= u32::from(is_over);
                ages[index] = if is_over { 0 } else { ages[index] + 1 };
            }
        }
    }
    env.take_metrics();
    Ok(returns)
}

/// The runs of environments that still have episodes to play.
fn unfinished(left: &[u32]) -> Vec<Range<usize>> {
    let runs = left.chunk_by(|one, other| (*one == 0) == (*other == 0));
    let placed = runs.scan(0, |end, run| {
        *end += run.len();
        Some(*end - run.len()..*end)
    });
    placed.filter(|run| left[run.start] > 0).collect()
}
