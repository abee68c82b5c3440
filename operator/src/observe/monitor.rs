//! Polls a job's learners in the background for their progress and health, and sends them edited limits and new views.
//!
//! Each job has a task of its own, so a learner that does not answer delays nothing else.

use std::time::Duration;

use futures::SinkExt;
use kube::{api::DynamicObject, runtime::reflector::ObjectRef};
use rljob_proto::credentials::Credentials;
use rljob_supervision::{
    health_watcher::{HealthWatcher, Healths},
    poll_result::PollResult,
    poller::{Poll, Poller},
};
use tokio::{sync::watch, task::JoinSet, time::timeout};

use super::trigger::Trigger;

/// The time between rounds until training begins.
const STARTING_INTERVAL: Duration = Duration::from_secs(1);

/// A handle to the polling tasks, which run until the handle is dropped.
pub struct Monitor {
    /// What to poll, and the time between rounds.
    poll: watch::Sender<(Poll, Duration)>,
    poll_result: watch::Receiver<Option<PollResult>>,
    watcher: HealthWatcher,
    /// Dropping this ends the tasks.
    _tasks: JoinSet<()>,
}

impl Monitor {
    pub fn start(
        poll: Poll,
        credentials: Credentials,
        interval: Duration,
        job: ObjectRef<DynamicObject>,
        mut trigger: Trigger,
    ) -> Self {
        let (mut watcher, mut tasks) = (HealthWatcher::new(credentials.clone()), JoinSet::new());
        let (mut healths, mut health_trigger, health_job) = (watcher.healths(), trigger.clone(), job.clone());
        watcher.update(&poll);
        tasks.spawn(async move {
            while healths.changed().await.is_ok() && health_trigger.send(health_job.clone()).await.is_ok() {}
        });
        let (poll, mut requests) = watch::channel((poll, interval));
        let (publish, poll_result) = watch::channel(None);
        tasks.spawn(async move {
            let mut poller = Poller::new(credentials);
            loop {
                let (poll, interval) = requests.borrow_and_update().clone();
                if let Some(poll_result) = poller.poll(&poll).await
                    && publish.send_replace(Some(poll_result.clone())).as_ref() != Some(poll_result)
                    && trigger.send(job.clone()).await.is_err()
                {
                    return;
                }
                let is_training = publish.borrow().as_ref().is_some_and(|poll_result| poll_result.progress.is_some());
                let pause = if is_training { interval } else { STARTING_INTERVAL };
                if let Ok(Err(_)) = timeout(pause, requests.changed()).await {
                    return;
                }
            }
        });
        Self { poll, poll_result, watcher, _tasks: tasks }
    }

    /// Sets what to poll and how often. A change starts a round at once.
    pub fn update(&mut self, poll: Poll, interval: Duration) {
        self.watcher.update(&poll);
        let request = (poll, interval);
        if *self.poll.borrow() != request {
            self.poll.send_replace(request);
        }
    }

    pub fn poll_result(&self) -> Option<PollResult> {
        self.poll_result.borrow().clone()
    }

    pub fn healths(&self) -> Healths {
        self.watcher.healths().borrow().clone()
    }
}
