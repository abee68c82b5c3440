//! Turns each actor's stream into events for the serving thread.

use std::sync::atomic::{AtomicU64, Ordering};

use flume::{SendError, Sender};
use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use rljob_proto::v1::{FromActor, FromLearner, acting_server::Acting};
use tonic::{Code, Request, Response, Status, Streaming};

use crate::serving::{Event, Outbox, SessionId};

pub struct Service {
    events: Sender<Event>,
    sessions: AtomicU64,
}

impl Service {
    pub fn new(events: Sender<Event>) -> Self {
        Self { events, sessions: AtomicU64::new(0) }
    }
}

#[tonic::async_trait]
impl Acting for Service {
    type SessionStream = BoxStream<'static, Result<FromLearner, Status>>;

    async fn session(&self, request: Request<Streaming<FromActor>>) -> Result<Response<Self::SessionStream>, Status> {
        let session = SessionId(self.sessions.fetch_add(1, Ordering::Relaxed));
        let (outbox, outgoing) = Outbox::new();
        tokio::spawn(relay(session, request.into_inner(), outbox, self.events.clone()));
        let messages = outgoing.into_stream().flat_map(stream::iter);
        Ok(Response::new(messages.map(|message| message.map(|inner| FromLearner { message: Some(inner) })).boxed()))
    }
}

/// Fails only when the serving thread has stopped.
async fn relay(
    session: SessionId,
    mut incoming: Streaming<FromActor>,
    outbox: Outbox,
    events: Sender<Event>,
) -> Result<(), SendError<Event>> {
    events.send_async(Event::Opened { session, outbox }).await?;
    let refusal = loop {
        match incoming.message().await {
            Ok(Some(FromActor { message: Some(message) })) => {
                events.send_async(Event::Message { session, message }).await?;
            }
            // A kind of message from a later release.
            Ok(Some(_)) => {}
            Ok(None) => break None,
            Err(status) => break (status.code() == Code::OutOfRange).then_some(status),
        }
    };
    events.send_async(Event::Closed { session, refusal }).await
}
