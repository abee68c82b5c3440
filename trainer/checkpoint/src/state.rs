//! `state.json`: all of a checkpoint that is not an array.

use std::collections::BTreeMap;

use rljob_core::space::Spaces;
use rljob_crds::{Settings, outcome::Score, settings::Optimizer};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct State {
    pub counters: Counters,
    pub spaces: Spaces,
    pub identity: Identity,
    /// Those of the job that wrote it. Resuming does not read them.
    pub settings: Value,
}

/// Schedules follow from the steps, and a learner's random numbers from the seed and the updates.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Counters {
    /// 0 for a job without storage.
    pub lineage: u32,
    pub updates: u64,
    pub env_steps: u64,
    pub seconds: f64,
    /// The sum of the policy lags of all steps.
    pub total_lag: u64,
    pub episodes: u64,
    pub skipped_updates: u64,
    /// Of the latest episodes, oldest first.
    pub returns: Vec<f64>,
    pub environment_restarts: u64,
    pub evaluation: Option<Score>,
}

/// It both stops a job and ranks its checkpoints. `None` until an episode has ended.
pub fn mean_return<'a>(returns: impl ExactSizeIterator<Item = &'a f64>) -> Option<f64> {
    let count = returns.len() as f64;
    Some(returns.sum::<f64>() / count).filter(|mean| mean.is_finite())
}

/// The settings that give arrays their meaning, by their paths in a manifest.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Identity {
    /// What weights must share in order to be used at all.
    model: BTreeMap<String, Value>,
    /// What a job must also share in order to resume.
    job: BTreeMap<String, Value>,
}

impl Identity {
    pub fn new(settings: &Settings) -> Self {
        let Settings { model, training, .. } = settings;
        let optimizer = if matches!(training.optimizer, Optimizer::Adam { .. }) { "adam" } else { "rmsProp" };
        let model = [
            ("model.encoder", json!(model.encoder)),
            ("model.hidden", json!(model.hidden)),
            ("model.activation", json!(model.activation)),
            ("model.memory", json!(model.memory)),
            ("model.memorySize", json!(model.memory_size)),
            ("model.valueNetwork", json!(if model.separate_value { "separate" } else { "shared" })),
            ("training.normalizeObservations", json!(training.normalize_observations)),
            ("training.normalizeReturns", json!(training.normalize_returns)),
        ];
        let job = [
            ("environment.id", json!(settings.environment.id)),
            ("algorithm", json!(settings.algorithm.name())),
            ("training.optimizer", json!(optimizer)),
        ];
        let keyed = |(path, value): (&str, Value)| (path.to_owned(), value);
        Self { model: model.map(keyed).into(), job: job.map(keyed).into() }
    }
}

impl State {
    /// Says how a job differs, if it cannot use these weights or, when `resuming`, go on from this state.
    pub fn check(&self, settings: &Settings, spaces: &Spaces, resuming: bool) -> Result<(), String> {
        let (ours, theirs) = (&self.identity, Identity::new(settings));
        let show = |value: &Value| if value.is_null() { "left out".into() } else { value.to_string() };
        let job = Some((&ours.job, &theirs.job)).filter(|_| resuming);
        for (ours, theirs) in job.into_iter().chain([(&ours.model, &theirs.model)]) {
            for (path, saved) in ours {
                if let Some(given) = theirs.get(path).filter(|given| *given != saved) {
                    return Err(format!("{path} was {} there, and is {} here", show(saved), show(given)));
                }
            }
        }
        // As text, spaces have their kinds and shapes but not their bounds.
        if self.spaces.to_string() != spaces.to_string() {
            return Err(format!("it has {}, and this job has {spaces}", self.spaces));
        }
        Ok(())
    }
}
