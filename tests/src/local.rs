//! Drives the built `rljob`.
//!
//! ```no_run
//! # use rljob_tests::local::Run;
//! let mut run = Run::start("examples/cartpole.yaml", &["learners.replicas=2"]);
//! let summary = run.complete();
//! ```

mod process;

use std::{
    env,
    fs::{self, File},
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus, Stdio},
};

pub use process::Process;
pub use rustix::process::Signal;
use serde_json::Value;
use tempfile::TempDir;

use crate::cluster::{eventually, repository};

/// A binary of the build that this test belongs to.
pub fn binary(name: &str) -> PathBuf {
    let test = env::current_exe().expect("the test knows its own path");
    let path = test.ancestors().nth(2).expect("tests are built in target/<profile>/deps").join(name);
    assert!(path.is_file(), "{} is missing; run `make build`", path.display());
    path
}

/// `rljob`, in the root of the repository, with the project's Python first on `PATH`.
pub fn rljob() -> Command {
    let mut command = Command::new(binary("rljob"));
    let path = format!("{}:{}", repository().join(".venv/bin").display(), env::var("PATH").unwrap_or_default());
    command.current_dir(repository()).env("PATH", path);
    command
}

/// One `rljob run`. Dropping it kills the run and deletes its folder.
pub struct Run {
    child: Child,
    scratch: TempDir,
}

impl Run {
    /// `manifest` is relative to the repository, and each of `settings` is given to `--set`.
    pub fn start(manifest: impl AsRef<Path>, settings: &[&str]) -> Self {
        Self::start_with(rljob(), manifest, settings)
    }

    /// As [`Self::start`], with an `rljob` command whose variables or location the test has chosen.
    pub fn start_with(mut rljob: Command, manifest: impl AsRef<Path>, settings: &[&str]) -> Self {
        let scratch = TempDir::new().expect("a temporary folder");
        let console = File::create(scratch.path().join("console")).expect("a temporary file");
        rljob.arg("run").arg(repository().join(manifest)).arg("--output").arg(scratch.path().join("run"));
        rljob.args(settings.iter().flat_map(|setting| ["--set", setting]));
        rljob.stdin(Stdio::null()).stdout(console.try_clone().expect("a second handle")).stderr(console);
        Self { child: rljob.spawn().expect("rljob starts"), scratch }
    }

    /// The run folder.
    pub fn folder(&self) -> PathBuf {
        self.scratch.path().join("run")
    }

    /// What `rljob` has printed so far, on both streams.
    pub fn console(&self) -> String {
        fs::read_to_string(self.scratch.path().join("console")).expect("the console can be read")
    }

    /// The log of a worker such as `actor-0`, so far.
    pub fn log(&self, worker: &str) -> String {
        fs::read_to_string(self.folder().join(format!("logs/{worker}.log"))).unwrap_or_default()
    }

    /// The whole lines of `metrics.jsonl` so far.
    pub fn metrics(&self) -> Vec<Value> {
        let text = fs::read_to_string(self.folder().join("metrics.jsonl")).unwrap_or_default();
        let lines = text.split_inclusive('\n').filter(|line| line.ends_with('\n'));
        lines.map(|line| serde_json::from_str(line).expect("a line of metrics is JSON")).collect()
    }

    /// Waits until the job has trained on more than `env_steps`, and gives the count.
    #[track_caller]
    pub fn await_steps_beyond(&mut self, env_steps: u64) -> u64 {
        eventually("training to advance", || {
            let steps = self.metrics().last().and_then(|line| line["envSteps"].as_u64()).filter(|&now| now > env_steps);
            assert!(steps.is_some() || self.status().is_none(), "the run ended early:\n{}", self.console());
            steps
        })
    }

    /// The `rljob` process.
    pub fn process(&self) -> Process {
        Process::find(self.child.id()).expect("rljob has not been waited for")
    }

    /// The running worker with this role (`learner` or `actor`) and index.
    pub fn worker(&self, role: &str, index: u32) -> Option<Process> {
        let is_it =
            |child: &Process| child.role().as_deref() == Some(role) && child.config().is_some_and(|c| c.index == index);
        self.process().children().into_iter().find(is_it)
    }

    /// Waits for `rljob` to exit.
    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        eventually("rljob to exit", || self.status())
    }

    #[track_caller]
    pub fn summary(&self) -> Value {
        let text = fs::read_to_string(self.folder().join("summary.json"));
        serde_json::from_str(&text.unwrap_or_else(|_| panic!("no summary:\n{}", self.console()))).expect("JSON")
    }

    /// Waits for the job to complete, and gives its summary.
    #[track_caller]
    pub fn complete(&mut self) -> Value {
        self.end(0, "Complete")
    }

    /// Waits for the job to fail, and gives its summary.
    #[track_caller]
    pub fn fail(&mut self) -> Value {
        self.end(1, "Failed")
    }

    #[track_caller]
    fn end(&mut self, code: i32, phase: &str) -> Value {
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
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
