//! The `Acting` gRPC service. It turns each actor's stream into events for the serving thread, and answers the
//! actors' other calls from the learner's status.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering},
};

use flume::{SendError, Sender};
use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use rljob_proto::{
    ATTEMPT_HEADER,
    stacking::FrameDecoder,
    v1::{
        ActorReport, Chunk, FromActor, FromLearner, GetOriginRequest, GetWeightsRequest, Origin, SendReportResponse,
        acting_server::Acting, from_actor::Message,
    },
};
use tonic::{Code, Request, Response, Status, Streaming};

use crate::{
    serving::{Event, Outbox, SessionId},
    status::LearnerStatus,
};

pub struct ActingService {
    status: Arc<LearnerStatus>,
    events: Sender<Event>,
    next_session_id: AtomicU64,
    attempt: u32,
}

impl ActingService {
    pub fn new(status: Arc<LearnerStatus>, events: Sender<Event>, attempt: u32) -> Self {
        Self { status, events, next_session_id: AtomicU64::new(0), attempt }
    }
}

#[tonic::async_trait]
impl Acting for ActingService {
    type SessionStream = BoxStream<'static, Result<FromLearner, Status>>;
    type GetWeightsStream = BoxStream<'static, Result<Chunk, Status>>;

    async fn get_origin(&self, _: Request<GetOriginRequest>) -> Result<Response<Origin>, Status> {
        Ok(Response::new(self.status.await_origin().await))
    }

    async fn session(&self, request: Request<Streaming<FromActor>>) -> Result<Response<Self::SessionStream>, Status> {
        let session = SessionId(self.next_session_id.fetch_add(1, Ordering::Relaxed));
        let (outbox, outgoing) = Outbox::new();
        tokio::spawn(forward_messages(session, request.into_inner(), outbox, self.events.clone()));
        let messages = outgoing.into_stream().flat_map(stream::iter);
        let messages = messages.map(|message| message.map(|inner| FromLearner { message: Some(inner) }));
        let mut response = Response::new(messages.boxed());
        response.metadata_mut().insert(ATTEMPT_HEADER, self.attempt.into());
        Ok(response)
    }

    async fn send_report(&self, request: Request<ActorReport>) -> Result<Response<SendReportResponse>, Status> {
        self.status.record_score(request.get_ref().evaluation.clone().map(Into::into));
        self.status.record_actor_report(request.into_inner());
        Ok(Response::new(SendReportResponse {}))
    }

    async fn get_weights(
        &self,
        request: Request<GetWeightsRequest>,
    ) -> Result<Response<Self::GetWeightsStream>, Status> {
        self.status.record_score(request.get_ref().last_score.clone().map(Into::into));
        let weights = self.status.request_evaluation_weights().await;
        let weights = weights.ok_or_else(|| Status::failed_precondition("this learner has no weights to evaluate"))?;
        let is_unchanged = request.get_ref().unless_version == Some(weights.version);
        let chunks = if is_unchanged { Ok(Vec::new()) } else { weights.chunks() };
        let chunks = chunks.map_err(|error| Status::internal(error.to_string()))?;
        Ok(Response::new(stream::iter(chunks).map(Ok).boxed()))
    }
}

/// Forwards a session's messages to the serving thread. Fails only if that thread has stopped.
async fn forward_messages(
    session: SessionId,
    mut incoming: Streaming<FromActor>,
    outbox: Outbox,
    events: Sender<Event>,
) -> Result<(), SendError<Event>> {
    events.send_async(Event::Opened { session, outbox }).await?;
    let mut frame_decoder = FrameDecoder::default();
    let rejection = loop {
        match incoming.message().await {
            Ok(Some(FromActor { message: Some(mut message) })) => {
                let stacks = match &mut message {
                    Message::Step(step) => frame_decoder.decode(step),
                    _ => Ok(None),
                };
                match stacks {
                    Ok(stacks) => events.send_async(Event::Message { session, message, stacks }).await?,
                    Err(error) => break Some(Status::invalid_argument(error.0)),
                }
            }
            // Ignore a kind of message that a later release has added.
            Ok(Some(_)) => {}
            Ok(None) => break None,
            // These two codes mean that a message was too large or could not be decoded, which the actor is told.
            Err(status) => break matches!(status.code(), Code::OutOfRange | Code::Internal).then_some(status),
        }
    };
    events.send_async(Event::Closed { session, rejection }).await
}
