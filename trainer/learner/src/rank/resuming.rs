//! Whether a job may go on from a checkpoint, and what it takes over.

use rljob_agent::{Agent, AgentError};
use rljob_checkpoint::{Checkpoint, Counters, Found};
use rljob_config::{Settings, folder::Change, settings::Difference, worker::Limits};
use rljob_core::space::Spaces;
use serde_json::{Value, json};

use crate::LearnerError;

const ELSEWHERE: &str =
    "give this job a folder of its own: another name or storage.folder, and locally another --output";

pub struct Resumed {
    pub counters: Counters,
    /// If so, the last of the counters' changes says how they differ.
    pub has_new_settings: bool,
}

/// Loads the job's own checkpoint.
pub fn resume(
    agent: &mut Agent,
    found: &Found,
    settings: &Settings,
    spaces: &Spaces,
    limits: &Limits,
) -> Result<Resumed, LearnerError> {
    let Found { checkpoint: Checkpoint { state, learnt }, location, .. } = found;
    let refuse = |kind: &str, cause: &str, advice: &str| {
        LearnerError::Foreign(format!("{location} is a checkpoint of {kind}, and is left as it is: {cause}. {advice}"))
    };
    let other_model =
        |cause: &str| refuse("another model", cause, &format!("Undo that change to resume, or {ELSEWHERE}"));

    let (mut differences, mut counters) = (settings.differences(&state.settings), state.counters.clone());
    if let Some((old, new)) = state.spaces.observation_bounds.as_ref().zip(spaces.observation_bounds.as_ref())
        && old != new
    {
        differences.push(Difference::between("the range of observations".into(), json!(old), json!(new)));
    }
    let listed = Difference::list(&differences);
    if differences.iter().any(Difference::changes_the_model) {
        return Err(other_model(&listed));
    }
    if let Some(cause) = space_difference(&state.spaces, spaces) {
        return Err(other_model(&if listed.is_empty() { cause } else { format!("{listed}; {cause}") }));
    }
    if !differences.is_empty() {
        if !settings.storage.allow_changes {
            let advice =
                format!("Undo that to resume, set storage.allowChanges to go on with the new settings, or {ELSEWHERE}");
            return Err(refuse("other settings", &listed, &advice));
        }
        if let Some(field) = limits.reached(counters.env_steps, counters.seconds, None) {
            let advice =
                format!("It has reached stop.{field}, so the new settings would never train; raise that limit");
            return Err(refuse("other settings", &listed, &advice));
        }
        let change = Change { env_steps: counters.env_steps, description: listed, kept: Vec::new() };
        tracing::warn!("going on with other settings: {change}");
        change.add_to(&mut counters.changes);
        (counters.returns, counters.latest_episodes, counters.evaluation) = Default::default();
    }
    if settings.environment.info_keys() != state.settings.environment.info_keys() {
        counters.latest_episodes.iter_mut().for_each(|episode| episode.info.clear());
    }
    // A checkpoint of the first release has the limit only as the end of its schedules.
    let mut schedules = settings.schedules().into_iter().zip(state.settings.schedules());
    let saved_end = schedules.find_map(|(now, saved)| saved.points.last().filter(|_| now.ends_at_limit));
    counters.step_limit = saved_end.map(|&(end, _)| counters.step_limit.unwrap_or(end));

    let loaded = match differences.iter().any(Difference::changes_the_optimizer) {
        true => agent.load_weights(&learnt.weights),
        false => agent.restore(learnt),
    };
    match loaded {
        Ok(()) => Ok(Resumed { counters, has_new_settings: !differences.is_empty() }),
        Err(AgentError::Model(cause)) => Err(other_model(&cause)),
        Err(other) => Err(other.into()),
    }
}

/// Loads the weights of another job, for `model.initFrom`. Its task may differ in all but the shapes of its spaces.
pub fn take_weights(
    agent: &mut Agent,
    found: &Found,
    settings: &Settings,
    spaces: &Spaces,
) -> Result<(), LearnerError> {
    let Found { checkpoint: Checkpoint { state, learnt }, location, .. } = found;
    let refuse = |cause: &str| {
        LearnerError::Foreign(format!("model.initFrom: {location} is a checkpoint of another model: {cause}"))
    };
    let mut differences = settings.differences(&state.settings);
    differences.retain(Difference::changes_the_model);
    if !differences.is_empty() {
        return Err(refuse(&Difference::list(&differences)));
    }
    if let Some(cause) = shape_difference(&state.spaces, spaces) {
        return Err(refuse(&cause));
    }
    agent.load_weights(&learnt.weights).map_err(|error| match error {
        AgentError::Model(cause) => refuse(&cause),
        other => other.into(),
    })
}

/// As text, spaces have their kinds and shapes but not their bounds.
fn shape_difference(saved: &Spaces, now: &Spaces) -> Option<String> {
    (saved.to_string() != now.to_string()).then(|| format!("it has {saved}, and this job has {now}"))
}

fn space_difference(saved: &Spaces, now: &Spaces) -> Option<String> {
    let pairs = [("action", &saved.action, &now.action), ("observation", &saved.observation, &now.observation)];
    let Some((name, saved_space, space)) = pairs.into_iter().find(|(_, saved, now)| saved != now) else {
        let read = |spaces: &Spaces| serde_json::from_str::<Value>(spaces.interface.as_ref()?).ok();
        let (saved, now) = (read(saved)?, read(now)?);
        let name = ["action", "observation", "agents"].into_iter().find(|name| saved[name] != now[name])?;
        return Some(
            Difference::between(format!("the {name} space"), saved[name].clone(), now[name].clone()).to_string(),
        );
    };
    let whole = Difference::between(format!("the {name} space"), json!(saved_space), json!(space));
    Some(shape_difference(saved, now).unwrap_or(whole.to_string()))
}
