//! Moves a job into and out of the phase `Queued`, in which none of its deadlines run.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use rljob_crds::status::{Phase, QUEUED};

use super::{
    conditions,
    context::{Context, after},
};
use crate::cause::Cause;

pub fn enter(context: &mut Context, cause: Cause) {
    context.decision.status.phase = Phase::Queued;
    if conditions::set(context, QUEUED, Some(true), &cause) {
        context.inform(Cause::new(QUEUED, cause.message));
    }
}

/// Records that the job has been admitted, if it was waiting or being evicted.
pub fn leave(context: &mut Context, message: String) {
    let Some(condition) = conditions::find(context, QUEUED).filter(|condition| condition.status != "False") else {
        return;
    };
    let waited = context.now.as_second() - condition.last_transition_time.0.as_second();
    let status = &mut context.decision.status;
    if status.phase == Phase::Queued {
        status.phase = Phase::Pending;
        status.start_time = status.start_time.as_ref().map(|start| Time(after(start.0, waited)));
        status.quiet_since = Some(Time(context.now));
    }
    let cause = Cause::new("Admitted", message);
    conditions::set(context, QUEUED, Some(false), &cause);
    context.inform(cause);
}
