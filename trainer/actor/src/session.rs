//! The gRPC stream to one learner, which is opened again whenever it breaks.

use std::{collections::HashMap, time::Duration};

use futures::{StreamExt, stream};
use rljob_membership::View;
use rljob_proto::{
    ATTEMPT_HEADER, ProtocolError,
    chunks::Assembler,
    packing::unpack,
    root_cause,
    v1::{self, FromActor, FromLearner, Hello, Leave, from_actor, from_learner::Message},
};
use tokio::sync::SetOnce;
use tonic::{Code, Response, Status, Streaming};

use crate::{
    actor_inference::{SharedModel, Weights},
    backoff::Backoff,
    error::ActorError,
    grants::{GrantRouter, OpenGrant},
    state::ActorState,
};

const FIRST_RETRY_DELAY: Duration = Duration::from_millis(50);
const OUTBOX_CAPACITY: usize = 16;

pub struct Session<'a> {
    pub learner_index: u32,
    pub hello: &'a Hello,
    pub router: &'a GrantRouter,
    pub model: Option<&'a SharedModel>,
    /// Ends the evaluator's wait between two evaluations.
    pub wake_evaluator: &'a flume::Sender<()>,
    pub state: &'a ActorState,
    /// Set when the actor is told to shut down.
    pub shutdown: &'a SetOnce<()>,
}

/// Returns the attempt number of the learner that sent `response`.
fn learner_attempt<T>(response: &Response<T>) -> u32 {
    response.metadata().get(ATTEMPT_HEADER).and_then(|value| value.to_str().ok()?.parse().ok()).unwrap_or(0)
}

impl Session<'_> {
    /// Stays connected until the learner says that the job is over or, during a shutdown, until the stream ends.
    pub async fn run(self) -> Result<(), ActorError> {
        let (learners, index) = (&self.state.learners, self.learner_index);
        let learner = &*learners.addresses.of(index);
        let mut latest_attempt = 0;
        let mut backoff = Backoff::new(FIRST_RETRY_DELAY);
        let mut logged_cause = String::new();
        loop {
            // A learner that the job no longer has is left alone until the job grows again.
            let mut views = learners.view.subscribe();
            let is_wanted = async { drop(views.wait_for(|view| index < view.addressed_learners()).await) };
            let Some(()) = self.unless_shutdown(is_wanted).await else { return Ok(()) };
            let mut client = learners.client(index)?;
            let (outbox, outgoing) = flume::bounded(OUTBOX_CAPACITY);
            let hello = stream::iter([from_actor::Message::Hello(self.hello.clone())]);
            let messages = hello.chain(outgoing.into_stream().flat_map(stream::iter));
            let connect = async {
                tokio::select! {
                    response = client.session(messages.map(|message| FromActor { message: Some(message) })) => response,
                    status = self.departure(None) => Err(status),
                }
            };
            let status = match self.unless_shutdown(connect).await {
                None => return Ok(()),
                Some(Ok(response)) if learner_attempt(&response) < latest_attempt => {
                    learners.disconnect(index);
                    Status::unavailable("it has been replaced")
                }
                Some(Ok(response)) => {
                    tracing::info!(learner, "connected");
                    latest_attempt = learner_attempt(&response);
                    backoff = Backoff::new(FIRST_RETRY_DELAY);
                    let leave_on_shutdown = async {
                        self.shutdown.wait().await;
                        outbox.send_async(vec![from_actor::Message::Leave(Leave {})]).await.ok();
                        std::future::pending().await
                    };
                    tokio::select! {
                        result = self.receive(response.into_inner(), outbox.clone()) => match result {
                            Ok(()) => return Ok(()),
                            Err(status) => status,
                        },
                        status = self.departure(Some(latest_attempt)) => status,
                        never = leave_on_shutdown => never,
                    }
                }
                Some(Err(status)) => status,
            };

            let cause = root_cause(&status);
            // A rejected certificate is retried, since a stale DNS name can point at another job's learner for a while.
            if matches!(status.code(), Code::InvalidArgument | Code::OutOfRange | Code::Unimplemented) {
                return Err(ActorError::Refused { learner: learner.into(), cause });
            }
            if cause != logged_cause && !self.shutdown.initialized() {
                tracing::info!(learner, cause, "waiting for the learner");
                logged_cause = cause;
            }
            self.unless_shutdown(backoff.sleep()).await;
        }
    }

    /// Waits until the other learners have gone on without this one. If it is cut off, a group would otherwise wait for its
    /// actions until the connection times out.
    async fn departure(&self, attempt: Option<u32>) -> Status {
        self.state.learners.departure(self.learner_index, attempt).await;
        self.state.learners.disconnect(self.learner_index);
        Status::unavailable("the other learners have gone on without it")
    }

    /// Awaits `future`, or returns `None` as soon as the actor is told to shut down.
    async fn unless_shutdown<T>(&self, future: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            _ = self.shutdown.wait() => None,
            output = future => Some(output),
        }
    }

    /// Dispatches the learner's messages. Returns `Ok` when the learner sends `Finish`, and an error if the stream
    /// breaks.
    async fn receive(
        &self,
        mut incoming: Streaming<FromLearner>,
        outbox: flume::Sender<Vec<from_actor::Message>>,
    ) -> Result<(), Status> {
        let invalid = |error: ProtocolError| Status::invalid_argument(format!("it broke the protocol: {error}"));
        let mut senders_by_ticket = HashMap::<u64, flume::Sender<v1::Actions>>::new();
        let mut assembler = Assembler::default();
        while let Some(FromLearner { message }) = incoming.message().await? {
            match message {
                Some(Message::Grant(grant)) => {
                    self.state.set_env_steps(grant.env_steps);
                    let (sender, actions) = flume::bounded(1);
                    senders_by_ticket.retain(|_, sender| !sender.is_disconnected());
                    senders_by_ticket.insert(grant.ticket, sender);
                    let open = OpenGrant { grant, outbox: outbox.clone(), actions };
                    self.router.send(self.learner_index, open).map_err(invalid)?;
                }
                Some(Message::Actions(actions)) => {
                    let sent = senders_by_ticket.get(&actions.ticket).and_then(|sender| sender.try_send(actions).ok());
                    sent.ok_or_else(|| Status::aborted("it sent actions that no group was waiting for"))?;
                }
                Some(Message::Weights(chunk)) => {
                    let weights: Option<v1::Weights> = assembler.push(&chunk).map_err(invalid)?;
                    if let Some(v1::Weights { version, values, generation }) = weights
                        && let Some(model) = self.model
                    {
                        let values = unpack(&values).map_err(invalid)?;
                        model.receive_weights(generation, Weights { version, values });
                    }
                }
                Some(Message::View(view)) => {
                    let view = View::from(view);
                    if self.state.learners.learn(&view) {
                        self.router.deal(&view.members().collect::<Vec<_>>());
                    }
                }
                Some(Message::Evaluate(_)) => {
                    self.state.end_training();
                    self.wake_evaluator.try_send(()).ok();
                }
                Some(Message::Finish(_)) => return Ok(()),
                // A kind of message from a later release is ignored.
                None => {}
            }
        }
        Err(Status::unavailable("it closed the session"))
    }
}
