//! Injects seeded random faults into a local job of three learners that writes checkpoints continuously.

use std::{
    collections::BTreeMap,
    fs, thread,
    time::{Duration, Instant},
};

use rljob_core::seed::{Key, Rng};

use crate::{
    local::{Process, Run, Signal, binary, read_checkpoint},
    sandbox::Sandbox,
    wait::eventually,
};

const JOB: [&str; 7] = [
    "learners.replicas=3",
    "actors.replicas=2",
    "stop={seconds: 1e6}",
    "storage.checkpointSeconds=0.1",
    "training.learningRate=1e-4",
    "backoffLimit=1000",
    "progressDeadlineSeconds=15",
];
/// The index of the learner that is not killed before the last fifth of the faults. Its resource usage shows whether
/// re-forming the collective leaks.
const SURVIVOR: u32 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    KillLearner,
    KillActors,
    Freeze,
    Partition,
    KillDuringCheckpoint,
    KillDuringRecovery,
    /// Stops a learner and never continues it, so that the runner must replace it.
    FreezeUntilReplaced,
    KillAllLearners,
}

/// A soak starts with each of these faults in order, and then draws from them at random.
const COMMON_FAULTS: [Fault; 6] = {
    use Fault::*;
    [KillLearner, KillActors, Freeze, Partition, KillDuringCheckpoint, KillDuringRecovery]
};

/// The resources that one process holds.
#[derive(Clone, Copy, Debug)]
pub struct ResourceUsage {
    pub resident_kib: u64,
    pub threads: u64,
    pub files: u64,
}

#[derive(Debug, Default)]
pub struct SoakReport {
    pub faults: BTreeMap<Fault, u32>,
    /// The usage of the surviving learner and of `rljob`, after each fault that spared that learner.
    pub usage: Vec<[ResourceUsage; 2]>,
    pub updates: u64,
}

struct Soak {
    run: Run,
    sandbox: Sandbox,
    rng: Rng,
}

/// Runs a soak. Panics on a hang, a divergence, a rollback that a survivor should have prevented, or a damaged
/// checkpoint.
pub fn soak(seed: u64, faults: usize) -> Option<SoakReport> {
    let sandbox = Sandbox::new(&["iptables-restore"])?;
    let run = Run::start_with(sandbox.command(binary("rljob")), "examples/cartpole.yaml", &JOB);
    let mut soak = Soak { run, sandbox, rng: Key(seed).rng() };
    let mut report = SoakReport::default();
    soak.run.await_fresh_updates();
    let survivor = soak.worker("learner", SURVIVOR);
    let spared = faults - faults.div_ceil(5);
    for number in 0..faults {
        let fault = match (soak.random_below(20), COMMON_FAULTS.get(number)) {
            (_, Some(&fault)) => fault,
            (roll, _) if number == spared || (number > spared && roll < 5) => Fault::KillAllLearners,
            (19, _) => Fault::FreezeUntilReplaced,
            _ => COMMON_FAULTS[soak.random_below(COMMON_FAULTS.len() as u32) as usize],
        };
        eprintln!("seed {seed}, fault {number}: {fault:?}");
        soak.inject(fault);
        *report.faults.entry(fault).or_default() += 1;
        soak.run.await_fresh_updates();
        soak.check_checkpoints();
        if number < spared {
            let updates: Vec<_> = soak.run.metrics().iter().map(|line| line["updates"].as_u64()).collect();
            assert!(updates.is_sorted(), "the job went back: {updates:?}");
            report.usage.push([&survivor, &soak.run.process()].map(usage));
        }
    }

    // Learners compare their weights during training, and once more when the job completes.
    soak.run.process().signal(Signal::TERM);
    let summary = soak.run.resume(&[&JOB[..], &["stop={envSteps: 1}"]].concat()).complete();
    assert_eq!(summary["weightChecksums"].as_array().map(Vec::len), Some(3), "{summary}");
    assert!(summary["checkpoint"]["damaged"].is_null(), "{summary}");
    Some(SoakReport { updates: summary["updates"].as_u64()?, ..report })
}

fn usage(process: &Process) -> ResourceUsage {
    let resident_kib = process.status_value("VmRSS");
    let threads = process.status_value("Threads");
    ResourceUsage { resident_kib, threads, files: process.files().len() as u64 }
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

    fn random_worker(&mut self) -> Process {
        let role = if self.random_below(3) == 0 { "actor" } else { "learner" };
        let index = self.random_below(SURVIVOR);
        self.worker(role, index)
    }

    fn kill(&self, role: &str, index: u32) {
        let worker = self.worker(role, index);
        worker.try_signal(Signal::KILL);
        eventually("the worker to die", || (!worker.is_alive()).then_some(()));
    }

    fn inject(&mut self, fault: Fault) {
        let index = self.random_below(SURVIVOR);
        match fault {
            Fault::KillLearner => self.kill("learner", index),
            Fault::KillActors => (0..=index).for_each(|actor| self.kill("actor", actor)),
            Fault::Freeze => {
                let victim = self.random_worker();
                victim.try_signal(Signal::STOP);
                self.sleep_randomly(2000);
                victim.try_signal(Signal::CONT);
            }
            Fault::FreezeUntilReplaced => {
                let learner = self.worker("learner", index);
                learner.try_signal(Signal::STOP);
                eventually("the frozen learner to be ended", || (!learner.is_alive()).then_some(()));
            }
            Fault::Partition => {
                let victim = self.random_worker();
                self.sandbox.drop_packets(&[victim]);
                self.sleep_randomly(3000);
                self.sandbox.drop_packets(&[]);
            }
            Fault::KillDuringCheckpoint => self.kill_during_checkpoint(&[0]),
            Fault::KillAllLearners => self.kill_during_checkpoint(&[0, 1, SURVIVOR]),
            Fault::KillDuringRecovery => {
                self.kill("learner", index);
                self.worker("learner", index);
                self.sleep_randomly(900);
                let second = self.random_below(SURVIVOR);
                self.kill("learner", second);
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

    /// Verifies every checkpoint. Learner 0 is stopped meanwhile, since it also deletes old checkpoints.
    fn check_checkpoints(&self) {
        let writer = self.worker("learner", 0);
        writer.try_signal(Signal::STOP);
        eventually("the writer to stop", || writer.is_stopped().then_some(()));
        let checkpoints = self.run.checkpoints();
        assert!(!checkpoints.is_empty());
        checkpoints.iter().for_each(|folder| _ = read_checkpoint(folder));
        writer.try_signal(Signal::CONT);
    }
}
