//! The tasks that keep a rank's [`Participant`](rljob_membership::rendezvous::Participant) up to date.

use std::{sync::Arc, time::Duration};

use rljob_membership::{
    View,
    rendezvous::{self, Phase},
};
use rljob_proto::{
    credentials::Connection,
    root_cause,
    v1::{Heartbeat, RendezvousState, WatchViewRequest, heartbeat, rendezvous_client::RendezvousClient},
};
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};
use tonic::Status;

use crate::{config::LearnerConfig, status::LearnerStatus};

pub const RPC_TIMEOUT: Duration = Duration::from_secs(5);
pub const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// What the last heartbeat brought.
#[derive(Clone, Debug, Default)]
pub struct LastResponse {
    pub state: RendezvousState,
    /// The connection over which the leader has answered.
    pub leader: Option<RendezvousClient<Connection>>,
    /// Why the latest heartbeat failed, if it did. `state` then comes from an earlier heartbeat.
    pub error: Option<String>,
}

/// A connection to one attempt of a leader.
struct Link {
    leader_attempt: (u32, u32),
    client: RendezvousClient<Connection>,
    /// The number of the latest view that the leader is known to have.
    known_view: u32,
}

pub struct Heartbeats {
    pub learner: LearnerConfig,
    pub status: Arc<LearnerStatus>,
    pub probe_address: String,
    pub last_response: watch::Sender<LastResponse>,
}

impl Heartbeats {
    /// Sends a heartbeat to the leader of the latest view at once when the rank's state changes, and otherwise whenever the
    /// last has been answered.
    pub async fn run(self) {
        let mut changes = self.status.subscribe();
        let mut link = None;
        loop {
            let (beat, view) = {
                let participant = changes.borrow_and_update();
                (participant.heartbeat(), participant.view().clone())
            };
            let mut changed =
                Box::pin(async { drop(changes.wait_for(|participant| participant.heartbeat() != beat).await) });
            let Some((beat, leader)) = beat.zip(view.leader()) else {
                changed.await;
                continue;
            };
            let response = tokio::select! {
                biased;
                () = &mut changed => continue,
                response = timeout(RPC_TIMEOUT, self.send(&mut link, leader, beat, &view)) => response,
            };
            if let Err(error) = response.unwrap_or_else(|_| Err(Status::deadline_exceeded("no answer"))) {
                self.last_response.send_modify(|last| last.error = Some(root_cause(&error)));
                // Reconnect: the connection to a dead server may still look open, while the server's DNS name already
                // points to its replacement.
                link = None;
            }
            timeout(POLL_INTERVAL, changed).await.ok();
        }
    }

    async fn send(
        &self,
        link: &mut Option<Link>,
        leader: u32,
        beat: rendezvous::Heartbeat,
        view: &View,
    ) -> Result<(), Status> {
        let leader_attempt = (leader, view.attempt(leader));
        let link = match link.take().filter(|link| link.leader_attempt == leader_attempt) {
            Some(open) => link.insert(open),
            None => {
                let connection = self.learner.credentials.connect(&self.learner.address_of(leader));
                let client = RendezvousClient::new(connection.map_err(|error| Status::unavailable(error.to_string()))?);
                link.insert(Link { leader_attempt, client, known_view: 0 })
            }
        };
        let heartbeat =
            Heartbeat { view: (link.known_view < view.number).then(|| view.clone().into()), ..self.encode(beat) };
        let state = link.client.send_heartbeat(heartbeat).await?.into_inner();
        link.known_view = view.number;
        self.apply(beat, state, link.client.clone());
        Ok(())
    }

    fn encode(&self, rendezvous::Heartbeat { view, rank, phase, generation }: rendezvous::Heartbeat) -> Heartbeat {
        let phase = match phase {
            Phase::Left => heartbeat::Phase::Left,
            Phase::Waiting => heartbeat::Phase::Waiting,
            Phase::Member => heartbeat::Phase::Member,
        };
        Heartbeat {
            rank,
            view_number: view,
            phase: phase.into(),
            generation: generation.into(),
            probe_address: self.probe_address.clone(),
            busy_seconds: self.status.busy_seconds(),
            view: None,
        }
    }

    fn apply(&self, sent: rendezvous::Heartbeat, mut state: RendezvousState, client: RendezvousClient<Connection>) {
        if let Some(view) = state.view.take() {
            self.status.learn_view(&view.into());
        }
        let current = (state.generation > 0).then(|| state.generation.into());
        // The rank reads the response once it is a member, so that is stored first.
        self.last_response.send_modify(|last| {
            if state.probe_addresses.is_empty() {
                state.probe_addresses = std::mem::take(&mut last.state.probe_addresses);
            }
            *last = LastResponse { state, leader: Some(client), error: None };
        });
        self.status.change_participant(|participant| {
            if participant.heartbeat() == Some(sent) {
                participant.observe(current);
            }
        });
    }
}

/// Gives a child rank the views that its learner's first process gets from the runner.
pub async fn follow_parent(mut parent: RendezvousClient<Connection>, local_rank: u32, status: Arc<LearnerStatus>) {
    loop {
        let known_view = status.participant().view().number;
        match parent.watch_view(WatchViewRequest { local_rank, known_view }).await {
            Ok(response) => response.into_inner().view.into_iter().for_each(|view| status.learn_view(&view.into())),
            Err(_) => sleep(POLL_INTERVAL).await,
        }
    }
}
