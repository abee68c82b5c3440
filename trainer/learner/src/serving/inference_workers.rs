//! The workers that run inference on a learner. Each has one device and a copy of the model.

use std::{
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use flume::Sender;
use rljob_agent::{AgentError, DevicePolicy};
use rljob_config::{Settings, worker::Device};
use rljob_core::{BoxError, inference::BatchedInference, seed::Key, space::Spaces};
use rljob_torch::device::{StreamPurpose, set_thread_stream};

use super::event::{Event, InferenceBatch};
use crate::{config::torch_device, error::LearnerError, status::LearnerStatus, weights::PublishedWeights};

const MAX_BATCH_BYTES: usize = 64 << 20;
const MAX_BATCH_WAIT: Duration = Duration::from_millis(5);

/// An inference batch is submitted once it reaches either of these limits.
#[derive(Clone, Copy, Debug)]
pub struct BatchLimits {
    pub max_rows: usize,
    pub max_wait: Duration,
}

/// Returns the time that `policy` takes for a batch of `rows` observations.
fn time_batch(policy: &mut dyn DevicePolicy, rows: usize) -> Result<Duration, BoxError> {
    let keys = vec![Key(0); rows];
    let mut state = vec![0.; rows * policy.schema().state_size];
    let observations = policy.example_observation().repeat(rows);
    let start = Instant::now();
    policy.act_after_reset(&observations, &keys, &mut state)?;
    Ok(start.elapsed())
}

/// Returns the number of observations in the largest batch that fits in memory. The result is at most `limit` or,
/// without a limit, the largest batch that is useful to the policy.
pub fn max_batch_rows(policy: &mut dyn DevicePolicy, limit: Option<usize>) -> Result<usize, BoxError> {
    let observation_bytes = policy.schema().observation_bytes;
    let mut rows = limit.unwrap_or(policy.max_batch_size()).min(MAX_BATCH_BYTES.div_ceil(observation_bytes));
    while let Err(error) = time_batch(policy, rows) {
        if rows == 1 || !matches!(error.downcast_ref(), Some(AgentError::OutOfMemory(_))) {
            return Err(error);
        }
        rows /= 2;
    }
    Ok(rows)
}

struct Worker {
    policy: Box<dyn DevicePolicy>,
    device: tch::Device,
    /// The generation and version of the weights in `policy`.
    loaded_weights: Option<(u64, u64)>,
    inference: BatchedInference,
    status: Arc<LearnerStatus>,
    /// The number of workers that run in parallel, including this one.
    worker_count: u32,
}

impl Worker {
    /// Call it on the thread that will run the worker, because that thread takes a stream of the device.
    fn new(
        settings: &Settings,
        spaces: &Spaces,
        device: Device,
        status: Arc<LearnerStatus>,
        worker_count: usize,
    ) -> Result<Self, AgentError> {
        let device = torch_device(device);
        set_thread_stream(device, StreamPurpose::Inference)?;
        Ok(Self {
            policy: rljob_agent::policy(settings, spaces, device)?,
            device,
            loaded_weights: None,
            inference: BatchedInference::default(),
            status,
            worker_count: worker_count as u32,
        })
    }

    /// Measures the largest batch that fits in memory, and the time of a call with one row. Waiting longer than that
    /// time for more rows would cost more than a second call.
    fn calibrate(&mut self) -> Result<BatchLimits, BoxError> {
        let policy = self.policy.as_mut();
        let rows = max_batch_rows(policy, self.status.max_inference_rows())?;
        let mut wait = MAX_BATCH_WAIT;
        for _ in 0..3 {
            wait = wait.min(time_batch(policy, 1)?);
        }
        tracing::info!(rows, ?wait, "inference batches close at this size, or after this wait");
        if self.device.is_cuda() {
            self.inference = BatchedInference::with_max_batch_size(rows);
        }
        Ok(BatchLimits { max_rows: rows, max_wait: wait })
    }

    /// Chooses the next actions of every group in `batch`, and stores them in the group's recorder.
    fn infer(&mut self, weights: &PublishedWeights, mut batch: InferenceBatch) -> Result<InferenceBatch, BoxError> {
        let start = Instant::now();
        let version = (weights.generation, weights.version);
        if self.loaded_weights.replace(version) != Some(version) {
            self.policy.load_snapshot(&weights.snapshot)?;
        }
        let mut recorders: Vec<_> = batch.iter_mut().map(|(_, recorder)| recorder).collect();
        self.inference.act(self.policy.as_mut(), weights.version, &mut recorders)?;
        self.status.add_inference_time(start.elapsed() / self.worker_count);
        Ok(batch)
    }
}

enum Executor {
    /// A single CPU worker runs on the serving thread, because handing a batch to another thread would take longer
    /// than a small network does. An agent in Python never does, since it may wait for the interpreter or a debugger.
    Inline(Worker),
    /// Each device has a thread. Whichever thread is free takes the next batch, so a faster device does more work.
    Threads(Sender<(PublishedWeights, InferenceBatch)>),
}

pub struct InferenceWorkers {
    executor: Executor,
    pub limits: BatchLimits,
    pub count: usize,
    idle: usize,
}

impl InferenceWorkers {
    /// Starts a worker on each of `devices`, and waits until all are calibrated.
    pub fn start(
        settings: &Settings,
        spaces: &Spaces,
        devices: &[Device],
        status: &Arc<LearnerStatus>,
        events: &Sender<Event>,
    ) -> Result<Self, LearnerError> {
        let count = devices.len();
        if devices == [Device::Cpu] && settings.python_agent().is_none() {
            let mut worker = Worker::new(settings, spaces, Device::Cpu, status.clone(), count)?;
            let limits = worker.calibrate().map_err(LearnerError::inference)?;
            return Ok(Self { executor: Executor::Inline(worker), limits, count, idle: count });
        }

        let (job_sender, job_receiver) = flume::bounded::<(PublishedWeights, InferenceBatch)>(count);
        let (limits_sender, limits_receiver) = flume::bounded(count);
        for &device in devices {
            let (settings, spaces, status) = (settings.clone(), spaces.clone(), status.clone());
            let (jobs, limits_sender, events) = (job_receiver.clone(), limits_sender.clone(), events.clone());
            let run = move || {
                let mut worker = match Worker::new(&settings, &spaces, device, status, count) {
                    Ok(worker) => worker,
                    Err(error) => {
                        limits_sender.send(Err(error.into())).ok();
                        return;
                    }
                };
                if limits_sender.send(worker.calibrate()).is_err() {
                    return;
                }
                for (weights, batch) in &jobs {
                    if events.send(Event::InferenceDone(worker.infer(&weights, batch))).is_err() {
                        return;
                    }
                }
            };
            thread::Builder::new()
                .name("inference".into())
                .spawn(run)
                .map_err(|error| LearnerError::system("run a thread", error))?;
        }
        let all_limits: Result<Vec<_>, _> = limits_receiver.iter().take(count).collect();
        let all_limits = all_limits.map_err(LearnerError::inference)?;
        let limits = all_limits.into_iter().min_by_key(|limits| limits.max_rows).expect("there is a device");
        Ok(Self { executor: Executor::Threads(job_sender), limits, count, idle: count })
    }

    pub fn has_idle_worker(&self) -> bool {
        self.idle > 0
    }

    /// Runs `batch` on an idle worker. Returns the result, or `None` if it will arrive as an [`Event::InferenceDone`].
    /// In both cases, call [`release`](Self::release) once the result is there.
    pub fn submit(
        &mut self,
        weights: &PublishedWeights,
        batch: InferenceBatch,
    ) -> Option<Result<InferenceBatch, BoxError>> {
        self.idle -= 1;
        match &mut self.executor {
            Executor::Inline(worker) => Some(worker.infer(weights, batch)),
            Executor::Threads(jobs) => match jobs.send((weights.clone(), batch)) {
                Ok(()) => None,
                Err(_) => Some(Err("the inference threads have ended".into())),
            },
        }
    }

    /// Marks one worker as idle again.
    pub fn release(&mut self) {
        self.idle += 1;
    }
}
