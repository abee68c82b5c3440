//! When a job has stalled, and what to restart.

use crate::reading::{Hold, Reading, Silence, Stage};

#[derive(Clone, Debug, PartialEq)]
pub struct Stall {
    /// The stage, or `NotAnswering`.
    pub reason: String,
    pub message: String,
    pub learners: Vec<u32>,
    actors: Vec<u32>,
    /// Whether the learners wait for actors and can name none, since none is connected.
    every_actor: bool,
}

impl Stall {
    pub fn blames_actor(&self, index: u32) -> bool {
        self.every_actor || self.actors.contains(&index)
    }
}

/// A learner answers polls whatever its ranks are doing, so silence is judged much sooner than slowness.
fn frozen_deadline(progress_deadline: f64) -> f64 {
    (progress_deadline / 10.).max(progress_deadline.min(10.))
}

/// The job has made no update for `quiet` seconds.
pub fn judge(reading: &Reading, quiet: f64, deadline: f64) -> Option<Stall> {
    let limit = |silence: &Silence| if silence.has_served { frozen_deadline(deadline) } else { deadline };
    let frozen = reading.silent.iter().filter(|it| it.frozen_seconds >= Some(limit(it)) && quiet >= limit(it));
    if let Some(first) = frozen.clone().next() {
        return Some(Stall {
            reason: "NotAnswering".into(),
            message: format!("no answer for {} s from {}", limit(first), first.message),
            learners: frozen.map(|silence| silence.learner).collect(),
            actors: Vec::new(),
            every_actor: false,
        });
    }
    // Without an answer from anyone, the job may be training unseen.
    let Hold { stage, what, learners, actors } = reading.hold.as_ref().filter(|_| quiet >= deadline)?;
    Some(Stall {
        reason: stage.name(),
        message: format!("no update for {deadline} s (progressDeadlineSeconds): waiting for {what}"),
        // One at a time, so that the others keep the state even if the wrong one is blamed.
        learners: learners.iter().copied().take(1).collect(),
        actors: actors.clone(),
        every_actor: *stage == Stage::Actors && actors.is_empty(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn held(stage: Stage, learners: &[u32], actors: &[u32]) -> Reading {
        let hold = Hold { stage, what: "it".into(), learners: learners.into(), actors: actors.into() };
        Reading { hold: Some(hold), ..Reading::default() }
    }

    #[test]
    fn only_what_is_waited_for_is_restarted_and_only_after_the_deadline() {
        assert_eq!(judge(&held(Stage::Training, &[2, 3], &[]), 599., 600.), None);
        let blamed = |reading: Reading| {
            let stall = judge(&reading, 600., 600.).unwrap();
            (stall.learners.clone(), [0, 1].map(|actor| stall.blames_actor(actor)))
        };
        assert_eq!(blamed(held(Stage::Training, &[2, 3], &[])), (vec![2], [false, false]));
        assert_eq!(blamed(held(Stage::Actors, &[], &[1])), (vec![], [false, true]));
        assert_eq!(blamed(held(Stage::Actors, &[], &[])), (vec![], [true, true]));
        assert_eq!(blamed(held(Stage::Storage, &[], &[])), (vec![], [false, false]));
    }

    #[test]
    fn a_frozen_learner_is_restarted_early_and_one_out_of_reach_never() {
        let silent = |frozen_seconds| Reading {
            silent: vec![Silence { learner: 1, message: "learner 1".into(), frozen_seconds, has_served: true }],
            ..Reading::default()
        };
        assert_eq!(judge(&silent(Some(59.)), 100., 600.), None);
        assert_eq!(judge(&silent(Some(60.)), 100., 600.).unwrap().learners, [1]);
        assert_eq!(judge(&silent(None), 1e6, 600.), None);
    }
}
