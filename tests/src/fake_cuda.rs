//! Runs jobs on the stand-in for CUDA that `make fake-cuda` builds. `docs/fake-cuda.md` describes it.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use tempfile::TempDir;

use crate::{
    local::{Run, rljob},
    programs::{repository, skip},
    wait::eventually,
};

const ERROR: &str = "fake-cuda: error: ";
const BUDGET_EXCEEDED: &str = "budget exceeded";

/// A simulated machine with four GPUs.
pub struct FakeCuda {
    faults: TempDir,
}

impl FakeCuda {
    /// Returns `None` if the stand-in is not built. Building it needs a torch with CUDA.
    pub fn new() -> Option<Self> {
        if !Self::folder().join("libfake_kernels.so").exists() {
            skip("the stand-in for CUDA is missing; run `make fake-cuda`");
            return None;
        }
        Some(Self { faults: TempDir::new().expect("a temporary folder") })
    }

    pub fn folder() -> PathBuf {
        repository().join("target/fake-cuda")
    }

    /// Makes a command use the simulated GPUs.
    pub fn attach<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        command.env("LD_LIBRARY_PATH", Self::folder()).env_remove("CUDA_VISIBLE_DEVICES");
        command.env("FAKE_CUDA_FAULTS", self.faults.path())
    }

    /// Returns an `rljob` command that uses the simulated GPUs. Its workers log each update, synchronization and
    /// context.
    pub fn rljob(&self) -> Command {
        let mut command = rljob();
        self.attach(&mut command)
            .env("FAKE_CUDA_TRACE", "1")
            .env("RUST_LOG", "info,rljob_learner=debug,rljob_agent=debug");
        command
    }

    pub fn start(&self, manifest: impl AsRef<Path>, settings: &[&str]) -> Run {
        Run::start_with(self.rljob(), manifest, settings)
    }

    /// Injects a fault that happens once, the next time that a process reaches the fault's trigger on GPU `gpu`.
    pub fn inject(&self, gpu: u32, fault: &str) {
        fs::write(self.faults.path().join(format!("gpu{gpu}-{fault}")), "").expect("the folder can be written");
    }

    /// Waits until every fault that was injected has happened.
    #[track_caller]
    pub fn await_faults(&self) {
        eventually("the faults to happen", || (fs::read_dir(&self.faults).ok()?.count() == 0).then_some(()));
    }
}

/// Returns the errors that the detectors have reported in any log of the run.
pub fn errors(run: &Run) -> Vec<String> {
    let logs = fs::read_dir(run.folder().join("logs")).expect("the run has logs").flatten();
    let text: String = logs.map(|log| fs::read_to_string(log.path()).expect("a log can be read")).collect();
    text.lines().filter_map(|line| Some(line.split_once(ERROR)?.1.into())).collect()
}

/// Asserts that no detector fired. A detector kills only the offending process, which the job may survive, so every
/// test ends with this check or with [`assert_only_budget_errors`].
#[track_caller]
pub fn assert_no_errors(run: &Run) {
    assert_eq!(errors(run), [""; 0]);
}

/// Asserts that the job exceeded its memory budget, and that no other detector fired.
#[track_caller]
pub fn assert_only_budget_errors(run: &Run) {
    let errors = errors(run);
    assert!(!errors.is_empty() && errors.iter().all(|error| error.starts_with(BUDGET_EXCEEDED)), "{errors:?}");
}

/// Returns the value of `name=value` in a log line.
pub fn field<'a>(line: &'a str, name: &str) -> Option<&'a str> {
    line.split(' ').find_map(|word| word.strip_prefix(name)?.strip_prefix('='))
}

/// Returns the thread and the device of each `event` in a worker's log.
pub fn events<'a>(log: &'a str, event: &'a str) -> impl Iterator<Item = (&'a str, &'a str)> {
    log.lines().filter_map(move |line| {
        let rest = line.strip_prefix("fake-cuda: ")?.strip_prefix(event)?;
        field(rest, "thread").zip(field(rest, "device"))
    })
}

/// Returns, for each training GPU of a learner, the number of synchronizations between each update and the next. Those
/// that compare a graph with eager work are left out.
pub fn synchronizations_per_update(log: &str) -> BTreeMap<&str, Vec<u32>> {
    let mut counts = BTreeMap::<_, Vec<u32>>::new();
    for line in log.lines() {
        if let Some(device) = field(line, "device").filter(|_| line.contains(" updated ")) {
            counts.entry(device).or_default().push(0);
        }
        let waits = events(line, "synchronise").filter(|(thread, _)| is_training(thread));
        let checks = checked_graph(line).filter(|(work, _)| *work != "inference");
        for (device, change) in waits.map(|(_, device)| (device, 1)).chain(checks.map(|(_, device)| (device, -1))) {
            if let Some(count) = counts.get_mut(device).and_then(|counts| counts.last_mut()) {
                *count = count.saturating_add_signed(change);
            }
        }
    }
    // The last count covers the job's shutdown, not an update.
    counts.values_mut().for_each(|counts| _ = counts.pop());
    counts
}

/// Returns the name of the work and the device, if the line says that a graph has matched eager work.
pub fn checked_graph(line: &str) -> Option<(&str, &str)> {
    let work = line.split_once("a graph matches the eager result")?.1.split('"').nth(1)?;
    Some((work, field(line, "device")?))
}

fn is_training(thread: &str) -> bool {
    thread == "rank" || thread.starts_with("pt_autograd")
}
