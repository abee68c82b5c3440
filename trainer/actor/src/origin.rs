//! Asks the learners for the job's step count and version of defaults, which an actor needs to create its environments.

use std::time::Duration;

use futures::future::select_all;
use rljob_config::worker::Addresses;
use rljob_proto::{
    credentials::Credentials,
    root_cause,
    v1::{GetOriginRequest, Origin, acting_client::ActingClient},
};

use crate::{backoff::Backoff, error::ActorError};

const FIRST_RETRY_DELAY: Duration = Duration::from_millis(20);

/// Returns the first answer of any learner. There is no timeout, because the job's runner enforces the deadline.
pub async fn fetch_origin(learners: &Addresses, credentials: &Credentials) -> Result<Origin, ActorError> {
    select_all((0..learners.count()).map(|index| Box::pin(ask(learners.of(index), credentials)))).await.0
}

async fn ask(learner: String, credentials: &Credentials) -> Result<Origin, ActorError> {
    let mut client = ActingClient::new(credentials.connect(&learner)?);
    let mut backoff = Backoff::new(FIRST_RETRY_DELAY);
    let mut logged_cause = String::new();
    loop {
        match client.get_origin(GetOriginRequest {}).await {
            Ok(origin) => return Ok(origin.into_inner()),
            Err(status) => {
                let cause = root_cause(&status);
                if cause != logged_cause {
                    tracing::info!(learner, cause, "waiting for the learner");
                    logged_cause = cause;
                }
            }
        }
        backoff.sleep().await;
    }
}
