//! Reads why a pod is slow to start. Kubernetes reports a volume that cannot be attached or mounted, or a network that
//! cannot be set up, only in the pod's Events.

use std::{collections::BTreeMap, time::Duration};

use k8s_openapi::api::core::v1::Event;
use kube::{Api, Client, api::ListParams};
use tokio::{sync::Semaphore, time::Instant};
use tracing::warn;

use crate::{cause::Cause, job::Job};

/// Listing Events is costly for the API server, so the interval doubles between these while the same pods wait.
const MIN_INTERVAL: Duration = Duration::from_secs(5);
const MAX_INTERVAL: Duration = Duration::from_secs(120);
/// Few jobs list Events at once, so that many slow pods do not hold up the reconciles of other jobs.
static READERS: Semaphore = Semaphore::const_new(2);

#[derive(Default)]
pub struct PodEvents {
    /// The warning that each pod's latest Event holds, by the pod's UID.
    pub warnings: BTreeMap<String, Cause>,
    uids: Vec<String>,
    /// The time of the last reading, and the interval until the next.
    read: Option<(Instant, Duration)>,
}

impl PodEvents {
    /// Reads the Events of these pods if that is due. Returns the time until the job needs another reconcile.
    pub async fn refresh(&mut self, client: &Client, job: &Job, uids: &[String]) -> Option<Duration> {
        if uids != self.uids {
            self.warnings.retain(|uid, _| uids.contains(uid));
            self.uids = uids.into();
            self.read = self.read.map(|(at, _)| (at, MIN_INTERVAL));
        }
        uids.first()?;
        if let Some(remaining) = self.read.and_then(|(at, interval)| interval.checked_sub(at.elapsed())) {
            return Some(remaining);
        }
        let Ok(_permit) = READERS.try_acquire() else { return Some(MIN_INTERVAL) };
        let events = Api::<Event>::namespaced(client.clone(), &job.namespace);
        for uid in uids {
            match events.list(&ListParams::default().fields(&format!("involvedObject.uid={uid}"))).await {
                Ok(list) => match latest_warning(&list.items) {
                    Some(cause) => _ = self.warnings.insert(uid.clone(), cause),
                    None => _ = self.warnings.remove(uid),
                },
                Err(error) => {
                    warn!(namespace = job.namespace, job = job.name, "could not read a pod's Events: {error}")
                }
            }
        }
        let interval = self.read.map_or(MIN_INTERVAL, |(_, interval)| MAX_INTERVAL.min(interval * 2));
        self.read = Some((Instant::now(), interval));
        Some(Duration::ZERO)
    }
}

/// Returns the cause in the latest Event since the pod was scheduled, if that Event is a warning.
fn latest_warning(events: &[Event]) -> Option<Cause> {
    let is_warning = |event: &Event| event.type_.as_deref() == Some("Warning");
    let time = |event: &Event| {
        let at = event.last_timestamp.as_ref().map(|time| time.0).or(event.event_time.as_ref().map(|time| time.0));
        at.map(|at| at.as_second())
    };
    let relevant = events.iter().filter(|event| event.reason.as_deref() != Some("FailedScheduling"));
    let latest = relevant.max_by_key(|event| (time(event), is_warning(event))).filter(|event| is_warning(event))?;
    let mut message = latest.message.clone().unwrap_or_default();
    if message.contains("Multi-Attach") {
        message += ". If the node that has the volume is down for good, free the volume with `kubectl taint node NODE \
                    node.kubernetes.io/out-of-service=:NoExecute`, or delete that node";
    }
    Some(Cause::new(latest.reason.as_deref().unwrap_or_default(), message))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn reason(events: &[(u8, &str, &str)]) -> Option<String> {
        let event = |&(second, kind, reason): &(u8, &str, &str)| {
            let time = format!("2027-01-01T00:00:0{second}Z");
            serde_json::from_value(json!({"lastTimestamp": time, "type": kind, "reason": reason})).unwrap()
        };
        latest_warning(&events.iter().map(event).collect::<Vec<_>>()).map(|cause| cause.reason)
    }

    #[test]
    fn a_warning_holds_until_a_later_step_succeeds() {
        let events = [
            (1, "Warning", "FailedScheduling"),
            (1, "Normal", "Scheduled"),
            (1, "Warning", "FailedMount"),
            (2, "Normal", "Pulling"),
        ];
        assert_eq!([2, 3, 4].map(|count| reason(&events[..count])), [None, Some("FailedMount".into()), None]);
    }
}
