//! On a cluster, a learner writes its log to the job's storage, and learner 0 the job's metrics too. Training never
//! waits for that, nor fails with it.

use std::{
    io::{self, Write},
    mem,
    sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError, mpsc},
    thread,
    time::{Duration, Instant},
};

use rljob_checkpoint::{Journal, Server, Store};
use rljob_learner::LearnerStatus;
use rljob_records::{Line, METRICS, log_of, tensorboard};

const LINE_PERIOD: Duration = Duration::from_secs(1);
const FLUSH_PERIOD: Duration = Duration::from_secs(10);
/// A learner that is being replaced must not linger for a storage that is out of reach.
const LAST_FLUSH_PATIENCE: Duration = Duration::from_secs(3);
/// Of the log, between two visits of the thread. It is also all that a worker without that thread ever holds.
const MOST_LOG_BYTES: usize = 64 << 10;

static LOG: Mutex<Vec<u8>> = Mutex::new(Vec::new());
/// Asks for the last flush. The sender that goes with the request is dropped when that is done.
static FINISH: OnceLock<mpsc::Sender<mpsc::Sender<()>>> = OnceLock::new();

fn log() -> MutexGuard<'static, Vec<u8>> {
    LOG.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Standard error, with a copy for the storage.
pub struct Log;

impl Write for Log {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        if let Some(mut log) = Some(log()).filter(|log| log.len() < MOST_LOG_BYTES) {
            log.extend_from_slice(line);
        }
        io::stderr().write_all(line).map(|()| line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub fn keep(server: Option<Server>, folder: &str, learner: u32, board: Arc<LearnerStatus>) {
    // The learner itself reports a storage that cannot be opened.
    let Ok(store) = Store::open_through(server.as_ref(), folder) else { return };
    let (finish, asked) = mpsc::channel();
    FINISH.set(finish).ok();
    let work = move || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let (mut scribe, mut flushed) = (Scribe::new(&store, learner), Instant::now());
        loop {
            let last = asked.recv_timeout(LINE_PERIOD);
            scribe.note(&board, last.is_ok());
            // Until the learner has a state, the folder may turn out to be another's.
            if (last.is_ok() || flushed.elapsed() >= FLUSH_PERIOD) && board.glance().progress.is_some() {
                runtime.block_on(scribe.flush());
                flushed = Instant::now();
            }
            if last.is_ok() {
                return io::Result::Ok(());
            }
        }
    };
    thread::Builder::new().name("records".into()).spawn(work).ok();
}

pub fn finish() {
    let (done, awaited) = mpsc::channel();
    if FINISH.get().is_some_and(|finish| finish.send(done).is_ok()) {
        awaited.recv_timeout(LAST_FLUSH_PATIENCE).ok();
    }
}

struct Scribe {
    log: Journal,
    /// `metrics.jsonl`, and TensorBoard's events.
    metrics: Option<[Journal; 2]>,
    /// When the job ends, its actors leave before the last line is written.
    actors: u32,
    is_failing: bool,
}

impl Scribe {
    fn new(store: &Store, learner: u32) -> Self {
        let metrics = (learner == 0).then(|| {
            let (name, header) = tensorboard::begin();
            let mut events = Journal::new(store, name);
            events.add(&header);
            [Journal::new(store, METRICS.into()), events]
        });
        let log = Journal::new(store, log_of(format_args!("learner-{learner}")));
        Self { log, metrics, actors: 0, is_failing: false }
    }

    fn note(&mut self, board: &LearnerStatus, is_last: bool) {
        self.log.add(&mem::take(&mut *log()));
        let Some([lines, events]) = &mut self.metrics else { return };
        let glance = board.glance();
        self.actors = (glance.actors as u32).max(if is_last { self.actors } else { 0 });
        if let Some(progress) = glance.progress.filter(|progress| progress.updates > 0) {
            let metrics = glance.metrics.into_iter().map(|(name, value)| (name.into(), value)).collect();
            let line = Line { progress, actors: self.actors, metrics };
            lines.add(line.to_json().as_bytes());
            events.add(&tensorboard::event(&line));
        }
    }

    async fn flush(&mut self) {
        let mut failure = None;
        for journal in self.metrics.iter_mut().flatten().chain([&mut self.log]) {
            failure = journal.flush().await.err().or(failure);
        }
        let was_failing = mem::replace(&mut self.is_failing, failure.is_some());
        if let Some(error) = failure.filter(|_| !was_failing) {
            tracing::warn!("the metrics and the log are held back, and will be tried again: {error}");
        }
    }
}
