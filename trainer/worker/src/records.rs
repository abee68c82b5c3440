//! The thread that writes a learner's log to the job's storage on a cluster. While the learner leads, it also writes the
//! job's metrics. Training never waits for this thread, and continues if its writes fail.

use std::{
    io::{self, Write},
    mem,
    sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError, mpsc},
    thread,
    time::{Duration, Instant},
};

use rljob_checkpoint::{CheckpointManager, Error, Journal, Store};
use rljob_learner::LearnerStatus;
use rljob_records::{Line, METRICS, log_path, tensorboard};

use crate::tracking::JobTracker;

const SAMPLE_INTERVAL: Duration = Duration::from_secs(1);
const FLUSH_INTERVAL: Duration = Duration::from_secs(10);
/// A learner that has led until this recently may write its last metrics after its successor has claimed the storage. The
/// successor's first flush comes later, so the lines stay in order.
const HANDOVER_TIME: Duration = Duration::from_secs(5);
/// This is short, because an unreachable storage must not delay the exit of a learner that is being replaced.
const FINAL_FLUSH_TIMEOUT: Duration = Duration::from_secs(3);
/// Log lines beyond this size are not stored until the thread next empties the buffer. This also bounds the buffer in a
/// worker that has no such thread.
const MAX_BUFFERED_LOG_BYTES: usize = 64 << 10;

static LOG_BUFFER: Mutex<Vec<u8>> = Mutex::new(Vec::new());
/// Requests the final flush. A request is a sender, which the thread drops when the flush is done.
static FINISH_REQUESTS: OnceLock<mpsc::Sender<mpsc::Sender<()>>> = OnceLock::new();

fn log_buffer() -> MutexGuard<'static, Vec<u8>> {
    LOG_BUFFER.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Writes log lines to standard error, and buffers a copy for the job's storage.
pub struct LogWriter;

impl Write for LogWriter {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let mut buffer = log_buffer();
        if buffer.len() < MAX_BUFFERED_LOG_BYTES {
            buffer.extend_from_slice(line);
        }
        drop(buffer);
        io::stderr().write_all(line).map(|()| line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Starts the thread. It passes the metrics on to any `tracker`, once they are stored.
pub fn start(store: Store, learner: u32, status: Arc<LearnerStatus>, tracker: Option<Arc<JobTracker>>) {
    let (finish, finish_requests) = mpsc::channel();
    FINISH_REQUESTS.set(finish).ok();
    let work = move || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let mut writer = RecordWriter::new(store, learner, status.clone(), tracker);
        let mut last_flush = Instant::now();
        loop {
            // The request stays alive until after the flush, since dropping it lets the process exit.
            let finish_request = finish_requests.recv_timeout(SAMPLE_INTERVAL);
            let (is_final, leads) = (finish_request.is_ok(), status.leads());
            let has_stepped_down = !leads && writer.metrics.is_some();
            if leads && writer.metrics.is_none() {
                writer.begin_metrics();
                last_flush = Instant::now();
            }
            writer.sample(leads, is_final);
            // Nothing is written until the learner has its training state, since the folder may belong to another job.
            if (is_final || has_stepped_down || last_flush.elapsed() >= FLUSH_INTERVAL) && status.claim().is_some() {
                runtime.block_on(writer.flush());
                last_flush = Instant::now();
            }
            if has_stepped_down {
                writer.end_metrics();
            }
            if is_final {
                return io::Result::Ok(());
            }
        }
    };
    thread::Builder::new().name("records".into()).spawn(work).ok();
}

/// Has the thread, if there is one, flush for the last time, and waits up to [`FINAL_FLUSH_TIMEOUT`] for that.
pub fn finish() {
    let (done_sender, done_receiver) = mpsc::channel();
    if FINISH_REQUESTS.get().is_some_and(|finish| finish.send(done_sender).is_ok()) {
        done_receiver.recv_timeout(FINAL_FLUSH_TIMEOUT).ok();
    }
}

struct RecordWriter {
    store: Store,
    status: Arc<LearnerStatus>,
    log: Journal,
    /// `metrics.jsonl` and TensorBoard's event file, while this learner leads.
    metrics: Option<[Journal; 2]>,
    /// The number of actors in the previous sample. The final sample reuses it, because the actors have left by then.
    actors: u32,
    /// The training time in the previous sample, and when that last changed.
    last_advance: (f64, Instant),
    is_failing: bool,
    /// The tracker, with the lines that it gets once they are stored.
    tracker: Option<(Arc<JobTracker>, Vec<u8>)>,
}

impl RecordWriter {
    fn new(store: Store, learner: u32, status: Arc<LearnerStatus>, tracker: Option<Arc<JobTracker>>) -> Self {
        Self {
            log: Journal::new(&store, log_path(format_args!("learner-{learner}"))),
            store,
            status,
            metrics: None,
            actors: 0,
            last_advance: (0., Instant::now()),
            is_failing: false,
            tracker: tracker.map(|tracker| (tracker, Vec::new())),
        }
    }

    /// Each time of leading gets new journals, whose parts follow those of the leaders in between.
    fn begin_metrics(&mut self) {
        let (name, header) = tensorboard::new_file(tensorboard::FOLDER);
        let mut events = Journal::new(&self.store, name);
        events.add(&header);
        self.metrics = Some([Journal::new(&self.store, METRICS.into()), events]);
    }

    fn end_metrics(&mut self) {
        self.metrics = None;
        if let Some((tracker, unstored)) = &mut self.tracker {
            tracker.stop();
            unstored.clear();
        }
    }

    /// Moves the buffered log into its journal and, if the learner `leads`, one line of current metrics into theirs.
    fn sample(&mut self, leads: bool, is_final: bool) {
        self.log.add(&mem::take(&mut *log_buffer()));
        let Some([lines, events]) = self.metrics.as_mut().filter(|_| leads) else { return };
        let snapshot = self.status.snapshot();
        self.actors = (snapshot.actors as u32).max(if is_final { self.actors } else { 0 });
        if let Some(progress) = snapshot.progress.filter(|progress| progress.work_done() > 0) {
            if progress.seconds != self.last_advance.0 {
                self.last_advance = (progress.seconds, Instant::now());
            }
            let metrics = snapshot.metrics.into_iter().collect();
            let line = Line { progress, actors: self.actors, metrics };
            let text = line.to_json();
            if lines.add(text.as_bytes())
                && let Some((_, unstored)) = &mut self.tracker
            {
                unstored.extend_from_slice(text.as_bytes());
            }
            events.add(&tensorboard::event(&line));
        }
    }

    /// Drops the metrics if later learners have taken over, as they have when this one was cut off.
    async fn authorize_metrics(&mut self) -> Result<(), Error> {
        let Some(claim) = self.status.claim().filter(|_| self.metrics.is_some()) else { return Ok(()) };
        match (CheckpointManager { store: self.store.clone() }).authorize(&claim).await {
            Err(Error::Fenced { view, is_same_epoch }) => {
                self.status.mark_fenced(view);
                if !is_same_epoch || self.last_advance.1.elapsed() > HANDOVER_TIME {
                    self.end_metrics();
                }
            }
            Err(Error::Superseded) => self.end_metrics(),
            other => return other,
        }
        Ok(())
    }

    async fn flush(&mut self) {
        let mut failure = self.authorize_metrics().await.err();
        for journal in self.metrics.as_mut().filter(|_| failure.is_none()).into_iter().flatten().chain([&mut self.log])
        {
            failure = journal.flush().await.err().or(failure);
        }
        if let Some((tracker, unstored)) =
            self.tracker.as_mut().filter(|(_, lines)| failure.is_none() && !lines.is_empty())
        {
            tracker.add_stored(&mem::take(unstored)).await;
        }
        let was_failing = mem::replace(&mut self.is_failing, failure.is_some());
        if let Some(error) = failure.filter(|_| !was_failing) {
            tracing::warn!("the metrics and the log are held back, and will be tried again: {error}");
        }
    }
}
