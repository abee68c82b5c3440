//! A TCP proxy between an actor and a learner, which counts bytes and can delay them.

use std::{
    io::{Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering::Relaxed},
        mpsc,
    },
    thread,
    time::{Duration, Instant},
};

const RECORDED_BYTES: u64 = 1 << 20;

pub struct Proxy {
    pub address: String,
    traffic: Arc<Traffic>,
}

#[derive(Default)]
struct Traffic {
    bytes: AtomicU64,
    /// The first [`RECORDED_BYTES`] bytes.
    start: Mutex<Vec<u8>>,
}

impl Proxy {
    /// Starts a proxy to `learner` that adds `delay` in each direction.
    pub fn to(learner: &str, delay: Duration) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").expect("a free port");
        let proxy = Self { address: listener.local_addr().expect("an address").to_string(), traffic: Arc::default() };
        let learner = learner.to_owned();
        let traffic = proxy.traffic.clone();
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let Ok(upstream) = TcpStream::connect(&learner) else { continue };
                forward(&client, &upstream, delay, traffic.clone());
                forward(&upstream, &client, delay, traffic.clone());
            }
        });
        proxy
    }

    /// Returns the number of bytes forwarded in both directions together.
    pub fn bytes(&self) -> u64 {
        self.traffic.bytes.load(Relaxed)
    }

    /// Returns whether `text` was among the first bytes forwarded.
    pub fn has_seen(&self, text: &[u8]) -> bool {
        self.traffic.start.lock().expect("no thread has panicked").windows(text.len()).any(|bytes| bytes == text)
    }
}

fn forward(from: &TcpStream, to: &TcpStream, delay: Duration, traffic: Arc<Traffic>) {
    let [mut from, mut to] = [from, to].map(|stream| stream.try_clone().expect("a second handle"));
    to.set_nodelay(true).expect("a TCP socket");
    let (sender, queue) = mpsc::channel();
    thread::spawn(move || {
        let mut buffer = vec![0; 1 << 18];
        while let Ok(count @ 1..) = from.read(&mut buffer) {
            if traffic.bytes.fetch_add(count as u64, Relaxed) < RECORDED_BYTES {
                traffic.start.lock().expect("no thread has panicked").extend_from_slice(&buffer[..count]);
            }
            sender.send((Instant::now() + delay, buffer[..count].to_vec())).ok();
        }
    });
    thread::spawn(move || {
        for (due, data) in queue {
            thread::sleep(due.saturating_duration_since(Instant::now()));
            to.write_all(&data).ok();
        }
        to.shutdown(Shutdown::Both).ok();
    });
}
