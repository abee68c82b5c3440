//! The observed state of a job's pods, volume and learners. All of it is gathered in the background, so a reconcile
//! never waits for it.

mod children;
mod monitor;
mod pod_events;
mod storage;
mod trigger;
mod worker;
mod workload;

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;
use rljob_crds::{JobDefaults, status::Images};
use rljob_supervision::{health_watcher::Healths, poll_result::PollResult};

pub use self::{
    children::Children,
    monitor::Monitor,
    pod_events::PodEvents,
    storage::{StoragePod, Volume},
    trigger::Trigger,
    worker::{EVICTED, Exit, OOM_KILLED, State, Worker},
    workload::{Assignment, Workload},
};
use crate::{cause::Cause, names::Role};

#[derive(Clone, Debug, Default)]
pub struct Observed {
    /// The worker pods, learners first, in order of index and attempt.
    pub workers: Vec<Arc<Worker>>,
    pub has_service: bool,
    /// The latest poll result. `None` until the learners have been polled.
    pub poll_result: Option<PollResult>,
    pub healths: Healths,
    pub create_error: Option<CreateError>,
    /// Whether the job is one of the first release, whose token the operator cannot read.
    pub lacks_token: bool,
    pub storage_pods: Vec<StoragePod>,
    /// Why pods are slow to start, according to their Events, by UID.
    pub start_warnings: BTreeMap<String, Cause>,
    /// The job's volume. `None` until the claim has been looked up.
    pub volume: Option<Volume>,
    /// When this operator last published an Event for a restart of one of the job's environments.
    pub last_restart_warning: Option<Timestamp>,
    /// The images that a job starting now would get.
    pub images: Images,
    /// The administrator's defaults that a job starting now would get.
    pub defaults: Option<JobDefaults>,
    /// The job's Workloads in Kueue, by name. `None` until Workloads have been listed.
    pub workloads: Option<BTreeMap<String, Arc<Workload>>>,
}

impl Observed {
    pub fn with_role(&self, role: Role) -> impl Iterator<Item = &Worker> + Clone {
        self.workers.iter().map(Arc::as_ref).filter(move |worker| worker.id.role == role)
    }
}

/// Why the last attempt to create one of the job's objects failed.
#[derive(Clone, Debug, PartialEq)]
pub struct CreateError {
    pub cause: Cause,
    /// Whether the object itself is invalid, so that no retry can help.
    pub permanent: bool,
}
