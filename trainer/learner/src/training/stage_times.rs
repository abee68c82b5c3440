//! The time that learners spend in each stage of a training step, and the bottleneck that follows from it.

use rljob_config::outcome::LearnerTime;

/// The seconds that learners' first ranks spent in each stage. Inference runs concurrently with the other four stages.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct StageTimes {
    /// Waiting for a batch.
    pub waiting: f64,
    /// The all-reduce of `sync_step`.
    pub sync_step: f64,
    /// Computing updates.
    pub training: f64,
    /// The collective operations of updates.
    pub all_reduce: f64,
    pub inference: f64,
}

impl StageTimes {
    pub fn to_array(self) -> [f64; 5] {
        [self.waiting, self.sync_step, self.training, self.all_reduce, self.inference]
    }

    pub fn from_array([waiting, sync_step, training, all_reduce, inference]: [f64; 5]) -> Self {
        Self { waiting, sync_step, training, all_reduce, inference }
    }

    pub fn plus(self, other: Self) -> Self {
        Self::from_array(std::array::from_fn(|stage| self.to_array()[stage] + other.to_array()[stage]))
    }

    pub fn minus(self, other: Self) -> Self {
        Self::from_array(std::array::from_fn(|stage| self.to_array()[stage] - other.to_array()[stage]))
    }

    /// Returns each stage's fraction of the total time, or `None` if no time has passed.
    pub fn fractions(self, learners: usize) -> Option<LearnerTime> {
        let total = self.waiting + self.sync_step + self.training + self.all_reduce;
        // While one learner waits for data, the others wait for it in `sync_step`. That time also counts as waiting.
        let indirect_waiting = self.sync_step.min(self.waiting * (learners - 1) as f64);
        let seconds = LearnerTime {
            waiting: self.waiting + indirect_waiting,
            training: self.training,
            all_reduce: self.all_reduce + self.sync_step - indirect_waiting,
            inference: self.inference,
        };
        (total > 0.).then(|| seconds.map(|seconds| (seconds / total).clamp(0., 1.)))
    }
}

/// Returns the name of the stage that limits the job's rate.
pub fn bottleneck(fractions: LearnerTime, synchronous: bool) -> &'static str {
    let LearnerTime { waiting, training, all_reduce, inference } = fractions;
    // In a synchronous job, acting and training take turns, so some waiting is expected. In any other job, training
    // should not have to wait at all.
    let waiting_threshold = if synchronous { training.max(all_reduce) } else { 0.15 };
    let acting = if synchronous { waiting } else { 1. };
    if waiting > waiting_threshold {
        if inference > 0.5 * acting { "inference" } else { "actors" }
    } else if all_reduce > training {
        "allReduce"
    } else {
        "training"
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_bottleneck_is_the_stage_that_the_others_wait_for() {
        for (times, synchronous, learners, expected) in [
            ([0., 0., 9., 1., 8.], false, 1, "training"),
            ([3., 0., 7., 0., 1.], false, 1, "actors"),
            ([3., 0., 7., 0., 1.], true, 1, "training"),
            ([3., 0., 7., 0., 9.], false, 1, "inference"),
            ([0., 3., 4., 3., 1.], false, 2, "allReduce"),
            ([4., 4., 1., 1., 1.], true, 2, "actors"),
        ] {
            let fractions = StageTimes::from_array(times).fractions(learners).unwrap();
            assert_eq!(bottleneck(fractions, synchronous), expected, "{times:?}");
        }
    }
}
