//! What is known about a job's surroundings. All of it is gathered in the background, so a pass never waits for it.

mod children;
mod monitor;
mod storage;
mod worker;

use std::sync::Arc;

use futures::channel::mpsc;
use jiff::Timestamp;
use kube::{api::DynamicObject, runtime::reflector::ObjectRef};
use rljob_crds::status::Images;
use rljob_supervision::poll_result::PollResult;

pub use self::{
    children::Children,
    monitor::Monitor,
    storage::{StoragePod, Volume},
    worker::{Exit, OOM_KILLED, State, Worker},
};
use crate::{cause::Cause, names::Role};

/// Asks for a pass over a job.
pub type Wake = mpsc::Sender<ObjectRef<DynamicObject>>;

#[derive(Clone, Debug, Default)]
pub struct Observed {
    /// Learners first, in order of index and attempt.
    pub workers: Vec<Arc<Worker>>,
    pub has_service: bool,
    /// `None` until the learners have been asked.
    pub reading: Option<PollResult>,
    pub refusal: Option<Refusal>,
    pub storage_pods: Vec<StoragePod>,
    /// `None` until it has been looked up.
    pub volume: Option<Volume>,
    /// When this operator last published an Event for a restart of one of the job's environments.
    pub warned_of_restarts: Option<Timestamp>,
    /// The images that a job starting now would get.
    pub images: Images,
}

impl Observed {
    pub fn of(&self, role: Role) -> impl Iterator<Item = &Worker> + Clone {
        self.workers.iter().map(Arc::as_ref).filter(move |worker| worker.id.role == role)
    }
}

/// Why the last attempt to create one of the job's objects came to nothing.
#[derive(Clone, Debug, PartialEq)]
pub struct Refusal {
    pub cause: Cause,
    /// The object itself is invalid, so no retry can help.
    pub permanent: bool,
}
