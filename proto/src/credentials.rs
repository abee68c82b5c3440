//! How a job's gRPC clients and servers prove to each other that they have the job's token.

use std::{fmt, time::Duration};

use ring::hmac;
use rljob_config::worker::Transport;
use subtle::ConstantTimeEq;
use tonic::{
    Request, Status,
    metadata::AsciiMetadataValue,
    service::{Interceptor, interceptor::InterceptedService},
    transport::{Channel, Endpoint, Server},
};

use crate::certificates::Certificates;

const HEADER: &str = "authorization";

/// The time for opening a connection, with its TLS handshake.
pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(4);
/// How often an idle peer is pinged.
pub const KEEP_ALIVE_INTERVAL: Duration = Duration::from_secs(5);
/// How long a peer has to answer a ping before it counts as lost.
pub const KEEP_ALIVE_TIMEOUT: Duration = Duration::from_secs(20);
/// The HTTP/2 flow-control window. It is large so that a large observation does not wait for acknowledgements.
pub const WINDOW_BYTES: u32 = 16 << 20;

/// An authenticated connection to one of a job's servers.
pub type Connection = InterceptedService<Channel, Credentials>;

#[derive(Debug, thiserror::Error)]
pub enum ConnectError {
    #[error("the job's token must be printable ASCII, and not empty")]
    Token,
    #[error("the job's certificates cannot be made: {0}")]
    Certificates(#[from] rcgen::Error),
    #[error("{0:?} is not a learner's host:port")]
    Address(String),
}

/// Returns a random token of 256 bits.
pub fn generate_token() -> Result<String, getrandom::Error> {
    let mut bytes = [0u8; 32];
    getrandom::fill(&mut bytes)?;
    Ok(hex::encode(bytes))
}

/// Returns the token of the job with this UID. Neither `key` nor another job's token can be worked out from it.
pub fn derive_token(key: &[u8], uid: &str) -> String {
    hex::encode(hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), uid.as_bytes()))
}

#[derive(Clone)]
pub enum Credentials {
    /// The token never leaves the process.
    MutualTls(Certificates),
    /// Each call carries the token in this header value.
    Bearer(AsciiMetadataValue),
}

impl Credentials {
    pub fn new(token: &str, transport: Transport) -> Result<Self, ConnectError> {
        if token.is_empty() || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(ConnectError::Token);
        }
        if transport == Transport::MutualTls {
            return Ok(Self::MutualTls(Certificates::issue(token)?));
        }
        let mut value: AsciiMetadataValue = format!("Bearer {token}").parse().map_err(|_| ConnectError::Token)?;
        value.set_sensitive(true);
        Ok(Self::Bearer(value))
    }

    /// Returns a connection that is opened on first use, and resolves the name again on each reconnection. This must be
    /// called inside a Tokio runtime.
    pub fn connect(&self, address: &str) -> Result<Connection, ConnectError> {
        let endpoint = match self {
            Self::MutualTls(certificates) => Endpoint::from_shared(format!("https://{address}"))
                .and_then(|endpoint| endpoint.tls_config(certificates.client())),
            Self::Bearer(_) => Endpoint::from_shared(format!("http://{address}")),
        };
        let channel = endpoint
            .map_err(|_| ConnectError::Address(address.into()))?
            .connect_timeout(CONNECT_TIMEOUT)
            .http2_keep_alive_interval(KEEP_ALIVE_INTERVAL)
            .keep_alive_timeout(KEEP_ALIVE_TIMEOUT)
            .initial_stream_window_size(WINDOW_BYTES)
            .initial_connection_window_size(WINDOW_BYTES)
            .connect_lazy();
        Ok(InterceptedService::new(channel, self.clone()))
    }

    /// Returns the builder of a server, and an interceptor that all of its services must be behind. Together they
    /// refuse any client without the token.
    pub fn server(&self) -> (Server, impl Interceptor + Clone + use<>) {
        let (server, expected) = match self {
            Self::MutualTls(certificates) => {
                (Server::builder().tls_config(certificates.server()).expect("the certificates are well formed"), None)
            }
            Self::Bearer(value) => (Server::builder(), Some(value.clone())),
        };
        let guard = move |request: Request<()>| match (&expected, request.metadata().get(HEADER)) {
            (None, _) => Ok(request),
            (Some(expected), Some(given)) if given.as_bytes().ct_eq(expected.as_bytes()).into() => Ok(request),
            _ => Err(Status::unauthenticated("the call does not carry this job's token")),
        };
        (server, guard)
    }
}

impl Interceptor for Credentials {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        if let Self::Bearer(value) = self {
            request.metadata_mut().insert(HEADER, value.clone());
        }
        Ok(request)
    }
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Credentials(hidden)")
    }
}
