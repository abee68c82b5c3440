//! Choosing, recording and loading a run's best checkpoint.

use rljob_config::folder::BEST_FILE;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{CheckpointManager, LoadedCheckpoint, checkpoint_folder, records::encode};
use crate::{
    error::Error,
    format::{self, Checkpoint, STATE},
    names::CheckpointName,
    state::full_window_return,
};

/// The limit is high because `state.json` holds the bounds of every element of a space, if they differ.
const MAX_STATE_BYTES: u64 = 1 << 30;

/// The contents of `best.json`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Best {
    /// The checkpoint's name in `checkpoints/`.
    pub checkpoint: String,
    pub mean_return: f64,
    /// The settings of the evaluation that measured `mean_return`. It is null if `mean_return` is the mean over a full
    /// window of training episodes.
    pub evaluation: Value,
    /// The best checkpoints under the job's earlier evaluation settings. Their returns cannot be compared with this
    /// one's, so they are never pruned.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub by_earlier_measures: Vec<String>,
}

impl Best {
    /// Returns whether a state after `updates` updates, with `mean_return` by the same measure, should replace this
    /// checkpoint as the best. A tie goes to the new state unless it is the same update, so that a resumed run does not
    /// write its first state again.
    fn is_replaced_by(&self, mean_return: f64, updates: u64) -> bool {
        let is_same = CheckpointName::parse(&self.checkpoint).is_some_and(|name| name.updates == updates);
        mean_return > self.mean_return || (mean_return == self.mean_return && !is_same)
    }
}

impl CheckpointManager {
    /// Loads the best intact checkpoint. If none has a score, it loads the [`newest`](Self::newest).
    pub async fn best(&self) -> Result<Option<LoadedCheckpoint>, Error> {
        let scored = self.recorded_best().await?.into_iter().chain(self.ranked_by_return().await?);
        let mut names = Vec::new();
        for name in scored.filter_map(|best| CheckpointName::parse(&best.checkpoint)).chain(self.names().await?) {
            if !names.contains(&name) {
                names.push(name);
            }
        }
        self.first_intact(names).await
    }

    /// Returns the record in `best.json`, or else a record for the checkpoint with the highest training return.
    pub async fn best_so_far(&self) -> Result<Option<Best>, Error> {
        match self.recorded_best().await? {
            None => Ok(self.ranked_by_return().await?.into_iter().next()),
            recorded => Ok(recorded),
        }
    }

    /// Writes a checkpoint even if there are newer ones, records it as the best, and returns its location. Returns
    /// `None` if the run has a better one by the same `evaluation`.
    pub async fn write_best(
        &self,
        checkpoint: &Checkpoint,
        learner: u32,
        mean_return: f64,
        evaluation: &Value,
    ) -> Result<Option<String>, Error> {
        let updates = checkpoint.state.counters.updates;
        let is_better = |best: &Best| best.evaluation == *evaluation && !best.is_replaced_by(mean_return, updates);
        let mut by_earlier_measures = Vec::new();
        if let Some(previous) = self.best_so_far().await? {
            if is_better(&previous) {
                return Ok(None);
            }
            by_earlier_measures = previous.by_earlier_measures;
            if previous.evaluation != *evaluation {
                by_earlier_measures.push(previous.checkpoint);
            }
        }
        let name =
            self.write_unless(checkpoint, learner, |existing, new| existing.position() == new.position()).await?;
        // During a long upload, another learner may have become the leader and recorded its own best.
        if self.recorded_best().await?.is_some_and(|best| is_better(&best)) {
            return Ok(None);
        }
        let best =
            Best { checkpoint: name.to_string(), mean_return, evaluation: evaluation.clone(), by_earlier_measures };
        self.store.write(BEST_FILE, encode(&best)).await?;
        Ok(Some(self.store.locate(&checkpoint_folder(name))))
    }

    /// Returns the record in `best.json`, unless the file is missing or damaged or its checkpoint is gone.
    async fn recorded_best(&self) -> Result<Option<Best>, Error> {
        let recorded = match self.read_record::<Best>(BEST_FILE).await {
            Err(Error::Damaged(_)) => None,
            read => read?,
        };
        let names = self.names().await?;
        Ok(recorded.filter(|best| CheckpointName::parse(&best.checkpoint).is_some_and(|name| names.contains(&name))))
    }

    /// Ranks the checkpoints that have the present settings and a full window of returns, best first. Among equal
    /// returns, the newest is first.
    async fn ranked_by_return(&self) -> Result<Vec<Best>, Error> {
        let last_old_epoch = self.kept_by_changes().await?.into_iter().map(|name| name.epoch).max();
        let mut scored = Vec::new();
        for name in self.names().await?.into_iter().filter(|name| Some(name.epoch) > last_old_epoch) {
            let state = match self.store.read(&format!("{}/{STATE}", checkpoint_folder(name)), MAX_STATE_BYTES).await {
                Err(Error::Damaged(_)) => None,
                read => read?.and_then(|bytes| format::decode_state(&bytes).ok()),
            };
            if let Some(mean_return) = state.and_then(|state| full_window_return(state.counters.returns.iter())) {
                scored.push(Best {
                    checkpoint: name.to_string(),
                    mean_return,
                    evaluation: Value::Null,
                    by_earlier_measures: Vec::new(),
                });
            }
        }
        scored.sort_by(|one, other| other.mean_return.total_cmp(&one.mean_return));
        Ok(scored)
    }
}
