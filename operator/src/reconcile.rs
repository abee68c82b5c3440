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
use rljob_crds::{ClusterDefaults, status::Images};
use rljob_membership::view_change::Health;
use rljob_supervision::{health_watcher::Healths, poller::Poll};
use tokio::time::{Instant, timeout};

use crate::{
    apply::{self, Applier, Provisioner},
    job::Job,
    key::OperatorKey,
    names::WorkerId,
    observe::{Children, Monitor, Observed, PodEvents, Trigger},
    options::Options,
    plan::{ENVIRONMENT_RESTARTED, MAX_NEW_PODS, plan},
    render::IngressPeers,
};

/// The minimum time between two writes of a job's status. Changes within it are handled by one reconcile. It
/// delays neither the response to a lost learner, which the others wait for, nor the next pods of a job that starts.
const MIN_WRITE_INTERVAL: Duration = Duration::from_secs(1);
const RECONCILE_TIMEOUT: Duration = Duration::from_secs(120);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("left the job alone, because its status cannot be read: {0}")]
    Unreadable(String),
    #[error(transparent)]
    Apply(#[from] apply::Error),
    #[error("the API server did not answer within {RECONCILE_TIMEOUT:?}")]
    Timeout,
}

/// The in-memory state of a job between reconciles. Losing it costs only a few requests.
#[derive(Default)]
struct JobState {
    /// The time of the last status write, and the resource version that the write replaced, if it changed anything.
    written: Option<(Instant, Option<String>)>,
    last_restart_warning: Option<Timestamp>,
    provisioner: Provisioner,
    pod_events: PodEvents,
    monitor: Option<Monitor>,
    /// The learners' health as the last plan saw it.
    healths: Healths,
    /// The workers that the last reconcile created, if it left others for the next one.
    unfinished_start: Option<Vec<WorkerId>>,
}

impl JobState {
    fn has_newly_lost_learner(&self) -> bool {
        let is_lost = |(learner, health): (_, Health)| {
            health == Health::Unavailable && matches!(self.healths.get(&learner), Some(Health::Ready { .. }))
        };
        self.monitor.iter().flat_map(Monitor::healths).any(is_lost)
    }
}

pub struct Reconciler {
    client: Client,
    children: Arc<Children>,
    trigger: Trigger,
    key: OperatorKey,
    images: Images,
    defaults: ClusterDefaults,
    peers: Option<IngressPeers>,
    progress_interval: Duration,
    /// The state of each job, by the job's UID.
    states: Mutex<HashMap<String, Arc<tokio::sync::Mutex<JobState>>>>,
}

impl Reconciler {
    pub fn new(client: Client, children: Arc<Children>, trigger: Trigger, options: &Options, key: OperatorKey) -> Self {
        let progress_interval = Duration::from_secs(options.progress_seconds);
        let (images, peers) = (options.images(), options.peers(client.default_namespace()));
        let defaults = options.job_defaults.clone();
        Self { client, children, trigger, key, images, defaults, peers, progress_interval, states: Mutex::default() }
    }

    /// Drops the state of every job whose UID is not in `uids`. The closure runs under the lock, so no job can be added
    /// in between.
    pub fn retain(&self, uids: impl FnOnce() -> HashSet<String>) {
        let mut states = self.states.lock().unwrap_or_else(PoisonError::into_inner);
        let uids = uids();
        states.retain(|uid, _| uids.contains(uid));
    }

    pub async fn reconcile(&self, object: &DynamicObject) -> Result<Action, Error> {
        let job = Job::read(object).map_err(Error::Unreadable)?;
        let state =
            self.states.lock().unwrap_or_else(PoisonError::into_inner).entry(job.uid.clone()).or_default().clone();
        let mut state = state.lock().await;
        if let Some((at, replaced)) = &state.written {
            // Planning from a cached job that lacks the last write would undo that write's decisions.
            if replaced.as_ref() == Some(&job.resource_version) {
                return Ok(Action::requeue(MIN_WRITE_INTERVAL));
            }
            if let Some(remaining) = MIN_WRITE_INTERVAL.checked_sub(at.elapsed())
                && !state.has_newly_lost_learner()
                && !self.can_continue_start(&job, &state)
            {
                return Ok(Action::requeue(remaining));
            }
        }
        timeout(RECONCILE_TIMEOUT, self.reconcile_once(&job, &mut state)).await.map_err(|_| Error::Timeout)?
    }

    /// Returns whether the job has more pods to create, and the cache shows the last ones. Until it does, a plan would
    /// request those again.
    fn can_continue_start(&self, job: &Job, state: &JobState) -> bool {
        state.unfinished_start.as_ref().is_some_and(|created| {
            let (workers, _) = self.children.pods(job);
            created.iter().all(|id| workers.binary_search_by_key(id, |worker| worker.id).is_ok())
        })
    }

    async fn reconcile_once(&self, job: &Job, state: &mut JobState) -> Result<Action, Error> {
        state.unfinished_start = None;
        let (workers, storage_pods) = self.children.pods(job);
        let observed = Observed {
            healths: state.monitor.as_ref().map(Monitor::healths).unwrap_or_default(),
            workers,
            storage_pods,
            start_warnings: state.pod_events.warnings.clone(),
            has_service: self.children.has_service(job),
            poll_result: state.monitor.as_ref().and_then(Monitor::poll_result),
            create_error: state.provisioner.create_error().cloned(),
            volume: state.provisioner.volume.clone(),
            lacks_token: state.provisioner.lacks_token,
            last_restart_warning: state.last_restart_warning,
            images: self.images.clone(),
            defaults: self.defaults.for_namespace(&job.namespace),
            workloads: self.children.workloads(job),
        };
        let decision = plan(job, &observed, Timestamp::now());
        if decision.status.queue.is_some() {
            self.children.start_watching_workloads();
        }

        let applier = Applier::new(self.client.clone(), job);
        if decision.status != job.status {
            // Without a new version, the job has changed since it was cached, and the watch will deliver the change.
            let Some(version) = applier.write_status(&decision.status).await? else {
                return Ok(Action::requeue(MIN_WRITE_INTERVAL));
            };
            let replaced = (version != job.resource_version).then(|| job.resource_version.clone());
            state.written = Some((Instant::now(), replaced));
        }
        state.healths = observed.healths;
        // A new view is sent as soon as it is stored.
        self.monitor(job, state, decision.poll.as_ref());
        if decision.status != job.status {
            applier.publish(&decision.events).await;
            if decision.events.iter().any(|event| event.cause.reason == ENVIRONMENT_RESTARTED) {
                state.last_restart_warning = Some(Timestamp::now());
            }
        }
        let removed = applier.remove(&decision).await;
        let retry = state.provisioner.provision(&applier, &decision, self.peers.as_ref(), &self.key).await;
        // No worker is planned until the job's volume is known.
        let has_found_volume = observed.volume.is_none() && state.provisioner.volume.is_some();
        if decision.create.len() == MAX_NEW_PODS || (decision.create.is_empty() && has_found_volume) {
            state.unfinished_start = Some(decision.create.iter().map(|pod| pod.id).collect());
        }
        // The credentials may be new.
        self.monitor(job, state, decision.poll.as_ref());
        removed?;
        let reading = state.pod_events.refresh(&self.client, job, &decision.slow_pods).await;

        let delay = decision.requeue_at.map(|at| Timestamp::now().duration_until(at).try_into().unwrap_or_default());
        Ok(delay.into_iter().chain(retry).chain(reading).min().map_or_else(Action::await_change, Action::requeue))
    }

    /// Starts, updates or stops the polling of the job's learners.
    fn monitor(&self, job: &Job, state: &mut JobState, poll: Option<&Poll>) {
        // A poll result as old as the deadline would make a healthy job look stalled.
        let deadline = job.spec.as_ref().map_or(u32::MAX, |spec| spec.progress_deadline_seconds());
        let interval = self.progress_interval.min(Duration::from_secs(deadline.into()) / 4);
        match (poll.cloned().zip(state.provisioner.credentials.clone()), &mut state.monitor) {
            (Some((poll, _)), Some(monitor)) => monitor.update(poll, interval),
            (Some((poll, credentials)), monitor) => {
                let key = ObjectRef::new_with(&job.name, Job::resource()).within(&job.namespace);
                *monitor = Some(Monitor::start(poll, credentials, interval, key, self.trigger.clone()));
            }
            (None, monitor) => *monitor = None,
        }
    }
}
