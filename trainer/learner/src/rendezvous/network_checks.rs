//! The network checks at the start of a generation: whether each learner is reachable, and the all-reduce bandwidth.

use std::{
    net::{IpAddr, SocketAddr, TcpListener, TcpStream},
    thread,
    time::{Duration, Instant},
};

use rljob_agent::AgentError;
use rljob_torch::{Collective, CollectiveError, Store};
use tch::{Device, Kind, Tensor};

use crate::error::LearnerError;

/// How long a probe is retried. A NetworkPolicy can take this long to reach the node of a new pod.
const PROBE_TIMEOUT: Duration = Duration::from_secs(30);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const RETRY_DELAY: Duration = Duration::from_millis(250);
const BANDWIDTH_ROUNDS: u32 = 3;

/// Starts a thread that accepts connections and closes them, and returns its probe address. The kernel chooses the
/// port, as it does for Gloo and NCCL.
pub fn listen_for_probes(address: IpAddr) -> std::io::Result<SocketAddr> {
    let listener = TcpListener::bind((address, 0))?;
    let probe_address = listener.local_addr()?;
    let accept = move || {
        for connection in listener.incoming() {
            // An error may be temporary, such as a lack of file descriptors.
            if connection.is_err() {
                thread::sleep(RETRY_DELAY);
            }
        }
    };
    thread::Builder::new().name("probe".into()).spawn(accept)?;
    Ok(probe_address)
}

/// Connects to the probe address of `learner`, and calls `on_failure` after each failed try.
///
/// It gives up when `store` closes, which means that the generation has ended. Unless `retry_forever` is set, it also
/// gives up after [`PROBE_TIMEOUT`].
pub fn probe(
    learner: u32,
    address: SocketAddr,
    retry_forever: bool,
    store: &dyn Store,
    on_failure: impl Fn(String),
) -> Result<(), LearnerError> {
    let deadline = Instant::now() + PROBE_TIMEOUT;
    while let Err(error) = TcpStream::connect_timeout(&address, CONNECT_TIMEOUT) {
        if store.is_closed() {
            return Err(LearnerError::generation_ended());
        }
        if !retry_forever && Instant::now() > deadline {
            let message = format!("learner {learner} cannot be reached at {address}: {error}");
            return Err(LearnerError::PeerUnreachable(message));
        }
        on_failure(format!("a connection to learner {learner} at {address} ({error})"));
        thread::sleep(RETRY_DELAY);
    }
    Ok(())
}

/// Returns the size of a buffer divided by the time of its fastest all-reduce, in bytes per second.
pub fn measure_bandwidth(ranks: &mut dyn Collective, device: Device) -> Result<u64, AgentError> {
    // Measuring a fast link needs a large buffer, but the buffer counts against the GPU's memory budget.
    let values: i64 = if device.is_cuda() { 4 << 20 } else { 1 << 18 };
    let mut fastest = Duration::MAX;
    for _ in 0..BANDWIDTH_ROUNDS {
        let mut ones = Tensor::f_ones([values], (Kind::Float, device))?;
        let start = Instant::now();
        ranks.all_reduce(&mut ones)?;
        let last = ones.f_double_value(&[-1])?;
        fastest = fastest.min(start.elapsed());
        if last != ranks.size() as f64 {
            return Err(CollectiveError(format!("{} ranks summed their ones to {last}", ranks.size())).into());
        }
    }
    ranks.confirm()?;
    Ok((4. * values as f64 / fastest.as_secs_f64()) as u64)
}
