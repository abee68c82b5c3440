//! Seeded random faults against a local job of three learners, which writes checkpoints without a pause.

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
/// This learner is never killed before the last fifth of the faults, so it shows what re-forming leaks.
const VETERAN: u32 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    KillLearner,
    KillActors,
    Freeze,
    Partition,
    KillDuringCheckpoint,
    KillDuringRecovery,
    /// Until the runner replaces the worker.
    FreezeForGood,
    KillAllLearners,
}

/// The first faults go through these in order.
const USUAL: [Fault; 6] = {
    use Fault::*;
    [KillLearner, KillActors, Freeze, Partition, KillDuringCheckpoint, KillDuringRecovery]
};

/// What one process holds.
#[derive(Clone, Copy, Debug)]
pub struct Holdings {
    pub resident_kib: u64,
    pub threads: u64,
    pub files: u64,
}

#[derive(Debug, Default)]
pub struct Record {
    pub faults: BTreeMap<Fault, u32>,
    /// Those of the veteran learner and of `rljob`, after each fault that spared the veteran.
    pub holdings: Vec<[Holdings; 2]>,
    pub updates: u64,
}

struct Soak {
    run: Run,
    sandbox: Sandbox,
    rng: Rng,
}

/// Panics on a hang, a divergence, a rollback that a survivor should have prevented, or a damaged checkpoint.
pub fn soak(seed: u64, faults: usize) -> Option<Record> {
    let sandbox = Sandbox::new(&["iptables-restore"])?;
    let run = Run::start_with(sandbox.command(binary("rljob")), "examples/cartpole.yaml", &JOB);
    let (mut soak, mut record) = (Soak { run, sandbox, rng: Key(seed).rng() }, Record::default());
    soak.run.await_fresh_updates();
    let (veteran, spared) = (soak.worker("learner", VETERAN), faults - faults.div_ceil(5));
    for number in 0..faults {
        let fault = match (soak.below(20), USUAL.get(number)) {
            (_, Some(&fault)) => fault,
            (roll, _) if number == spared || (number > spared && roll < 5) => Fault::KillAllLearners,
            (19, _) => Fault::FreezeForGood,
            _ => USUAL[soak.below(USUAL.len() as u32) as usize],
        };
        eprintln!("seed {seed}, fault {number}: {fault:?}");
        soak.inflict(fault);
        *record.faults.entry(fault).or_default() += 1;
        soak.run.await_fresh_updates();
        soak.check_checkpoints();
        if number < spared {
            let updates: Vec<_> = soak.run.metrics().iter().map(|line| line["updates"].as_u64()).collect();
            assert!(updates.is_sorted(), "the job went back: {updates:?}");
            record.holdings.push([&veteran, &soak.run.process()].map(holdings));
        }
    }

    // Learners compare their weights as they go, and once more when the job completes.
    soak.run.process().signal(Signal::TERM);
    let summary = soak.run.resume(&[&JOB[..], &["stop={envSteps: 1}"]].concat()).complete();
    assert_eq!(summary["weightChecksums"].as_array().map(Vec::len), Some(3), "{summary}");
    assert!(summary["checkpoint"]["damaged"].is_null(), "{summary}");
    Some(Record { updates: summary["updates"].as_u64()?, ..record })
}

fn holdings(process: &Process) -> Holdings {
    let (resident_kib, threads) = (process.figure("VmRSS"), process.figure("Threads"));
    Holdings { resident_kib, threads, files: process.files().len() as u64 }
}

impl Soak {
    fn below(&mut self, bound: u32) -> u32 {
        (self.rng.bits() % u64::from(bound)) as u32
    }

    /// A fault's length and timing are part of the fault.
    fn linger(&mut self, most_millis: u32) {
        thread::sleep(Duration::from_millis(self.below(most_millis).into()));
    }

    fn worker(&self, role: &str, index: u32) -> Process {
        eventually(&format!("{role} {index} to run"), || self.run.worker(role, index))
    }

    fn victim(&mut self) -> Process {
        let (role, index) = (if self.below(3) == 0 { "actor" } else { "learner" }, self.below(VETERAN));
        self.worker(role, index)
    }

    fn kill(&self, role: &str, index: u32) {
        let worker = self.worker(role, index);
        worker.try_signal(Signal::KILL);
        eventually("it to die", || (!worker.is_alive()).then_some(()));
    }

    fn inflict(&mut self, fault: Fault) {
        let index = self.below(VETERAN);
        match fault {
            Fault::KillLearner => self.kill("learner", index),
            Fault::KillActors => (0..=index).for_each(|actor| self.kill("actor", actor)),
            Fault::Freeze => {
                let victim = self.victim();
                victim.try_signal(Signal::STOP);
                self.linger(2000);
                victim.try_signal(Signal::CONT);
            }
            Fault::FreezeForGood => {
                let learner = self.worker("learner", index);
                learner.try_signal(Signal::STOP);
                eventually("the frozen learner to be ended", || (!learner.is_alive()).then_some(()));
            }
            Fault::Partition => {
                let victim = self.victim();
                self.sandbox.cut_off(&[victim]);
                self.linger(3000);
                self.sandbox.cut_off(&[]);
            }
            Fault::KillDuringCheckpoint => self.during_a_checkpoint(&[0]),
            Fault::KillAllLearners => self.during_a_checkpoint(&[0, 1, VETERAN]),
            Fault::KillDuringRecovery => {
                self.kill("learner", index);
                self.worker("learner", index);
                self.linger(900);
                let second = self.below(VETERAN);
                self.kill("learner", second);
            }
        }
    }

    fn during_a_checkpoint(&self, learners: &[u32]) {
        let learners: Vec<_> = learners.iter().map(|&index| self.worker("learner", index)).collect();
        let (folder, start) = (self.run.folder().join("checkpoints"), Instant::now());
        let is_writing = || {
            let names = fs::read_dir(&folder).into_iter().flatten().flatten().map(|entry| entry.file_name());
            // The hidden folder of a checkpoint under way has the highest name, but for its dot.
            let newest = names.max_by_key(|name| name.to_string_lossy().trim_start_matches('.').to_owned());
            newest.is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
        };
        while !is_writing() {
            assert!(start.elapsed() < crate::wait::PATIENCE, "no checkpoint is being written");
            thread::yield_now();
        }
        learners.iter().for_each(|learner| _ = learner.try_signal(Signal::KILL));
        eventually("them to die", || learners.iter().all(|learner| !learner.is_alive()).then_some(()));
    }

    /// Their writer is held still meanwhile, since it also removes them.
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
