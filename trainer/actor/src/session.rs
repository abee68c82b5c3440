//! The stream to one learner, and bringing it back when it breaks.

use std::{collections::HashMap, time::Duration};

use futures::{StreamExt, stream};
use rljob_proto::{
    ATTEMPT_HEADER, ProtocolError,
    auth::Connection,
    chunks::Assembler,
    packing::unpack,
    root_cause,
    v1::{self, FromActor, FromLearner, Hello, Leave, acting_client::ActingClient, from_actor, from_learner::Message},
};
use tokio::sync::SetOnce;
use tonic::{Code, Response, Status, Streaming};

use crate::{
    ActorError,
    local::{SharedModel, Weights},
    news::Newsroom,
    orders::{Order, Router},
};

const RETRY: (Duration, Duration) = (Duration::from_millis(50), Duration::from_secs(1));
const OUTBOX: usize = 16;

pub struct Session<'a> {
    pub learner: &'a str,
    pub hello: &'a Hello,
    pub router: &'a Router,
    pub model: Option<&'a SharedModel>,
    /// Cuts the evaluator's rest short.
    pub alarm: &'a flume::Sender<()>,
    pub news: &'a Newsroom,
    pub leaving: &'a SetOnce<()>,
}

fn attempt<T>(response: &Response<T>) -> u32 {
    response.metadata().get(ATTEMPT_HEADER).and_then(|value| value.to_str().ok()?.parse().ok()).unwrap_or(0)
}

impl Session<'_> {
    /// Returns when the learner says that the job is over, or has no more use for an actor that is leaving.
    pub async fn keep(self, mut client: ActingClient<Connection>) -> Result<(), ActorError> {
        let learner = self.learner;
        let (mut newest, mut pause, mut logged) = (0, RETRY.0, String::new());
        loop {
            let (outbox, outgoing) = flume::bounded(OUTBOX);
            let hello = stream::iter([from_actor::Message::Hello(self.hello.clone())]);
            let messages = hello.chain(outgoing.into_stream().flat_map(stream::iter));
            let opening = client.session(messages.map(|message| FromActor { message: Some(message) }));
            let status = match self.unless_leaving(opening).await {
                None => return Ok(()),
                Some(Ok(response)) if attempt(&response) < newest => Status::unavailable("it has been replaced"),
                Some(Ok(response)) => {
                    tracing::info!(learner, "connected");
                    (newest, pause) = (attempt(&response), RETRY.0);
                    let leave = async {
                        self.leaving.wait().await;
                        outbox.send_async(vec![from_actor::Message::Leave(Leave {})]).await.ok();
                        std::future::pending().await
                    };
                    tokio::select! {
                        ended = self.relay(response.into_inner(), outbox.clone()) => match ended {
                            Ok(()) => return Ok(()),
                            Err(status) => status,
                        },
                        never = leave => never,
                    }
                }
                Some(Err(status)) => status,
            };

            let cause = root_cause(&status);
            // A wrong token is retried: a stale name can point at another job's learner for a while.
            if matches!(status.code(), Code::InvalidArgument | Code::OutOfRange | Code::Unimplemented) {
                return Err(ActorError::Refused { learner: learner.into(), cause });
            }
            if cause != logged && !self.leaving.initialized() {
                tracing::info!(learner, cause, "waiting for the learner");
                logged = cause;
            }
            self.unless_leaving(tokio::time::sleep(pause)).await;
            pause = RETRY.1.min(pause * 2);
        }
    }

    async fn unless_leaving<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            _ = self.leaving.wait() => None,
            done = work => Some(done),
        }
    }

    async fn relay(
        &self,
        mut incoming: Streaming<FromLearner>,
        outbox: flume::Sender<Vec<from_actor::Message>>,
    ) -> Result<(), Status> {
        let broken = |error: ProtocolError| Status::invalid_argument(format!("it broke the protocol: {error}"));
        let mut open = HashMap::<u64, flume::Sender<v1::Actions>>::new();
        let mut assembler = Assembler::default();
        while let Some(FromLearner { message }) = incoming.message().await? {
            match message {
                Some(Message::Grant(grant)) => {
                    self.news.set_env_steps(grant.env_steps);
                    let (sender, actions) = flume::bounded(1);
                    open.retain(|_, sender| !sender.is_disconnected());
                    open.insert(grant.ticket, sender);
                    self.router.send(Order { grant, outbox: outbox.clone(), actions }).map_err(broken)?;
                }
                Some(Message::Actions(actions)) => {
                    let delivered = open.get(&actions.ticket).and_then(|group| group.try_send(actions).ok());
                    delivered.ok_or_else(|| Status::aborted("it sent actions that no group was waiting for"))?;
                }
                Some(Message::Weights(chunk)) => {
                    let weights: Option<v1::Weights> = assembler.push(&chunk).map_err(broken)?;
                    if let Some((v1::Weights { version, values, generation }, model)) = weights.zip(self.model) {
                        model.offer(generation, Weights { version, values: unpack(&values).map_err(broken)? });
                    }
                }
                Some(Message::Evaluate(_)) => {
                    self.news.end_training();
                    self.alarm.try_send(()).ok();
                }
                Some(Message::Finish(_)) => return Ok(()),
                // A kind of message from a later release.
                None => {}
            }
        }
        Err(Status::unavailable("it closed the session"))
    }
}
