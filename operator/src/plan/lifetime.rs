//! Enforces `activeDeadlineSeconds` and `ttlSecondsAfterFinished`.

use rljob_config::outcome::Outcome;
use rljob_crds::RLJobSpec;

use super::{
    context::{Context, after},
    failure::Failure,
};
use crate::cause::Cause;

pub fn check_deadline(context: &mut Context, spec: &RLJobSpec) -> Result<(), Failure> {
    match spec.active_deadline_seconds.zip(context.decision.status.start_time.clone()) {
        Some((seconds, start)) if !context.requeue_if_before(after(start.0, seconds.into())) => {
            let Outcome { reason, message, .. } = Outcome::deadline_exceeded(seconds);
            Err(Cause::new(&reason, message).into())
        }
        _ => Ok(()),
    }
}

pub fn expire(context: &mut Context) {
    let ttl = context.job.spec.as_ref().ok().and_then(|spec| spec.ttl_seconds_after_finished);
    if let Some((seconds, end)) = ttl.zip(context.decision.status.completion_time.clone()) {
        context.decision.delete_job = !context.requeue_if_before(after(end.0, seconds.into()));
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::testing::Fixture;

    #[test]
    fn a_job_that_never_starts_fails_at_its_deadline_and_goes_after_its_ttl() {
        let mut fixture = Fixture::new(json!({"activeDeadlineSeconds": 90, "ttlSecondsAfterFinished": 30}));
        let start = fixture.now;
        fixture.now = fixture.plan().requeue_at.unwrap();
        let failed = fixture.plan();
        assert!(failed.condition("Failed") == ("True", "DeadlineExceeded") && !failed.delete_job);
        fixture.now = failed.requeue_at.unwrap();
        assert!(fixture.plan().delete_job && fixture.now.duration_since(start).as_secs() == 120);
    }
}
