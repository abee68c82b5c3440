//! The stall policy: when a job has stalled, and which workers to restart.

use rljob_config::wait::{Stage, WaitReason};

use crate::poll_result::{PollResult, Unresponsive};

#[derive(Clone, Debug, PartialEq)]
pub struct Stall {
    /// The name of the stage that is waited for, or `NotAnswering`.
    pub reason: String,
    pub message: String,
    pub learners: Vec<u32>,
    actors: Vec<u32>,
    /// Whether the learners are waiting for actors but name none, because no actor is connected.
    blames_all_actors: bool,
}

impl Stall {
    pub fn blames_actor(&self, index: u32) -> bool {
        self.blames_all_actors || self.actors.contains(&index)
    }
}

/// Returns how long a learner may leave polls unanswered. A learner answers polls whatever its ranks are doing, so this
/// is much shorter than the progress deadline.
fn frozen_deadline(progress_deadline: f64) -> f64 {
    (progress_deadline / 10.).max(progress_deadline.min(10.))
}

fn answer_deadline(learner: &Unresponsive, progress_deadline: f64) -> f64 {
    if learner.has_served { frozen_deadline(progress_deadline) } else { progress_deadline }
}

fn describe_silence(learner: &Unresponsive, progress_deadline: f64) -> String {
    format!("no answer for {} s from {}", answer_deadline(learner, progress_deadline), learner.message)
}

/// Returns why a learner's attempt should be replaced although the others train on without it.
pub fn detect_learner(result: &PollResult, (index, attempt): (u32, u32), deadline: f64) -> Option<String> {
    let learner = result
        .silent
        .iter()
        .find(|learner| (learner.learner, learner.attempt) == (index, attempt) && !learner.is_member)?;
    (learner.frozen_seconds >= Some(answer_deadline(learner, deadline))).then(|| describe_silence(learner, deadline))
}

/// Returns the stall, if any, of a job that has made no update for `since_update` seconds.
pub fn detect(result: &PollResult, since_update: f64, deadline: f64) -> Option<Stall> {
    let limit = |learner| answer_deadline(learner, deadline);
    let frozen = (result.silent.iter()).filter(|learner| {
        learner.is_member && learner.frozen_seconds >= Some(limit(learner)) && since_update >= limit(learner)
    });
    if let Some(first) = frozen.clone().next() {
        return Some(Stall {
            reason: "NotAnswering".into(),
            message: describe_silence(first, deadline),
            learners: frozen.map(|learner| learner.learner).collect(),
            actors: Vec::new(),
            blames_all_actors: false,
        });
    }
    // If no learner reports a wait, the job may be training unobserved.
    let WaitReason { stage, what, learners, actors } =
        result.wait_reason.as_ref().filter(|_| since_update >= deadline)?;
    Some(Stall {
        reason: stage.name(),
        message: format!("no update for {deadline} s (progressDeadlineSeconds): waiting for {what}"),
        // Restart one learner at a time, so that the others keep the training state even if the wrong one is blamed.
        learners: learners.iter().copied().take(1).collect(),
        actors: actors.clone(),
        blames_all_actors: *stage == Stage::Actors && actors.is_empty(),
    })
}

/// Returns why an actor should be replaced although updates continue. The actor has run for `running` seconds, and its
/// environments may take `start_timeout` seconds to start. A job that has made no update for a long time is left to
/// [`detect`].
pub fn detect_actor(
    result: &PollResult,
    index: u32,
    running: f64,
    since_update: f64,
    deadline: f64,
    start_timeout: f64,
) -> Option<String> {
    let (health, stage) = (result.actor_health.as_ref()?, result.wait_reason.as_ref()?.stage);
    // An actor that is waiting for actions is not to blame for its silence.
    if since_update >= frozen_deadline(deadline) || stage == Stage::Inference {
        return None;
    }
    // A duration longer than the actor has run belongs to an earlier attempt.
    let is_this_attempt = |seconds: &&f64| **seconds < running;
    let (frozen, starting) = (frozen_deadline(deadline), deadline.max(2. * start_timeout));
    match (health.silent.get(&index).filter(is_this_attempt), health.disconnected.get(&index).filter(is_this_attempt)) {
        (Some(&seconds), _) if seconds >= deadline => {
            Some(format!("actor {index} has sent nothing for {deadline} s (progressDeadlineSeconds)"))
        }
        (_, Some(&seconds)) if seconds >= frozen => Some(format!("actor {index} has been disconnected for {frozen} s")),
        (_, None) if !health.connected.contains(&index) && running.min(health.tracked_seconds) >= starting => {
            Some(format!("actor {index} has not connected in {starting} s"))
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::poll_result::ActorHealth;

    #[test]
    fn an_actor_that_stops_contributing_is_named_while_updates_go_on() {
        let health = ActorHealth {
            connected: [0, 1, 2].into(),
            silent: [(1, 599.), (2, 600.)].into(),
            disconnected: [(3, 59.), (4, 60.)].into(),
            tracked_seconds: 700.,
        };
        let named = |stage, running, since_update| {
            let result = PollResult { actor_health: Some(health.clone()), ..waiting_for(stage, &[], &[]) };
            (0..6)
                .filter(|&index| detect_actor(&result, index, running, since_update, 600., 300.).is_some())
                .collect::<Vec<_>>()
        };
        assert_eq!(named(Stage::AllReduce, 700., 1.), [2, 4, 5]);
        assert_eq!(named(Stage::AllReduce, 100., 1.), [4]);
        assert!(named(Stage::AllReduce, 30., 1.).is_empty() && named(Stage::AllReduce, 700., 60.).is_empty());
        assert!(named(Stage::Inference, 700., 1.).is_empty());
    }

    fn waiting_for(stage: Stage, learners: &[u32], actors: &[u32]) -> PollResult {
        let wait_reason = WaitReason { stage, what: "it".into(), learners: learners.into(), actors: actors.into() };
        PollResult { wait_reason: Some(wait_reason), ..PollResult::default() }
    }

    #[test]
    fn only_what_is_waited_for_is_restarted_and_only_after_the_deadline() {
        assert_eq!(detect(&waiting_for(Stage::Training, &[2, 3], &[]), 599., 600.), None);
        let blamed = |result: PollResult| {
            let stall = detect(&result, 600., 600.).unwrap();
            (stall.learners.clone(), [0, 1].map(|actor| stall.blames_actor(actor)))
        };
        assert_eq!(blamed(waiting_for(Stage::Training, &[2, 3], &[])), (vec![2], [false, false]));
        assert_eq!(blamed(waiting_for(Stage::Actors, &[], &[1])), (vec![], [false, true]));
        assert_eq!(blamed(waiting_for(Stage::Actors, &[], &[])), (vec![], [true, true]));
        assert_eq!(blamed(waiting_for(Stage::Storage, &[], &[])), (vec![], [false, false]));
    }

    #[test]
    fn a_frozen_learner_is_restarted_early_and_one_out_of_reach_never() {
        let silent = |frozen_seconds| PollResult {
            silent: vec![Unresponsive {
                learner: 1,
                attempt: 0,
                message: "learner 1".into(),
                frozen_seconds,
                has_served: true,
                is_member: true,
            }],
            ..PollResult::default()
        };
        assert_eq!(detect(&silent(Some(59.)), 100., 600.), None);
        assert_eq!(detect(&silent(Some(60.)), 100., 600.).unwrap().learners, [1]);
        assert_eq!(detect(&silent(None), 1e6, 600.), None);
        let mut left_out = silent(Some(60.));
        assert_eq!(detect_learner(&left_out, (1, 0), 600.), None);
        left_out.silent[0].is_member = false;
        assert!(detect_learner(&left_out, (1, 0), 600.).is_some() && detect(&left_out, 100., 600.).is_none());
    }
}
