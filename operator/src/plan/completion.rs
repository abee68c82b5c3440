//! A job is complete when its learners have succeeded. Actors have no say.

use rljob_crds::status::Phase;

use super::{Pass, after};
use crate::names::Role;

/// How long the other learners have to exit once one has succeeded.
const STRAGGLING_SECONDS: i64 = 30;

/// Gives whether training is over. One learner's success settles that, since none leaves before all have agreed to
/// stop and the last checkpoint is written.
pub fn check(pass: &mut Pass) -> bool {
    let successes = pass.current(Role::Learner).filter(|learner| learner.succeeded());
    let exits: Vec<_> = successes.filter_map(|learner| learner.exit()).collect();
    let Some(first) = exits.first() else { return false };
    if exits.len() == pass.decision.status.learners.desired as usize {
        pass.decision.status.weight_checksums =
            exits.iter().flat_map(|exit| &exit.outcome.weight_checksums).cloned().collect();
    } else if pass.awaits(after(first.at, STRAGGLING_SECONDS)) {
        return true;
    }
    pass.finish(Phase::Complete, first.cause());
    true
}

#[cfg(test)]
mod tests {
    use rljob_crds::outcome::Outcome;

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
