//! The success policy: a job is complete when its learners have succeeded.

use rljob_config::outcome::Outcome;
use rljob_crds::status::Phase;

use super::{Pass, after};
use crate::{cause::Cause, names::Role, render::Blueprint};

/// How long the other learners have to exit once one has succeeded.
const STRAGGLING_SECONDS: i64 = 30;

/// Returns whether training is over. One learner's success is enough, since no learner exits before all have agreed to
/// stop and the last checkpoint is written.
pub fn check(pass: &mut Pass, blueprint: &Blueprint) -> bool {
    let successes = pass.current(Role::Learner).filter(|learner| learner.succeeded());
    let exits: Vec<_> = successes.filter_map(|learner| learner.exit()).collect();
    let Some(first) = exits.first() else { return !blueprint.has_storage() && is_witnessed(pass) };
    if exits.len() == pass.decision.status.learners.desired as usize {
        pass.decision.status.weight_checksums =
            exits.iter().flat_map(|exit| &exit.outcome.weight_checksums).cloned().collect();
    } else if pass.awaits(after(first.at, STRAGGLING_SECONDS)) {
        return true;
    }
    pass.finish(Phase::Complete, first.cause());
    true
}

/// Completes the job if its actors report that the learners succeeded, and returns whether it did. Successful learner
/// pods may be lost with their node before the operator sees them. New learners would find the success in the last
/// checkpoint, but a job without storage has only its actors' outcomes.
fn is_witnessed(pass: &mut Pass) -> bool {
    let has_heard = pass
        .current(Role::Actor)
        .any(|actor| actor.exit().is_some_and(|it| it.outcome.reason == Outcome::JOB_FINISHED));
    let is_over = has_heard && !pass.has_live_learner();
    if is_over {
        pass.finish(
            Phase::Complete,
            Cause::new(Outcome::JOB_FINISHED, "the learners told the actors of their success, and their pods are gone"),
        );
    }
    is_over
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::{Scene, exited, progress, solved};

    #[test]
    fn the_learners_last_words_become_the_final_status() {
        let mut scene = Scene::training();
        scene.set("learner-1-0", solved(&["c", "d"]));
        assert_eq!(scene.plan().condition("Running"), ("True", "Finishing"));
        scene.set("learner-0-0", solved(&["a", "b"]));
        let decision = scene.plan();
        assert_eq!(decision.condition("Complete"), ("True", "MeanReturnReached"));
        assert_eq!(decision.condition("Running").0, "False");
        let status = decision.status;
        assert_eq!((status.phase, status.progress, status.parameters), (Phase::Complete, Some(progress(99)), Some(42)));
        assert_eq!(status.weight_checksums, ["a", "b", "c", "d"]);
    }

    #[test]
    fn a_learner_that_is_lost_at_the_very_end_is_not_replaced() {
        let mut scene = Scene::training();
        scene.set("learner-0-0", solved(&["a"]));
        scene.remove("learner-1-0");
        let waiting = scene.plan();
        scene.now = waiting.revisit.unwrap();
        assert!(waiting.create.is_empty() && scene.plan().status.phase == Phase::Complete);
    }

    #[test]
    fn a_success_whose_pods_went_unseen_is_not_trained_for_again() {
        for (storage, phase) in
            [(json!({"ephemeral": true}), Phase::Complete), (json!({"uri": "s3://runs"}), Phase::Running)]
        {
            let mut scene = Scene::new(json!({"storage": storage, "backoffLimit": 0})).trained();
            scene.set("actor-0-0", exited(&Outcome::success(Outcome::JOB_FINISHED, "")));
            assert_eq!(scene.plan().status.phase, Phase::Running);
            ["learner-0-0", "learner-1-0"].into_iter().for_each(|pod| scene.remove(pod));
            scene.wait(100);
            let decision = scene.plan();
            assert_eq!((decision.status.phase, decision.status.actors.failures), (phase, 0));
            assert_eq!(decision.create.is_empty(), phase == Phase::Complete);
        }
    }

    #[test]
    fn actors_can_neither_complete_nor_fail_a_job_whose_learners_are_succeeding() {
        let mut scene = Scene::training();
        scene.set("actor-0-0", solved(&[]));
        assert_eq!(scene.plan().status.phase, Phase::Running);
        scene.set("actor-1-0", exited(&Outcome::failure("BadEnvironment", "", false)));
        scene.set("learner-0-0", solved(&["a"]));
        scene.wait(STRAGGLING_SECONDS - 1);
        let decision = scene.plan();
        assert!(decision.status.phase == Phase::Running && decision.create.is_empty());
        scene.set("learner-1-0", solved(&["a"]));
        assert_eq!(scene.plan().status.phase, Phase::Complete);
    }
}
