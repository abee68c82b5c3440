//! The run folder.

use std::{
    cell::RefCell,
    collections::BTreeMap,
    fs::{self, File, TryLockError},
    io::{self, BufRead, BufReader},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use rljob_records::{LOGS, METRICS, log_of};

use super::exit::Worker;
use crate::layout::{self, SUMMARY};

/// How often each worker has started. Seeds follow from it, so a resumed run does not repeat its episodes.
const ATTEMPTS: &str = "logs/attempts.json";

pub struct Folder {
    path: PathBuf,
    /// Locked for as long as the run lasts.
    metrics: File,
    attempts: RefCell<BTreeMap<String, u32>>,
}

impl Folder {
    /// Takes `output`, or else the first free `runs/<job>-<number>`. No two runs can hold the same folder.
    /// A job that `saves_elsewhere` keeps no checkpoints in it.
    pub fn claim(output: Option<&Path>, job: &str, saves_elsewhere: bool) -> Result<Self> {
        let path = output.map_or_else(|| fresh(job), |path| Ok(path.into()))?;
        let unwritable =
            |error| anyhow::anyhow!("cannot write to {}: {error}; choose another folder with --output", path.display());
        let mut options = File::options();
        let options = options.read(true).append(true).create(true);
        let metrics =
            fs::create_dir_all(path.join(LOGS)).and_then(|()| options.open(path.join(METRICS))).map_err(unwritable)?;
        // A file system that has no locks is no reason to refuse.
        if let Err(TryLockError::WouldBlock) = metrics.try_lock() {
            bail!("another run is using {}; stop it, or choose another --output", path.display());
        }
        let attempts = serde_json::from_value(layout::read_json(&path, ATTEMPTS)).unwrap_or_default();
        let completed = layout::read_json(&path, SUMMARY)["phase"] == "Complete";
        drop_half_line(&metrics).map_err(unwritable)?;
        let folder = Self { path, metrics, attempts: RefCell::new(attempts) };
        ensure!(
            !completed || saves_elsewhere || layout::has_checkpoint(&folder.path),
            "{} holds an earlier run, and no checkpoint to go on from; choose another --output, or delete it",
            folder.path.display()
        );
        Ok(folder)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Whether an earlier run has trained here.
    pub fn has_results(&self) -> bool {
        self.metrics.metadata().is_ok_and(|file| file.len() > 0)
    }

    pub fn metrics(&self) -> &File {
        &self.metrics
    }

    pub fn next_attempt(&self, worker: Worker) -> u32 {
        let mut attempts = self.attempts.borrow_mut();
        let starts = attempts.entry(worker.to_string()).or_default();
        let attempt = std::mem::replace(starts, starts.saturating_add(1));
        // A full disk must not keep a worker from starting.
        layout::write_json(&self.path, ATTEMPTS, &*attempts).ok();
        attempt
    }

    /// All attempts of a worker share one log.
    pub fn log(&self, worker: Worker) -> PathBuf {
        self.path.join(log_of(worker))
    }

    pub fn outcome(&self, worker: Worker) -> PathBuf {
        self.log(worker).with_extension("outcome.json")
    }
}

fn fresh(job: &str) -> Result<PathBuf> {
    let advice = "cannot write to runs/; choose another folder with --output";
    fs::create_dir_all("runs").context(advice)?;
    let made =
        (1u32..).map(|number| Path::new("runs").join(format!("{job}-{number}"))).find_map(|path| match fs::create_dir(
            &path,
        ) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => None,
            made => Some(made.map(|()| path)),
        });
    made.context("runs/ has no free name")?.context(advice)
}

/// A run that was killed may have left one, and the next line would be lost with it.
fn drop_half_line(file: &File) -> io::Result<()> {
    let (mut reader, mut line, mut whole) = (BufReader::new(file), Vec::new(), 0);
    while reader.read_until(b'\n', &mut line)? > 0 && line.ends_with(b"\n") {
        whole += line.len() as u64;
        line.clear();
    }
    file.set_len(whole)
}
