//! Drives the built `rljob`.
//!
//! ```no_run
//! # use rljob_tests::local::Run;
//! let mut run = Run::start("examples/cartpole.yaml", &["learners.replicas=2"]);
//! let summary = run.complete();
//! ```

mod process;

use std::{
    collections::BTreeSet,
    env,
    fs::{self, File},
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus, Stdio},
};

pub use process::Process;
use rljob_checkpoint::{Checkpoint, Files};
pub use rustix::process::Signal;
use serde_json::Value;
use tempfile::TempDir;

use crate::{
    programs::{repository, run, search_path, succeed},
    wait::{eventually, while_advancing},
};

/// Returns the path of a binary from the same build as this test.
pub fn binary(name: &str) -> PathBuf {
    let test = env::current_exe().expect("the test knows its own path");
    let path = test.ancestors().nth(2).expect("tests are built in target/<profile>/deps").join(name);
    assert!(path.is_file(), "{} is missing; run `make build`", path.display());
    path
}

/// Returns an `rljob` command that runs in the root of the repository, with the project's Python first on `PATH`.
pub fn rljob() -> Command {
    let mut command = Command::new(binary("rljob"));
    let path = format!("{}:{}", repository().join(".venv/bin").display(), env::var("PATH").unwrap_or_default());
    command.current_dir(repository()).env("PATH", path);
    command
}

/// Returns a command for the project's Python, which can import the `rljob` package.
pub fn python() -> Command {
    let mut command = Command::new(repository().join(".venv/bin/python"));
    command.current_dir(repository()).env("PYTHONPATH", repository().join("trainer/python"));
    command
}

/// Lets `command` find the project's Python, and that find the `rljob` package, its binaries and kubectl.
pub fn with_python_api(command: &mut Command) -> &mut Command {
    let first = [repository().join(".venv/bin"), binary("rljob").with_file_name("")];
    // The binaries come first, since `make install` puts others in the virtual environment.
    let path = env::join_paths(first.into_iter().rev().chain(env::split_paths(&search_path()))).expect("no colon");
    command.env("PATH", path).env("PYTHONPATH", repository().join("trainer/python"))
}

/// Reads a run folder with TensorBoard. Returns each scalar series as pairs of step and value.
#[track_caller]
pub fn tensorboard(run: &Path) -> Value {
    let script = "import json, sys; from tensorboard.backend.event_processing.event_accumulator import EventAccumulator; \
                  run = EventAccumulator(sys.argv[1]).Reload(); \
                  print(json.dumps({tag: [[it.step, it.value] for it in run.Scalars(tag)] for tag in run.Tags()['scalars']}))";
    serde_json::from_str(&succeed(python().args(["-c", script]).arg(run.join("tensorboard")))).expect("JSON")
}

/// One `rljob run`. Dropping it kills the run and deletes its folder.
pub struct Run {
    child: Child,
    manifest: PathBuf,
    scratch: TempDir,
}

fn spawn(mut rljob: Command, manifest: &Path, settings: &[&str], scratch: &Path) -> Child {
    let console = File::create(scratch.join("console")).expect("a temporary file");
    rljob.arg("run").arg(manifest).arg("--output").arg(scratch.join("run"));
    rljob.args(settings.iter().flat_map(|setting| ["--set", setting]));
    rljob.stdin(Stdio::null()).stdout(console.try_clone().expect("a second handle")).stderr(console);
    rljob.spawn().expect("rljob starts")
}

/// Returns the folders of the complete checkpoints in a run folder, oldest first.
pub fn checkpoints(run: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(run.join("checkpoints")).into_iter().flatten().flatten();
    let complete = entries.filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
    let mut folders: Vec<_> = complete.map(|entry| entry.path()).collect();
    folders.sort();
    folders
}

/// Returns the name and checksum of every file below a folder.
pub fn file_checksums(folder: &Path) -> BTreeSet<String> {
    let listed =
        succeed(Command::new("find").current_dir(folder).args(["-type", "f", "-exec", "sha256sum", "{}", "+"]));
    listed.lines().map(String::from).collect()
}

/// Reads one checkpoint as a learner would, and fails the test if it is damaged.
#[track_caller]
pub fn read_checkpoint(folder: &Path) -> Checkpoint {
    let read = |name| fs::read(folder.join(name)).unwrap_or_else(|error| panic!("{folder:?} {name}: {error}"));
    let files = Files(Files::NAMES.map(|name| read(name).into()));
    files.verify(&read("manifest.json")).unwrap_or_else(|error| panic!("{folder:?}: {error}"))
}

impl Run {
    /// Starts a run. `manifest` is relative to the repository, and each of `settings` is passed to `--set`.
    pub fn start(manifest: impl AsRef<Path>, settings: &[&str]) -> Self {
        Self::start_with(rljob(), manifest, settings)
    }

    /// Like [`Self::start`], with the given `rljob` command.
    pub fn start_with(rljob: Command, manifest: impl AsRef<Path>, settings: &[&str]) -> Self {
        let scratch = TempDir::new().expect("a temporary folder");
        let manifest = repository().join(manifest);
        Self { child: spawn(rljob, &manifest, settings, scratch.path()), manifest, scratch }
    }

    /// Runs a run folder's manifest in a copy of that folder.
    pub fn start_in_copy(rljob: Command, folder: &Path, settings: &[&str]) -> Self {
        let scratch = TempDir::new().expect("a temporary folder");
        let manifest = folder.join("manifest.yaml");
        succeed(Command::new("cp").arg("-r").arg(folder).arg(scratch.path().join("run")));
        Self { child: spawn(rljob, &manifest, settings, scratch.path()), manifest, scratch }
    }

    /// Runs the manifest again in the same folder, once the last run has ended.
    pub fn resume(&mut self, settings: &[&str]) -> &mut Self {
        self.resume_with(rljob(), settings)
    }

    /// Like [`Self::resume`], with the given `rljob` command.
    pub fn resume_with(&mut self, rljob: Command, settings: &[&str]) -> &mut Self {
        self.wait();
        self.child = spawn(rljob, &self.manifest, settings, self.scratch.path());
        self
    }

    /// Returns the folders of the complete checkpoints, oldest first.
    pub fn checkpoints(&self) -> Vec<PathBuf> {
        checkpoints(&self.folder())
    }

    /// Waits until `rljob` has printed `expected`.
    #[track_caller]
    pub fn await_console(&mut self, expected: &str) {
        eventually(&format!("rljob to print {expected:?}"), || {
            let has_ended = self.status().is_some();
            let console = self.console();
            assert!(console.contains(expected) || !has_ended, "the run ended without {expected:?}:\n{console}");
            console.contains(expected).then_some(())
        });
    }

    /// Waits for an update that is made after this call. Returns the line of metrics that reports it.
    #[track_caller]
    pub fn await_fresh_updates(&mut self) -> Value {
        let seen = self.metrics().len();
        eventually("fresh updates", || {
            assert!(self.status().is_none(), "the run ended early:\n{}", self.console());
            let lines = self.metrics().split_off(seen);
            lines
                .windows(2)
                .find(|pair| pair[0]["updates"].as_u64() < pair[1]["updates"].as_u64())
                .map(|pair| pair[1].clone())
        })
    }

    /// Waits until the learners have restarted at least `restarts` times, and this many of them make updates. Returns the line
    /// of metrics that shows it.
    #[track_caller]
    pub fn await_learners(&mut self, learners: u32, restarts: u64) -> Value {
        let is_it = |line: &Value| line["learners"] == learners && line["learnerRestarts"].as_u64() >= Some(restarts);
        eventually(&format!("{learners} learners to train"), || Some(self.await_fresh_updates()).filter(is_it))
    }

    /// Like [`Self::await_learners`], for all the learners that the run began with.
    #[track_caller]
    pub fn await_healing(&mut self, restarts: u64) -> Value {
        let plan: Value =
            serde_json::from_slice(&fs::read(self.folder().join("plan.json")).expect("a plan")).expect("JSON");
        self.await_learners(plan["settings"]["learners"]["replicas"].as_u64().expect("a count") as u32, restarts)
    }

    /// Returns whether the reported updates have never gone back.
    pub fn has_never_rolled_back(&self) -> bool {
        self.metrics().iter().map(|line| line["updates"].as_u64()).is_sorted()
    }

    /// Runs `rljob scale`, and returns its error if it fails.
    pub fn scale(&self, learners: u32) -> Result<String, String> {
        run(rljob().arg("scale").arg(self.folder()).arg(format!("--learners={learners}")), "")
    }

    /// Returns the run folder.
    pub fn folder(&self) -> PathBuf {
        self.scratch.path().join("run")
    }

    /// Returns what `rljob` has printed so far, on both streams.
    pub fn console(&self) -> String {
        fs::read_to_string(self.scratch.path().join("console")).expect("the console can be read")
    }

    /// Returns the current log of a worker such as `actor-0`.
    pub fn log(&self, worker: &str) -> String {
        fs::read_to_string(self.folder().join(format!("logs/{worker}.log"))).unwrap_or_default()
    }

    /// Returns the complete lines that `metrics.jsonl` has so far.
    pub fn metrics(&self) -> Vec<Value> {
        let text = fs::read_to_string(self.folder().join("metrics.jsonl")).unwrap_or_default();
        let lines = text.split_inclusive('\n').filter(|line| line.ends_with('\n'));
        lines.map(|line| serde_json::from_str(line).expect("a line of metrics is JSON")).collect()
    }

    /// Waits until the job has trained on more than `env_steps`, and returns the count.
    #[track_caller]
    pub fn await_steps_beyond(&mut self, env_steps: u64) -> u64 {
        while_advancing("training to advance", || {
            let has_ended = self.status().is_some();
            let steps = self.steps();
            assert!(steps > env_steps || !has_ended, "the run ended early:\n{}", self.console());
            if steps > env_steps { Ok(steps) } else { Err(steps) }
        })
    }

    fn steps(&self) -> u64 {
        self.metrics().last().and_then(|line| line["envSteps"].as_u64()).unwrap_or_default()
    }

    /// Returns the `rljob` process.
    pub fn process(&self) -> Process {
        Process::find(self.child.id()).expect("rljob has not been waited for")
    }

    /// Returns the running worker with this role (`learner` or `actor`) and index.
    pub fn worker(&self, role: &str, index: u32) -> Option<Process> {
        let matches =
            |child: &Process| child.role().as_deref() == Some(role) && child.config().is_some_and(|c| c.index == index);
        self.process().children().into_iter().find(matches)
    }

    /// Waits for `rljob` to exit.
    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        while_advancing("rljob to exit", || self.status().ok_or_else(|| self.steps()))
    }

    #[track_caller]
    pub fn summary(&self) -> Value {
        let text = fs::read_to_string(self.folder().join("summary.json"));
        serde_json::from_str(&text.unwrap_or_else(|_| panic!("no summary:\n{}", self.console()))).expect("JSON")
    }

    /// Waits for the job to complete, and returns its summary.
    #[track_caller]
    pub fn complete(&mut self) -> Value {
        self.await_phase(0, "Complete")
    }

    /// Waits for the job to fail, and returns its summary.
    #[track_caller]
    pub fn fail(&mut self) -> Value {
        self.await_phase(1, "Failed")
    }

    #[track_caller]
    fn await_phase(&mut self, code: i32, phase: &str) -> Value {
        assert_eq!(self.wait().code(), Some(code), "{}", self.console());
        let summary = self.summary();
        assert_eq!(summary["phase"], phase);
        summary
    }

    fn status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().expect("rljob can be waited for")
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.console());
            for worker in ["learner-0", "learner-1", "learner-2", "actor-0"] {
                let log = self.log(worker);
                log.lines().skip(log.lines().count().saturating_sub(15)).for_each(|line| eprintln!("{worker} {line}"));
            }
        }
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
