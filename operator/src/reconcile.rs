//! Reconciles one job: observe, plan, apply.

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use jiff::Timestamp;
use kube::{
    Client,
    api::DynamicObject,
    runtime::{controller::Action, reflector::ObjectRef},
};
use rljob_crds::status::Images;
use tokio::time::{Instant, timeout};

use crate::{
    Options,
    apply::{self, Applier, Provisioner},
    job::Job,
    observe::{Children, Monitor, Observed, Wake},
    plan::{ENVIRONMENT_RESTARTED, plan},
    render::Visitors,
};

/// The minimum time between two writes of a job's status. Changes within it are handled by one reconcile.
const WRITE_SPACING: Duration = Duration::from_secs(1);
const PASS_DEADLINE: Duration = Duration::from_secs(120);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("left the job alone, because its status cannot be read: {0}")]
    Unreadable(String),
    #[error(transparent)]
    Apply(#[from] apply::Error),
    #[error("the API server did not answer within {PASS_DEADLINE:?}")]
    Deadline,
}

/// The in-memory state of a job between reconciles. Losing it costs only a few requests.
#[derive(Default)]
struct Memory {
    /// The time of the last status write, and the resource version that the write replaced, if it changed anything.
    written: Option<(Instant, Option<String>)>,
    warned_of_restarts: Option<Timestamp>,
    provisioner: Provisioner,
    monitor: Option<Monitor>,
}

pub struct Reconciler {
    client: Client,
    children: Arc<Children>,
    wake: Wake,
    images: Images,
    visitors: Option<Visitors>,
    progress_interval: Duration,
    /// The state of each job, by the job's UID.
    memories: Mutex<HashMap<String, Arc<tokio::sync::Mutex<Memory>>>>,
}

impl Reconciler {
    pub fn new(client: Client, children: Arc<Children>, wake: Wake, options: &Options) -> Self {
        let progress_interval = Duration::from_secs(options.progress_seconds);
        let (images, visitors) = (options.images(), options.visitors(client.default_namespace()));
        Self { client, children, wake, images, visitors, progress_interval, memories: Mutex::default() }
    }

    /// Drops the state of every job whose UID is not in `uids`. The closure runs under the lock, so no job can be added
    /// in between.
    pub fn retain(&self, uids: impl FnOnce() -> HashSet<String>) {
        let mut memories = self.memories.lock().unwrap_or_else(PoisonError::into_inner);
        let uids = uids();
        memories.retain(|uid, _| uids.contains(uid));
    }

    pub async fn reconcile(&self, object: &DynamicObject) -> Result<Action, Error> {
        let job = Job::read(object).map_err(Error::Unreadable)?;
        let memory =
            self.memories.lock().unwrap_or_else(PoisonError::into_inner).entry(job.uid.clone()).or_default().clone();
        let mut memory = memory.lock().await;
        if let Some((at, replaced)) = &memory.written {
            // Planning from a cached job that lacks the last write would undo that write's decisions.
            if replaced.as_ref() == Some(&job.resource_version) {
                return Ok(Action::requeue(WRITE_SPACING));
            }
            if let Some(rest) = WRITE_SPACING.checked_sub(at.elapsed()) {
                return Ok(Action::requeue(rest));
            }
        }
        timeout(PASS_DEADLINE, self.pass(&job, &mut memory)).await.map_err(|_| Error::Deadline)?
    }

    async fn pass(&self, job: &Job, memory: &mut Memory) -> Result<Action, Error> {
        let (workers, storage_pods) = self.children.pods(job);
        let observed = Observed {
            workers,
            storage_pods,
            has_service: self.children.has_service(job),
            reading: memory.monitor.as_ref().and_then(Monitor::reading),
            refusal: memory.provisioner.refusal().cloned(),
            volume: memory.provisioner.volume.clone(),
            warned_of_restarts: memory.warned_of_restarts,
            images: self.images.clone(),
        };
        let decision = plan(job, &observed, Timestamp::now());

        let applier = Applier::new(self.client.clone(), job);
        if decision.status != job.status {
            // Without a new version, the job has changed since it was cached, and the watch will deliver the change.
            let Some(version) = applier.write_status(&decision.status).await? else {
                return Ok(Action::requeue(WRITE_SPACING));
            };
            let replaced = (version != job.resource_version).then(|| job.resource_version.clone());
            memory.written = Some((Instant::now(), replaced));
            applier.publish(&decision.events).await;
            if decision.events.iter().any(|event| event.cause.reason == ENVIRONMENT_RESTARTED) {
                memory.warned_of_restarts = Some(Timestamp::now());
            }
        }
        let removed = applier.remove(&decision).await;
        let retry = memory.provisioner.provide(&applier, &decision, self.visitors.as_ref()).await;

        // A poll result as old as the deadline would make a healthy job look stalled.
        let deadline = job.spec.as_ref().map_or(u32::MAX, |spec| spec.progress_deadline_seconds());
        let interval = self.progress_interval.min(Duration::from_secs(deadline.into()) / 4);
        match (decision.poll, memory.provisioner.token()) {
            (Some(poll), Some(token)) => match &memory.monitor {
                Some(monitor) => monitor.aim(poll, interval),
                None => {
                    let key = ObjectRef::new_with(&job.name, Job::resource()).within(&job.namespace);
                    memory.monitor = Some(Monitor::start(poll, token, interval, key, self.wake.clone()));
                }
            },
            _ => memory.monitor = None,
        }
        removed?;

        let revisit = decision.revisit.map(|at| Timestamp::now().duration_until(at).try_into().unwrap_or_default());
        Ok(revisit.into_iter().chain(retry).min().map_or_else(Action::await_change, Action::requeue))
    }
}
