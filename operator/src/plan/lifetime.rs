//! Enforces `activeDeadlineSeconds` and `ttlSecondsAfterFinished`.

use rljob_config::outcome::Outcome;
use rljob_crds::RLJobSpec;

use super::{Failure, Pass, after};
use crate::cause::Cause;

pub fn check_deadline(pass: &mut Pass, spec: &RLJobSpec) -> Result<(), Failure> {
    match spec.active_deadline_seconds.zip(pass.decision.status.start_time.clone()) {
        Some((seconds, start)) if !pass.awaits(after(start.0, seconds.into())) => {
            let Outcome { reason, message, .. } = Outcome::deadline_exceeded(seconds);
            Err(Cause::new(&reason, message).into())
        }
        _ => Ok(()),
    }
}

pub fn expire(pass: &mut Pass) {
    let ttl = pass.job.spec.as_ref().ok().and_then(|spec| spec.ttl_seconds_after_finished);
    if let Some((seconds, end)) = ttl.zip(pass.decision.status.completion_time.clone()) {
        pass.decision.delete_job = !pass.awaits(after(end.0, seconds.into()));
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::testing::Scene;

    #[test]
    fn a_job_that_never_starts_fails_at_its_deadline_and_goes_after_its_ttl() {
        let mut scene = Scene::new(json!({"activeDeadlineSeconds": 90, "ttlSecondsAfterFinished": 30}));
        let start = scene.now;
        scene.now = scene.plan().revisit.unwrap();
        let failed = scene.plan();
        assert!(failed.condition("Failed") == ("True", "DeadlineExceeded") && !failed.delete_job);
        scene.now = failed.revisit.unwrap();
        assert!(scene.plan().delete_job && scene.now.duration_since(start).as_secs() == 120);
    }
}
