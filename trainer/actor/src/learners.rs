//! What an actor knows of the job's learners, and its connections to them.

use std::{
    collections::{HashMap, hash_map::Entry},
    sync::Mutex,
};

use rljob_config::worker::Addresses;
use rljob_membership::{MAX_LEARNERS, View};
use rljob_proto::{
    MAX_MESSAGE_BYTES,
    credentials::{ConnectError, Connection, Credentials},
    v1::acting_client::ActingClient,
};
use tokio::sync::watch;

use crate::mutex::lock;

pub struct Learners {
    pub addresses: Addresses,
    credentials: Credentials,
    /// The latest view in which learners have begun a generation. Until one is heard of, all learners count as members.
    pub view: watch::Sender<View>,
    clients: Mutex<HashMap<u32, ActingClient<Connection>>>,
}

impl Learners {
    pub fn new(addresses: Addresses, credentials: Credentials) -> Self {
        let replicas = addresses.count();
        let view = View { replicas, member_since: vec![1; replicas as usize], ..View::default() };
        Self { addresses, credentials, view: watch::Sender::new(view), clients: Mutex::default() }
    }

    /// Adopts `view` if it is later than the known one, and returns whether it did.
    pub fn learn(&self, view: &View) -> bool {
        let is_valid = view.size() > 0 && view.addressed_learners() <= MAX_LEARNERS;
        self.view.send_if_modified(|known| {
            let is_later = is_valid && view.number > known.number;
            if is_later {
                known.clone_from(view);
            }
            is_later
        })
    }

    /// Returns the connection to a learner. Call it inside the Tokio runtime.
    pub fn client(&self, learner: u32) -> Result<ActingClient<Connection>, ConnectError> {
        Ok(match lock(&self.clients).entry(learner) {
            Entry::Occupied(client) => client.get().clone(),
            Entry::Vacant(entry) => {
                let connection = self.credentials.connect(&self.addresses.of(learner))?;
                entry.insert(ActingClient::new(connection).max_decoding_message_size(MAX_MESSAGE_BYTES)).clone()
            }
        })
    }

    /// Forgets a connection, which may look open although its learner is cut off.
    pub fn disconnect(&self, learner: u32) {
        lock(&self.clients).remove(&learner);
    }

    /// Waits for a view that leaves out or replaces a learner that was a member at the call, or has become one since.
    /// `attempt` is the one that the caller is connected to, if it knows.
    pub fn departure(&self, learner: u32, attempt: Option<u32>) -> impl Future<Output = ()> + use<> {
        let mut views = self.view.subscribe();
        let first = views.borrow_and_update().clone();
        let (attempt, mut was_member) = (attempt.unwrap_or(first.attempt(learner)), first.since(learner) > 0);
        async move {
            let has_left = |view: &View| {
                let is_member = view.since(learner) > 0;
                (std::mem::replace(&mut was_member, is_member) && !is_member) || view.attempt(learner) > attempt
            };
            views.wait_for(has_left).await.ok();
        }
    }
}
