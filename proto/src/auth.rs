//! Authentication by the job's token: clients add it to each call, and servers check it.

use std::{fmt, time::Duration};

use subtle::ConstantTimeEq;
use tonic::{
    Request, Status,
    metadata::AsciiMetadataValue,
    service::{Interceptor, interceptor::InterceptedService},
    transport::{Channel, Endpoint},
};

const HEADER: &str = "authorization";

/// How often an idle peer is pinged.
pub const KEEP_ALIVE_INTERVAL: Duration = Duration::from_secs(5);
/// How long a peer has to answer a ping before it counts as lost.
pub const KEEP_ALIVE_TIMEOUT: Duration = Duration::from_secs(20);
/// The HTTP/2 flow-control window. It is large so that a large observation does not wait for acknowledgements.
pub const WINDOW_BYTES: u32 = 16 << 20;

/// A connection to a learner whose calls carry the token.
pub type Connection = InterceptedService<Channel, Token>;

#[derive(Debug, thiserror::Error)]
pub enum ConnectError {
    #[error("the job's token must be printable ASCII, and not empty")]
    Token,
    #[error("{0:?} is not a learner's host:port")]
    Address(String),
}

/// A job's bearer token. As an interceptor, it adds itself to outgoing calls.
#[derive(Clone)]
pub struct Token(AsciiMetadataValue);

impl Token {
    pub fn new(secret: &str) -> Result<Self, ConnectError> {
        if secret.is_empty() || !secret.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(ConnectError::Token);
        }
        let mut value: AsciiMetadataValue = format!("Bearer {secret}").parse().map_err(|_| ConnectError::Token)?;
        value.set_sensitive(true);
        Ok(Self(value))
    }

    /// Returns a random secret for a new job.
    pub fn generate() -> Result<String, getrandom::Error> {
        let mut bytes = [0u8; 32];
        getrandom::fill(&mut bytes)?;
        Ok(bytes.iter().map(|byte| format!("{byte:02x}")).collect())
    }

    /// Returns a connection that is opened on first use, and resolves the name again on each reconnection. This must be
    /// called inside a Tokio runtime.
    pub fn connect(&self, address: &str) -> Result<Connection, ConnectError> {
        let channel = Endpoint::from_shared(format!("http://{address}"))
            .map_err(|_| ConnectError::Address(address.into()))?
            .connect_timeout(Duration::from_secs(3))
            .http2_keep_alive_interval(KEEP_ALIVE_INTERVAL)
            .keep_alive_timeout(KEEP_ALIVE_TIMEOUT)
            .initial_stream_window_size(WINDOW_BYTES)
            .initial_connection_window_size(WINDOW_BYTES)
            .connect_lazy();
        Ok(InterceptedService::new(channel, self.clone()))
    }

    /// Returns an interceptor that refuses incoming calls without this token.
    pub fn server_interceptor(&self) -> impl Interceptor + Clone + use<> {
        let expected = self.0.clone();
        move |request: Request<()>| match request.metadata().get(HEADER) {
            Some(given) if given.as_bytes().ct_eq(expected.as_bytes()).into() => Ok(request),
            _ => Err(Status::unauthenticated("the call does not carry this job's token")),
        }
    }
}

impl Interceptor for Token {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        request.metadata_mut().insert(HEADER, self.0.clone());
        Ok(request)
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Token(hidden)")
    }
}
