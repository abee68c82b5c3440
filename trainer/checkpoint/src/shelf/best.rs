//! Which of a run's checkpoints is the best.

use rljob_config::folder::BEST_FILE;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{CheckpointManager, Found, folder, records::encode};
use crate::{
    Checkpoint, Error,
    format::{self, STATE},
    full_window_return,
    names::Name,
};

/// It holds each element's bounds, if they differ.
const MAX_STATE_BYTES: u64 = 1 << 30;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Best {
    /// Its name in `checkpoints/`.
    pub checkpoint: String,
    pub mean_return: f64,
    /// The settings of the evaluation that gave that return. It is null for the mean of a full window of training.
    pub evaluation: Value,
    /// The best checkpoints by the measures that the job had before. Their returns cannot be compared, so they are kept.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub by_earlier_measures: Vec<String>,
}

impl Best {
    /// Whether a state after so many updates, with this return by the same measure, should take its place. Of equals
    /// the later one does, but a resumed run must not write its first state again.
    pub fn yields_to(&self, mean_return: f64, updates: u64) -> bool {
        let is_same = Name::parse(&self.checkpoint).is_some_and(|name| name.updates == updates);
        mean_return > self.mean_return || (mean_return == self.mean_return && !is_same)
    }
}

impl CheckpointManager {
    /// As [`newest`](Self::newest), but the best comes first. With no score to go by, it is the newest.
    pub async fn best(&self) -> Result<Option<Found>, Error> {
        let recorded = self.recorded_best().await?.into_iter().chain(self.by_return().await?);
        let mut names = Vec::new();
        for name in recorded.filter_map(|best| Name::parse(&best.checkpoint)).chain(self.names().await?) {
            if !names.contains(&name) {
                names.push(name);
            }
        }
        self.first_whole(names).await
    }

    pub async fn best_so_far(&self) -> Result<Option<Best>, Error> {
        match self.recorded_best().await? {
            None => Ok(self.by_return().await?.into_iter().next()),
            recorded => Ok(recorded),
        }
    }

    /// Writes a checkpoint even if there are newer ones, and records it as the best. Gives its location.
    pub async fn write_best(
        &self,
        checkpoint: &Checkpoint,
        learner: u32,
        mean_return: f64,
        evaluation: &Value,
    ) -> Result<String, Error> {
        let earlier = self.best_so_far().await?.map(|mut last| {
            last.by_earlier_measures.extend((last.evaluation != *evaluation).then_some(last.checkpoint));
            last.by_earlier_measures
        });
        let name = self.write_unless(checkpoint, learner, |other, own| other.moment() == own.moment()).await?;
        let best = Best {
            checkpoint: name.to_string(),
            mean_return,
            evaluation: evaluation.clone(),
            by_earlier_measures: earlier.unwrap_or_default(),
        };
        self.store.write(BEST_FILE, encode(&best)).await?;
        Ok(self.store.locate(&folder(name)))
    }

    async fn recorded_best(&self) -> Result<Option<Best>, Error> {
        let recorded = match self.read_record::<Best>(BEST_FILE).await {
            Err(Error::Damaged(_)) => None,
            read => read?,
        };
        let names = self.names().await?;
        Ok(recorded.filter(|best| Name::parse(&best.checkpoint).is_some_and(|name| names.contains(&name))))
    }

    /// Best first, those of the present settings that have a full window of returns. Of equals, the newest is first.
    async fn by_return(&self) -> Result<Vec<Best>, Error> {
        let last_of_old_settings = self.kept_by_changes().await?.into_iter().map(|name| name.lineage).max();
        let mut scored = Vec::new();
        for name in self.names().await?.into_iter().filter(|name| Some(name.lineage) > last_of_old_settings) {
            let state = match self.store.read(&format!("{}/{STATE}", folder(name)), MAX_STATE_BYTES).await {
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
