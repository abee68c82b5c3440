//! The devices that a learner infers on, each with its copy of the model.

use std::{
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use flume::Sender;
use rljob_agent::{AgentError, Replica};
use rljob_config::{Settings, worker::Device};
use rljob_core::{
    BoxError,
    policy::Decisions,
    recorder::{Inference, Recorder},
    seed::Key,
    space::Spaces,
};
use rljob_torch::device::{Work, take_stream};

use super::Event;
use crate::{LearnerError, LearnerStatus, board::Published, torch_device};

const MAX_BATCH_BYTES: usize = 64 << 20;
const LONGEST_WAIT: Duration = Duration::from_millis(5);

/// Groups of environments, each with its ticket.
pub type Groups = Vec<(u64, Recorder)>;

/// When an inference batch closes: at this size or after this wait, whichever is first.
#[derive(Clone, Copy, Debug)]
pub struct Batching {
    pub rows: usize,
    pub wait: Duration,
}

struct Station {
    policy: Box<dyn Replica>,
    device: tch::Device,
    /// The generation and the version in the policy.
    loaded: Option<(u64, u64)>,
    inference: Inference,
    board: Arc<LearnerStatus>,
    /// How many stations work side by side.
    peers: u32,
}

/// The time that `policy` takes for so many observations of so many `bytes`.
fn try_batch(policy: &mut dyn Replica, rows: usize, bytes: usize) -> Result<Duration, BoxError> {
    let (keys, mut state, start) = (vec![Key(0); rows], vec![0.; rows * policy.state_size()], Instant::now());
    policy.act(&vec![0; rows * bytes], &keys, &mut state, &mut Decisions::default())?;
    Ok(start.elapsed())
}

/// How many observations of so many `bytes` fit in memory at once, up to `limit` and to what is worth batching.
pub fn largest_batch(policy: &mut dyn Replica, bytes: usize, limit: Option<usize>) -> Result<usize, BoxError> {
    let mut rows = limit.unwrap_or(policy.most_rows()).min(MAX_BATCH_BYTES.div_ceil(bytes));
    while let Err(fault) = try_batch(policy, rows, bytes) {
        if rows == 1 || !matches!(fault.downcast_ref(), Some(AgentError::OutOfMemory(_))) {
            return Err(fault);
        }
        rows /= 2;
    }
    Ok(rows)
}

impl Station {
    /// Finds how large a batch fits in memory, and what a call costs however small it is. To wait longer than that for
    /// more rows cannot pay.
    fn rehearse(&mut self, bytes: usize) -> Result<Batching, BoxError> {
        let (policy, limit) = (self.policy.as_mut(), self.board.notes().inference_rows);
        let rows = largest_batch(policy, bytes, limit)?;
        let wait = (0..3).try_fold(LONGEST_WAIT, |least, _| try_batch(policy, 1, bytes).map(|time| time.min(least)))?;
        tracing::info!(rows, ?wait, "inference batches close at this size, or after this wait");
        if self.device.is_cuda() {
            self.inference = Inference::in_parts_of(rows);
        }
        Ok(Batching { rows, wait })
    }

    fn decide(&mut self, weights: &Published, mut groups: Groups) -> Result<Groups, BoxError> {
        let start = Instant::now();
        let loading = (weights.generation, weights.version);
        if self.loaded.replace(loading) != Some(loading) {
            self.policy.adopt(&weights.snapshot)?;
        }
        let mut recorders: Vec<_> = groups.iter_mut().map(|(_, recorder)| recorder).collect();
        self.inference.decide(self.policy.as_mut(), weights.version, &mut recorders)?;
        self.board.add_inference(start.elapsed() / self.peers);
        Ok(groups)
    }
}

enum Place {
    /// One CPU infers on the serving thread, since a hand-over would cost more than a small network does.
    Here(Station),
    /// A thread for each device. Whichever is free takes the next batch, so a faster one does more.
    Apart(Sender<(Published, Groups)>),
}

pub struct Stations {
    place: Place,
    pub batching: Batching,
    pub count: usize,
    idle: usize,
}

impl Stations {
    pub fn new(
        settings: &Settings,
        spaces: &Spaces,
        devices: &[Device],
        board: &Arc<LearnerStatus>,
        events: &Sender<Event>,
    ) -> Result<Self, LearnerError> {
        let count = devices.len();
        let builder = |device| {
            let (settings, spaces, board, device) =
                (settings.clone(), spaces.clone(), board.clone(), torch_device(device));
            move || {
                take_stream(device, Work::Inference)?;
                let policy = rljob_agent::policy(&settings, &spaces, device)?;
                Ok::<_, AgentError>(Station {
                    policy,
                    device,
                    loaded: None,
                    inference: Inference::default(),
                    board,
                    peers: count as u32,
                })
            }
        };
        if let [Device::Cpu] = devices {
            let mut station = builder(Device::Cpu)()?;
            let batching = station.rehearse(spaces.observation.bytes()).map_err(LearnerError::inference)?;
            return Ok(Self { batching, place: Place::Here(station), count, idle: count });
        }

        let ((jobs, queue), (ready, readiness)) = (flume::bounded::<(Published, Groups)>(count), flume::bounded(count));
        let bytes = spaces.observation.bytes();
        for &device in devices {
            let (build, queue, ready, events) = (builder(device), queue.clone(), ready.clone(), events.clone());
            let serve = move || {
                let mut station = build().map_err(|error| ready.send(Err(error.into()))).ok()?;
                ready.send(station.rehearse(bytes)).ok()?;
                queue.iter().try_for_each(|(weights, groups)| {
                    events.send(Event::Inferred(station.decide(&weights, groups))).ok()
                })
            };
            thread::Builder::new()
                .name("inference".into())
                .spawn(serve)
                .map_err(|error| LearnerError::system("run a thread", error))?;
        }
        let batchings = readiness.iter().take(count).collect::<Result<Vec<_>, _>>().map_err(LearnerError::inference)?;
        let batching = batchings.into_iter().min_by_key(|batching| batching.rows).expect("there is a device");
        Ok(Self { place: Place::Apart(jobs), batching, count, idle: count })
    }

    pub fn has_room(&self) -> bool {
        self.idle > 0
    }

    /// The answer comes at once, or else as [`Event::Inferred`]. Either way, call [`release`](Self::release) then.
    pub fn engage(&mut self, weights: &Published, groups: Groups) -> Option<Result<Groups, BoxError>> {
        self.idle -= 1;
        match &mut self.place {
            Place::Here(station) => Some(station.decide(weights, groups)),
            Place::Apart(jobs) => {
                jobs.send((weights.clone(), groups)).err().map(|_| Err("its threads have ended".into()))
            }
        }
    }

    pub fn release(&mut self) {
        self.idle += 1;
    }
}
