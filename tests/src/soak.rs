//! Injects seeded random faults into a local job of two to four learners that writes checkpoints continuously.

use std::{
    collections::BTreeMap,
    fs, thread,
    time::{Duration, Instant},
};

use rljob_core::seed::{Key, Rng};
use serde_json::Value;

use crate::{
    local::{Process, Run, Signal, binary, read_checkpoint},
    sandbox::Sandbox,
    wait::eventually,
};

const JOB: [&str; 5] = [
    "actors.replicas=2",
    "stop={seconds: 1e6}",
    "storage.checkpointSeconds=0.1",
    "backoffLimit=1000",
    "progressDeadlineSeconds=60",
];
const FIRST_LEARNERS: u32 = 3;
const MAX_LEARNERS: u32 = 4;
/// The index of the learner that is not ended before the last fifth of the faults. Its resource usage shows whether
/// re-forming the collective leaks.
const SURVIVOR: u32 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Workload {
    Impala,
    /// DQN, whose replay is soon full.
    Replay,
    /// The DQN that is written in Python.
    PythonAgent,
}

impl Workload {
    fn manifest_and_settings(self) -> (&'static str, Vec<&'static str>) {
        const REPLAY: &str = "replay={capacity: 3000, minSize: 2000, samplesPerInsert: 8, priorityExponent: 0.6}";
        // Steps take time, so that the job leaves CPU for the workers that start.
        let slow = "environment={id: Synthetic-v0, kwargs: {stepMillis: 1}}";
        let (manifest, own): (_, &[_]) = match self {
            Self::Impala => ("examples/cartpole.yaml", &["training.learningRate=1e-4", "inference.location=learner"]),
            Self::Replay => ("tests/tests/local/replay/job.yaml", &[REPLAY, "evaluation={intervalSeconds: 2}"]),
            // A shard drops whole unrolls, so they must be short beside this capacity.
            Self::PythonAgent => {
                ("examples/python-agents/dqn.yaml", &[REPLAY, "evaluation=null", "training.unrollLength=8"])
            }
        };
        (manifest, [&JOB[..], &[slow], own].concat())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    KillLearner,
    /// Sends a learner SIGTERM.
    Preempt,
    Resize,
    KillActors,
    Freeze,
    Partition,
    KillDuringCheckpoint,
    KillDuringRecovery,
    /// Cuts a learner off until the others train without it.
    LongPartition,
    /// Stops a learner and never continues it, so that the runner must replace it.
    FreezeUntilReplaced,
    KillAllLearners,
}

/// A soak starts with each of these faults in order, and then draws from them at random.
const COMMON_FAULTS: [Fault; 8] = {
    use Fault::*;
    [KillLearner, Preempt, Resize, KillActors, Freeze, Partition, KillDuringCheckpoint, KillDuringRecovery]
};

/// The resources that one process holds.
#[derive(Clone, Copy, Debug)]
pub struct ResourceUsage {
    pub resident_kib: u64,
    /// The threads outside Tokio's pools.
    pub threads: u64,
    /// The threads of Tokio's pools for blocking calls, which grow with a burst of writes and shrink when they are idle.
    pub pooled_threads: u64,
    pub files: u64,
}

#[derive(Debug, Default)]
pub struct SoakReport {
    pub faults: BTreeMap<Fault, u32>,
    /// The usage of the surviving learner and of `rljob`, after each fault that spared that learner and left the job at
    /// its first size. Each peer takes several sockets, so other sizes cannot be compared with it.
    pub usage: Vec<[ResourceUsage; 2]>,
    /// The names of the surviving learner's threads when the last of `usage` was taken.
    pub last_threads: Vec<String>,
    pub updates: u64,
}

struct Soak {
    run: Run,
    sandbox: Sandbox,
    rng: Rng,
    learners: u32,
}

/// Runs a soak. Panics on a hang, a divergence, a rollback that a survivor should have prevented, replay that a learner
/// should have handed over, or a damaged checkpoint.
pub fn soak(workload: Workload, seed: u64, faults: usize) -> Option<SoakReport> {
    let sandbox = Sandbox::new(&["iptables-restore"])?;
    let (manifest, mut settings) = workload.manifest_and_settings();
    let replicas = format!("learners.replicas={FIRST_LEARNERS}");
    settings.push(&replicas);
    let mut rljob = sandbox.command(binary("rljob"));
    rljob.envs(crate::local::rljob().get_envs().filter_map(|(name, value)| Some((name, value?))));
    let mut soak = Soak {
        run: Run::start_with(rljob, manifest, &settings),
        sandbox,
        rng: Key(seed).rng(),
        learners: FIRST_LEARNERS,
    };
    let mut report = SoakReport::default();
    let mut before = soak.await_all_learners();
    let survivor = soak.worker("learner", SURVIVOR);
    let spared = faults - faults.div_ceil(5);
    for number in 0..faults {
        let fault = match (soak.random_below(40), COMMON_FAULTS.get(number)) {
            (_, Some(&fault)) => fault,
            (roll, _) if number == spared || (number > spared && roll < 10) => Fault::KillAllLearners,
            (39, _) => Fault::FreezeUntilReplaced,
            (37 | 38, _) => Fault::LongPartition,
            _ => COMMON_FAULTS[soak.random_below(COMMON_FAULTS.len() as u32) as usize],
        };
        eprintln!("{workload:?}, seed {seed}, fault {number}: {fault:?}");
        soak.inject(fault);
        *report.faults.entry(fault).or_default() += 1;
        let after = soak.await_all_learners();
        soak.check_checkpoints();
        if let ([Some(old), Some(new)], Fault::Preempt | Fault::Resize) = ([&before, &after].map(replay_size), fault) {
            assert!(new >= 0.95 * old.min(3000.), "replay fell from {old} to {new}");
        }
        before = after;
        if number < spared {
            assert!(soak.run.has_never_rolled_back() && survivor.is_alive(), "the job went back");
            if soak.learners == FIRST_LEARNERS {
                report.usage.push([&survivor, &soak.run.process()].map(usage));
                report.last_threads = survivor.thread_names();
            }
        }
    }

    // Learners compare their weights during training, and once more when the job completes.
    soak.run.process().signal(Signal::TERM);
    let summary = soak.run.resume(&[&settings[..], &["stop={envSteps: 1}"]].concat()).complete();
    assert_eq!(summary["weightChecksums"].as_array().map(Vec::len), Some(FIRST_LEARNERS as usize), "{summary}");
    assert!(summary["checkpoint"]["damaged"].is_null(), "{summary}");
    Some(SoakReport { updates: summary["updates"].as_u64()?, ..report })
}

fn replay_size(line: &Value) -> Option<f64> {
    line["replay"]["size"].as_f64()
}

fn usage(process: &Process) -> ResourceUsage {
    let resident_kib = process.status_value("VmRSS");
    let names = process.thread_names();
    let pooled_threads = names.iter().filter(|name| *name == "tokio-rt-worker").count() as u64;
    let threads = names.len() as u64 - pooled_threads;
    ResourceUsage { resident_kib, threads, pooled_threads, files: process.files().len() as u64 }
}

impl Soak {
    fn random_below(&mut self, bound: u32) -> u32 {
        (self.rng.bits() % u64::from(bound)) as u32
    }

    /// Sleeps for a random time, which varies a fault's duration or timing.
    fn sleep_randomly(&mut self, max_millis: u32) {
        thread::sleep(Duration::from_millis(self.random_below(max_millis).into()));
    }

    fn worker(&self, role: &str, index: u32) -> Process {
        eventually(&format!("{role} {index} to run"), || self.run.worker(role, index))
    }

    fn await_all_learners(&mut self) -> Value {
        eventually("removed learners to exit", || {
            (self.learners..MAX_LEARNERS).all(|index| self.run.worker("learner", index).is_none()).then_some(())
        });
        self.run.await_learners(self.learners, 0)
    }

    fn random_worker(&mut self) -> Process {
        let (role, count) = if self.random_below(3) == 0 { ("actor", 2) } else { ("learner", self.learners) };
        let index = self.random_below(count);
        self.worker(role, index)
    }

    /// Returns the index of a learner other than the survivor.
    fn random_victim(&mut self) -> u32 {
        let index = self.random_below(self.learners - 1);
        index + u32::from(index >= SURVIVOR)
    }

    /// Sends a worker `signal`, and waits until it has ended.
    fn end(&self, role: &str, index: u32, signal: Signal) {
        let worker = self.worker(role, index);
        worker.try_signal(signal);
        eventually("the worker to end", || (!worker.is_alive()).then_some(()));
    }

    fn inject(&mut self, fault: Fault) {
        let index = self.random_victim();
        match fault {
            Fault::KillLearner => self.end("learner", index, Signal::KILL),
            Fault::Preempt => self.end("learner", index, Signal::TERM),
            Fault::FreezeUntilReplaced => self.end("learner", index, Signal::STOP),
            Fault::Resize => {
                self.learners = 2 + (self.learners - 1 + self.random_below(2)) % (MAX_LEARNERS - 1);
                self.run.scale(self.learners).expect("the job can be scaled");
            }
            Fault::KillActors => (0..=self.random_below(2)).for_each(|actor| self.end("actor", actor, Signal::KILL)),
            Fault::Freeze => {
                let victim = self.random_worker();
                victim.try_signal(Signal::STOP);
                self.sleep_randomly(2000);
                victim.try_signal(Signal::CONT);
            }
            Fault::Partition => {
                let victim = self.random_worker();
                self.sandbox.drop_packets(&[victim]);
                self.sleep_randomly(3000);
                self.sandbox.drop_packets(&[]);
            }
            Fault::LongPartition => {
                let index = self.random_below(self.learners);
                self.sandbox.drop_packets(&[self.worker("learner", index)]);
                self.run.await_learners(self.learners - 1, 0);
                self.sandbox.drop_packets(&[]);
            }
            Fault::KillDuringCheckpoint => self.kill_during_checkpoint(&[0]),
            Fault::KillAllLearners => self.kill_during_checkpoint(&(0..self.learners).collect::<Vec<_>>()),
            Fault::KillDuringRecovery => {
                self.end("learner", index, Signal::KILL);
                self.sleep_randomly(900);
                let second = self.random_victim();
                self.end("learner", second, Signal::KILL);
            }
        }
    }

    fn kill_during_checkpoint(&self, learners: &[u32]) {
        let learners: Vec<_> = learners.iter().map(|&index| self.worker("learner", index)).collect();
        let folder = self.run.folder().join("checkpoints");
        let start = Instant::now();
        let is_writing = || {
            let names = fs::read_dir(&folder).into_iter().flatten().flatten().map(|entry| entry.file_name());
            // A checkpoint is written in a hidden folder, whose name sorts last when its leading dot is ignored.
            let newest = names.max_by_key(|name| name.to_string_lossy().trim_start_matches('.').to_owned());
            newest.is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
        };
        while !is_writing() {
            assert!(start.elapsed() < crate::wait::WAIT_TIMEOUT, "no checkpoint is being written");
            thread::yield_now();
        }
        learners.iter().for_each(|learner| _ = learner.try_signal(Signal::KILL));
        eventually("the learners to die", || learners.iter().all(|learner| !learner.is_alive()).then_some(()));
    }

    /// Verifies every checkpoint. The learners are stopped meanwhile, since they also delete old checkpoints.
    fn check_checkpoints(&self) {
        let learners: Vec<_> = (0..self.learners).map(|index| self.worker("learner", index)).collect();
        learners.iter().for_each(|learner| _ = learner.try_signal(Signal::STOP));
        eventually("the learners to stop", || learners.iter().all(Process::is_stopped).then_some(()));
        let checkpoints = self.run.checkpoints();
        assert!(!checkpoints.is_empty());
        checkpoints.iter().for_each(|folder| _ = read_checkpoint(folder));
        learners.iter().for_each(|learner| _ = learner.try_signal(Signal::CONT));
    }
}
