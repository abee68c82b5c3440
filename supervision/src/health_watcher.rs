//! Keeps a call open to every learner, which brings it each new view and notices at once when it goes.

use std::{
    collections::{BTreeMap, HashMap},
    time::Duration,
};

use rljob_membership::{View, view_change::Health};
use rljob_proto::{
    credentials::Credentials,
    v1::{self, WatchHealthRequest, control_client::ControlClient},
};
use tokio::{
    sync::watch,
    task::{AbortHandle, JoinSet},
    time::{sleep, timeout},
};

use crate::poller::{Poll, Target};

/// How long a learner holds back its answer if it has peers that could go on without it, and if it has none.
const WAIT_SECONDS: [u32; 2] = [1, 15];
/// A learner whose answer is this late counts as cut off.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(5);
const RETRY_DELAY: Duration = Duration::from_millis(250);

/// The health of each learner that has been asked, by its index and attempt.
pub type Healths = BTreeMap<(u32, u32), Health>;

/// Dropping it ends its tasks.
pub struct HealthWatcher {
    credentials: Credentials,
    view: watch::Sender<View>,
    healths: watch::Sender<Healths>,
    watched: HashMap<Target, AbortHandle>,
    tasks: JoinSet<()>,
}

impl HealthWatcher {
    pub fn new(credentials: Credentials) -> Self {
        let (view, healths) = Default::default();
        Self { credentials, view, healths, watched: HashMap::new(), tasks: JoinSet::new() }
    }

    pub fn healths(&self) -> watch::Receiver<Healths> {
        self.healths.subscribe()
    }

    /// Watches the learners of `poll`, and sends them its view. Without a view it watches none. Call it inside the Tokio
    /// runtime.
    pub fn update(&mut self, poll: &Poll) {
        let Some(view) = &poll.view else { return };
        if *self.view.borrow() != *view {
            self.view.send_replace(view.clone());
        }
        for (Target { index, attempt, .. }, task) in
            self.watched.extract_if(|target, _| !poll.learners.contains(target))
        {
            task.abort();
            self.healths.send_if_modified(|healths| healths.remove(&(index, attempt)).is_some());
        }
        while self.tasks.try_join_next().is_some() {}
        for &target in &poll.learners {
            let start = || {
                self.tasks.spawn(watch(target, self.credentials.clone(), self.view.subscribe(), self.healths.clone()))
            };
            self.watched.entry(target).or_insert_with(start);
        }
    }
}

async fn watch(
    target: Target,
    credentials: Credentials,
    mut views: watch::Receiver<View>,
    healths: watch::Sender<Healths>,
) {
    let publish = |health| {
        healths.send_if_modified(|healths| healths.insert((target.index, target.attempt), health) != Some(health));
    };
    while let Ok(connection) = credentials.connect(&target.address.to_string()) {
        let (mut client, mut known) = (ControlClient::new(connection), None::<v1::Health>);
        let has_timed_out = loop {
            let view = views.borrow_and_update().clone();
            let wait_seconds = WAIT_SECONDS[usize::from(view.addressed_learners() == 1)];
            let view = known.is_none_or(|known| known.view < view.number).then(|| view.into());
            let call = client.watch_health(WatchHealthRequest { view, known, wait_seconds });
            let answer = tokio::select! {
                answer = timeout(Duration::from_secs(wait_seconds.into()) + SILENCE_TIMEOUT, call) => answer,
                Ok(()) = views.changed() => continue,
            };
            let Ok(Ok(answer)) = answer else { break answer.is_err() };
            let v1::Health { is_ready, state_view, has_waited, .. } = *known.insert(answer.into_inner());
            publish(if is_ready { Health::Ready { state_view, has_waited } } else { Health::Unavailable });
        };
        // A connection that has served may break for reasons of its own, so a new one is tried first.
        if has_timed_out || known.is_none() {
            publish(Health::Unavailable);
            sleep(RETRY_DELAY).await;
        }
    }
}
