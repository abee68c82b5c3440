//! The run folder.

use std::{
    cell::RefCell,
    collections::BTreeMap,
    fs::{self, File, TryLockError},
    io::{self, BufRead, BufReader},
    path::{self, Path, PathBuf},
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use rljob_config::{
    Settings,
    folder::{CHANGES_FILE, Change, OWNER_FILE, Owner},
    settings::Difference,
};
use rljob_crds::pods::Role;
use rljob_proto::auth::Token;
use rljob_records::{LOGS, Line, METRICS, log_of};

use super::{exit::Worker, undo::Undo};
use crate::layout::{self, SUMMARY};

/// How often each worker has started. Seeds follow from it, so a resumed run does not repeat its episodes.
const ATTEMPTS: &str = "logs/attempts.json";

pub struct Folder {
    path: PathBuf,
    /// Locked for as long as the run lasts.
    metrics: File,
    attempts: RefCell<BTreeMap<String, u32>>,
    /// Of this folder and, with `storage.uri`, of the one there.
    pub owner: Owner,
    /// How many of the learners' earlier starts were not restarts.
    pub resumed_starts: u64,
    /// As far as an earlier run's metrics go.
    pub updates: u64,
    undo: Undo,
}

impl Folder {
    /// Takes `output`, or else the first free `runs/<job>-<number>`. No two runs can hold the same folder.
    /// A job that `saves_elsewhere` keeps no checkpoints in it.
    pub fn claim(output: Option<&Path>, job: &str, learners: u32, saves_elsewhere: bool) -> Result<Self> {
        let path = output.map_or_else(|| fresh(job), |path| Ok(path.into()))?;
        let owner = find_owner(&path)?;
        let unwritable =
            |error| anyhow!("cannot write to {}: {error}; choose another folder with --output", path.display());
        let mut options = File::options();
        let options = options.read(true).append(true).create(true);
        let metrics =
            fs::create_dir_all(path.join(LOGS)).and_then(|()| options.open(path.join(METRICS))).map_err(unwritable)?;
        // A file system that has no locks is no reason to refuse.
        if let Err(TryLockError::WouldBlock) = metrics.try_lock() {
            bail!("another run is using {}; stop it, or choose another --output", path.display());
        }
        let attempts: BTreeMap<String, u32> =
            serde_json::from_value(layout::read_json(&path, ATTEMPTS)).unwrap_or_default();
        let completed = layout::read_json(&path, SUMMARY)["phase"] == "Complete";
        let last_line =
            serde_json::from_slice::<Line>(&drop_half_line(&metrics).map_err(unwritable)?).unwrap_or_default();
        let starts = (0..learners).filter_map(|index| attempts.get(&Worker { role: Role::Learner, index }.to_string()));
        let resumed_starts =
            starts.map(|&count| u64::from(count)).sum::<u64>().saturating_sub(last_line.progress.learner_restarts);
        let undo = Undo::note(&path).map_err(unwritable)?;
        let folder = Self {
            path,
            metrics,
            attempts: RefCell::new(attempts),
            owner,
            resumed_starts,
            updates: last_line.progress.updates,
            undo,
        };
        ensure!(
            !completed || saves_elsewhere || layout::has_checkpoint(&folder.path),
            "{} holds an earlier run, and no checkpoint to go on from; choose another --output, or delete it",
            folder.path.display()
        );
        // Otherwise the learner writes it, once it has accepted the folder.
        if saves_elsewhere && !folder.path.join(OWNER_FILE).exists() {
            layout::write_json(&folder.path, OWNER_FILE, &folder.owner)?;
        }
        Ok(folder)
    }

    /// The learner compares a job with the checkpoint that it goes on from. This covers the records of an earlier run whose
    /// checkpoints it would not find, which the job would otherwise continue as its own.
    pub fn check_records(&self, settings: &Settings) -> Result<()> {
        let earlier =
            serde_json::from_value::<Settings>(layout::read_json(&self.path, layout::PLAN)["settings"].clone());
        let Some(earlier) = earlier.ok().filter(|_| self.has_results()) else { return Ok(()) };
        let place = |it: &Settings| it.storage.uri.clone().map(|uri| (uri, it.storage.folder.clone()));
        let cause = match (place(&earlier), place(settings)) {
            (_, None) if layout::has_checkpoint(&self.path) => return Ok(()),
            (None, None) => {
                Difference::list(&settings.clone().with_defaults_of(earlier.defaults_version).differences(&earlier))
            }
            (then, now) if then == now => return Ok(()),
            _ => "storage.uri or storage.folder was another".into(),
        };
        ensure!(
            cause.is_empty(),
            "{} holds the records of another run, and is left as it is: {cause}. Choose another --output, or delete it",
            self.path.display()
        );
        Ok(())
    }

    /// Leaves the folder as this run found it.
    pub fn restore(&self) -> Result<()> {
        self.undo.apply().with_context(|| format!("cannot take this run's logs out of {}", self.path.display()))
    }

    pub fn changes(&self) -> Vec<Change> {
        layout::changes(&self.path)
    }

    /// For a run whose learners record their changes elsewhere.
    pub fn record(&self, change: &Change) -> Result<()> {
        let mut changes = self.changes();
        changes.retain(|earlier| earlier.env_steps < change.env_steps);
        changes.push(change.clone());
        layout::write_json(&self.path, CHANGES_FILE, &changes)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Whether an earlier run has trained here.
    pub fn has_results(&self) -> bool {
        self.metrics.metadata().is_ok_and(|file| file.len() > 0) || layout::has_checkpoint(&self.path)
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

/// The run that has used this folder before, or a new one.
fn find_owner(path: &Path) -> Result<Owner> {
    if let Ok(owner) = serde_json::from_value::<Owner>(layout::read_json(path, OWNER_FILE)) {
        ensure!(
            owner.is_a_run(),
            "{} belongs to {}, and is left as it is. Choose another --output. To start from the weights there, also \
             name that folder in model.initFrom",
            path.display(),
            owner.description
        );
        return Ok(owner);
    }
    let id = Token::generate().map_err(|error| anyhow!("cannot make the run's id: {error}"))?;
    Ok(Owner::run(&id[..32], &path::absolute(path)?.display().to_string()))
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

/// A run that was killed may have left one, and the next line would be lost with it. Gives the last whole line.
fn drop_half_line(file: &File) -> io::Result<Vec<u8>> {
    let (mut reader, mut line, mut last, mut whole) = (BufReader::new(file), Vec::new(), Vec::new(), 0);
    while reader.read_until(b'\n', &mut line)? > 0 && line.ends_with(b"\n") {
        whole += line.len() as u64;
        last = std::mem::take(&mut line);
    }
    if !line.is_empty() {
        file.set_len(whole)?;
    }
    Ok(last)
}
