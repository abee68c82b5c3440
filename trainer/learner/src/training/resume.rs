//! Checks that a checkpoint is compatible with the job, and loads it into an agent.

use rljob_agent::{Agent, AgentError};
use rljob_checkpoint::{Checkpoint, LoadedCheckpoint, SavedCounters};
use rljob_config::{Settings, folder::Change, settings::Difference, worker::Limits};
use rljob_core::space::Spaces;
use rljob_replay::Limiter;
use serde_json::{Value, json};

use crate::error::LearnerError;

const USE_ANOTHER_FOLDER: &str =
    "give this job a folder of its own: another name or storage.folder, and locally another --output";

pub struct Resumed {
    pub counters: SavedCounters,
    /// Whether the job's settings differ from the checkpoint's. If so, the last of `counters.changes` says how.
    pub has_new_settings: bool,
}

/// Loads a checkpoint from the job's folder.
pub fn resume(
    agent: &mut Agent,
    found: &LoadedCheckpoint,
    settings: &Settings,
    spaces: &Spaces,
    limits: &Limits,
) -> Result<Resumed, LearnerError> {
    let LoadedCheckpoint { checkpoint: Checkpoint { state: saved, state_dict }, location, .. } = found;
    let mismatch = |kind: &str, cause: &str, advice: &str| {
        let message = format!("{location} is a checkpoint of {kind}, and is left as it is: {cause}. {advice}");
        LearnerError::CheckpointMismatch(message)
    };
    let model_mismatch =
        |cause: &str| mismatch("another model", cause, &format!("Undo that change to resume, or {USE_ANOTHER_FOLDER}"));

    let mut differences = settings.differences(&saved.settings);
    if let Some((old, new)) = saved.spaces.observation_bounds.as_ref().zip(spaces.observation_bounds.as_ref())
        && old != new
    {
        differences.push(Difference::between("the range of observations".into(), json!(old), json!(new)));
    }
    let description = Difference::list(&differences);
    if differences.iter().any(Difference::changes_the_model) {
        return Err(model_mismatch(&description));
    }
    if let Some(cause) = space_difference(&saved.spaces, spaces) {
        return Err(model_mismatch(&if description.is_empty() { cause } else { format!("{description}; {cause}") }));
    }

    let mut counters = saved.counters.clone();
    if !differences.is_empty() {
        if !settings.storage.allow_changes {
            let advice = format!(
                "Undo that to resume, set storage.allowChanges to go on with the new settings, or {USE_ANOTHER_FOLDER}"
            );
            return Err(mismatch("other settings", &description, &advice));
        }
        if let Some(field) = limits.reached(counters.env_steps, counters.seconds, None) {
            let advice =
                format!("It has reached stop.{field}, so the new settings would never train; raise that limit");
            return Err(mismatch("other settings", &description, &advice));
        }
        let change = Change { env_steps: counters.env_steps, description, kept: Vec::new() };
        tracing::warn!("going on with other settings: {change}");
        change.add_to(&mut counters.changes);
        // Results under the old settings do not count toward those under the new ones.
        counters.returns.clear();
        counters.latest_episodes.clear();
        counters.evaluation = None;
        counters.replay.iter_mut().for_each(|replay| replay.limiter = Limiter::default());
    }
    if settings.environment.info_keys() != saved.settings.environment.info_keys() {
        for episode in &mut counters.latest_episodes {
            episode.info.clear();
        }
    }
    // A checkpoint from the first release stores the step limit only as the last point of its schedules.
    let mut schedules = settings.schedules().into_iter().zip(saved.settings.schedules());
    let saved_end = schedules.find_map(|(current, saved)| saved.points.last().filter(|_| current.ends_at_limit));
    counters.step_limit = saved_end.map(|&(end, _)| counters.step_limit.unwrap_or(end));

    let loaded = if differences.iter().any(Difference::changes_the_optimizer) {
        agent.load_weights(&state_dict.weights)
    } else {
        agent.load_state_dict(state_dict)
    };
    match loaded {
        Ok(()) => Ok(Resumed { counters, has_new_settings: !differences.is_empty() }),
        Err(AgentError::Model(cause)) => Err(model_mismatch(&cause)),
        Err(other) => Err(other.into()),
    }
}

/// Loads another job's weights, for `model.initFrom`. That job may have had a different task, but its model and the
/// shapes of its spaces must be the same.
pub fn load_initial_weights(
    agent: &mut Agent,
    found: &LoadedCheckpoint,
    settings: &Settings,
    spaces: &Spaces,
) -> Result<(), LearnerError> {
    let LoadedCheckpoint { checkpoint: Checkpoint { state: saved, state_dict }, location, .. } = found;
    let mismatch = |cause: &str| {
        let message = format!("model.initFrom: {location} is a checkpoint of another model: {cause}");
        LearnerError::CheckpointMismatch(message)
    };
    let mut differences = settings.differences(&saved.settings);
    differences.retain(Difference::changes_the_model);
    if !differences.is_empty() {
        return Err(mismatch(&Difference::list(&differences)));
    }
    if let Some(cause) = shape_difference(&saved.spaces, spaces) {
        return Err(mismatch(&cause));
    }
    agent.load_weights(&state_dict.weights).map_err(|error| match error {
        AgentError::Model(cause) => mismatch(&cause),
        other => other.into(),
    })
}

/// Describes a difference in kinds or shapes. It compares the spaces as text, which leaves out their bounds.
fn shape_difference(saved: &Spaces, current: &Spaces) -> Option<String> {
    (saved.to_string() != current.to_string()).then(|| format!("it has {saved}, and this job has {current}"))
}

/// Describes any difference between the spaces, including one in their bounds.
fn space_difference(saved: &Spaces, current: &Spaces) -> Option<String> {
    let (name, saved_space, current_space) = if saved.action != current.action {
        ("action", &saved.action, &current.action)
    } else if saved.observation != current.observation {
        ("observation", &saved.observation, &current.observation)
    } else {
        return interface_difference(saved, current);
    };
    let difference = Difference::between(format!("the {name} space"), json!(saved_space), json!(current_space));
    Some(shape_difference(saved, current).unwrap_or(difference.to_string()))
}

/// Describes a difference in the original spaces of a Python environment, which map to the model's spaces.
fn interface_difference(saved: &Spaces, current: &Spaces) -> Option<String> {
    let parse = |spaces: &Spaces| serde_json::from_str::<Value>(spaces.interface.as_ref()?).ok();
    let (saved, current) = (parse(saved)?, parse(current)?);
    let name = ["action", "observation", "agents"].into_iter().find(|name| saved[name] != current[name])?;
    Some(Difference::between(format!("the {name} space"), saved[name].clone(), current[name].clone()).to_string())
}
