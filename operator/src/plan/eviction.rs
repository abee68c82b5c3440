//! Raises the memory request of workers that a kubelet has evicted for using more than they requested.

use super::context::Context;
use crate::{
    names::{CONTAINER, Role},
    observe::{EVICTED, Worker},
    render::{PodBuilder, parse_quantity},
};

/// The new request as a multiple of what the evicted worker was using.
const HEADROOM: f64 = 1.25;

pub fn raise_memory_requests(context: &mut Context, builder: &mut PodBuilder) {
    // The pods of a job in Kueue must stay within the quota that it was admitted with.
    if context.decision.status.queue.is_some() {
        return;
    }
    for role in [Role::Learner, Role::Actor] {
        let needed = context
            .observed
            .with_role(role)
            .filter_map(used_bytes)
            .map(|bytes| (bytes * HEADROOM / 2f64.powi(20)) as u32);
        let request = &mut context.workers_status_mut(role).memory_request_mib;
        *request = needed.max().max(*request);
        builder.min_memory_mib.extend(request.map(|mebibytes| (role, mebibytes)));
    }
}

/// Returns the memory that a worker was using when it was evicted for that. Only the kubelet's message has it.
fn used_bytes(worker: &Worker) -> Option<f64> {
    let outcome = &worker.exit().filter(|exit| exit.outcome.reason == EVICTED)?.outcome;
    let message = outcome.message.strip_prefix("The node was low on resource: memory")?;
    let (_, rest) = message.split_once(&format!("Container {CONTAINER} was using "))?;
    parse_quantity(&rest.split(',').next()?.into())
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use crate::testing::{Fixture, terminated};

    fn evicted(resource: &str) -> Value {
        let mut status = terminated(137, "Error", "");
        status["reason"] = json!("Evicted");
        status["message"] = json!(format!(
            "The node was low on resource: {resource}. Threshold quantity: 100Mi, available: 91Mi. Container trainer was \
             using 4194304Ki, request is 512Mi, has larger consumption of {resource}. "
        ));
        status["conditions"] =
            json!([{"type": "DisruptionTarget", "status": "True", "reason": "TerminationByKubelet"}]);
        status
    }

    #[test]
    fn the_replacement_of_a_learner_that_was_evicted_for_memory_requests_more_than_that_one_used() {
        for (resource, request) in [("memory", "5120Mi"), ("ephemeral-storage", "512Mi")] {
            let mut fixture = Fixture::training();
            fixture.set("learner-1-0", evicted(resource));
            fixture.plan();
            fixture.remove("learner-1-0");
            let pod = &fixture.plan().create[0].manifest;
            assert_eq!(pod["spec"]["containers"][0]["resources"]["requests"]["memory"], request);
        }
    }

    #[test]
    fn a_job_that_is_evicted_again_and_again_without_getting_further_fails() {
        let mut fixture = Fixture::training();
        fixture.edit(|spec| spec.backoff_limit = Some(1));
        fixture.set("learner-1-0", evicted("memory"));
        assert_eq!(fixture.plan().status.learners.failures, 1);
        fixture.set("learner-1-1", evicted("memory"));
        let decision = fixture.plan();
        assert_eq!(decision.condition("Failed"), ("True", "BackoffLimitExceeded"));
        assert!(decision.message("Failed").contains("The node was low on resource: memory"));
    }
}
