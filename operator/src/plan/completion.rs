//! The success policy: a job is complete when its learners have succeeded.

use rljob_config::outcome::Outcome;
use rljob_crds::status::Phase;

use super::{
    conditions,
    context::{Context, after},
    membership, workers,
};
use crate::{cause::Cause, names::Role, render::PodBuilder};

/// How long the other learners have to exit once one has succeeded.
const STRAGGLER_TIMEOUT_SECONDS: i64 = 30;

/// Returns whether training is over. One learner's success is enough, since no learner exits before all have agreed to
/// stop and the last checkpoint is written.
pub fn check(context: &mut Context, builder: &PodBuilder) -> bool {
    let successes = membership::newest_learners(context).into_iter().filter(|learner| learner.succeeded());
    let exits: Vec<_> = successes.filter_map(|learner| learner.exit()).collect();
    let Some(first) = exits.first() else { return !builder.has_storage() && complete_from_actors(context) };
    if exits.len() >= membership::size(context) as usize {
        context.decision.status.weight_checksums =
            exits.iter().flat_map(|exit| &exit.outcome.weight_checksums).cloned().collect();
    } else if context.requeue_if_before(after(first.at, STRAGGLER_TIMEOUT_SECONDS)) {
        return true;
    }
    conditions::finish(context, Phase::Complete, first.cause());
    true
}

/// Completes the job if its actors report that the learners succeeded, and returns whether it did. Successful learner
/// pods may be lost with their node before the operator sees them. New learners would find the success in the last
/// checkpoint, but a job without storage has only its actors' outcomes.
fn complete_from_actors(context: &mut Context) -> bool {
    let actor_saw_success = context
        .current(Role::Actor)
        .any(|actor| actor.exit().is_some_and(|exit| exit.outcome.reason == Outcome::JOB_FINISHED));
    let is_over = actor_saw_success && !workers::has_live_learner(context);
    if is_over {
        conditions::finish(
            context,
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
    use crate::testing::{Fixture, exited, progress, solved};

    #[test]
    fn the_learners_outcomes_become_the_final_status() {
        let mut fixture = Fixture::training();
        fixture.set("learner-1-0", solved(&["c", "d"]));
        assert_eq!(fixture.plan().condition("Running"), ("True", "Finishing"));
        fixture.set("learner-0-0", solved(&["a", "b"]));
        let decision = fixture.plan();
        assert_eq!(decision.condition("Complete"), ("True", "MeanReturnReached"));
        assert_eq!(decision.condition("Running").0, "False");
        let status = decision.status;
        assert_eq!((status.phase, status.progress, status.parameters), (Phase::Complete, Some(progress(99)), Some(42)));
        assert_eq!(status.weight_checksums, ["a", "b", "c", "d"]);
    }

    #[test]
    fn a_learner_that_is_lost_at_the_very_end_is_not_replaced() {
        let mut fixture = Fixture::training();
        fixture.set("learner-0-0", solved(&["a"]));
        fixture.remove("learner-1-0");
        let waiting = fixture.plan();
        fixture.now = waiting.requeue_at.unwrap();
        assert!(waiting.create.is_empty() && fixture.plan().status.phase == Phase::Complete);
    }

    #[test]
    fn a_success_whose_pods_went_unseen_is_not_trained_for_again() {
        for (storage, phase) in
            [(json!({"ephemeral": true}), Phase::Complete), (json!({"uri": "s3://runs"}), Phase::Running)]
        {
            let mut fixture = Fixture::new(json!({"storage": storage, "backoffLimit": 0})).trained();
            fixture.set("actor-0-0", exited(&Outcome::success(Outcome::JOB_FINISHED, "")));
            assert_eq!(fixture.plan().status.phase, Phase::Running);
            ["learner-0-0", "learner-1-0"].into_iter().for_each(|pod| fixture.remove(pod));
            fixture.wait(100);
            let decision = fixture.plan();
            assert_eq!((decision.status.phase, decision.status.actors.failures), (phase, 0));
            assert_eq!(decision.create.is_empty(), phase == Phase::Complete);
        }
    }

    #[test]
    fn actors_can_neither_complete_nor_fail_a_job_whose_learners_are_succeeding() {
        let mut fixture = Fixture::training();
        fixture.set("actor-0-0", solved(&[]));
        assert_eq!(fixture.plan().status.phase, Phase::Running);
        fixture.set("actor-1-0", exited(&Outcome::failure("BadEnvironment", "", false)));
        fixture.set("learner-0-0", solved(&["a"]));
        fixture.wait(STRAGGLER_TIMEOUT_SECONDS - 1);
        let decision = fixture.plan();
        assert!(decision.status.phase == Phase::Running && decision.create.is_empty());
        fixture.set("learner-1-0", solved(&["a"]));
        assert_eq!(fixture.plan().status.phase, Phase::Complete);
    }
}
