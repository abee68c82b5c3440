//! The folder of a local run: claiming it, and replacing an earlier run's records in it.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    fs::{self, File, TryLockError},
    io::{self, BufRead, BufReader},
    path::{self, Path, PathBuf},
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use rljob_config::{
    Plan, Settings,
    folder::{CHANGES_FILE, Change, OWNER_FILE, Owner},
    outcome::Progress,
    settings::Difference,
};
use rljob_crds::manifest;
use rljob_proto::credentials::generate_token;
use rljob_records::{LOGS, Line, METRICS, log_path};

use super::{python_agent::AgentFolder, snapshot::FolderSnapshot, worker::Worker};
use crate::{
    input::{Manifest, UserFiles},
    layout::{self, SUMMARY},
};

/// Holds how often each worker has started. Seeds depend on that, so a resumed run does not repeat its episodes.
const ATTEMPTS: &str = "logs/attempts.json";

/// Returns the settings of the run that last trained in a folder.
pub fn planned_settings(folder: &Path) -> Option<Settings> {
    serde_json::from_value(layout::read_json(folder, layout::PLAN)["settings"].clone()).ok()
}

/// What a run records about itself in `plan.json` and `manifest.yaml`.
pub struct RunDescription<'a> {
    pub manifest: &'a Manifest,
    pub settings: &'a Settings,
    pub files: &'a UserFiles,
    pub agent: Option<&'a AgentFolder>,
}

pub struct Folder {
    path: PathBuf,
    /// `metrics.jsonl`, which is locked for as long as the run lasts.
    metrics: File,
    attempts: RefCell<BTreeMap<String, u32>>,
    /// The owner of this folder and, with `storage.uri`, of the folder at that URI.
    pub owner: Owner,
    /// How often the learners of earlier runs were restarted.
    pub earlier_restarts: u64,
    /// The [work](Progress::work_done) in the last line of an earlier run's metrics, or 0.
    pub earlier_work: u64,
    /// Whether the folder held no results when it was claimed.
    pub is_new: bool,
    is_taken_over: Cell<bool>,
    snapshot: FolderSnapshot,
}

impl Folder {
    /// Claims `output`, or else the first free `runs/<job>-<number>`. No two runs can hold the same folder.
    /// `saves_elsewhere` means that the job keeps its checkpoints at `storage.uri`, not in this folder.
    pub fn claim(output: Option<&Path>, job: &str, saves_elsewhere: bool) -> Result<Self> {
        let path = output.map_or_else(|| create_numbered_folder(job), |path| Ok(path.into()))?;
        let owner = find_owner(&path)?;
        let unwritable =
            |error| anyhow!("cannot write to {}: {error}; choose another folder with --output", path.display());
        let mut options = File::options();
        let options = options.read(true).append(true).create(true);
        let metrics =
            fs::create_dir_all(path.join(LOGS)).and_then(|()| options.open(path.join(METRICS))).map_err(unwritable)?;
        // Other errors are ignored, so that file systems without locks can be used.
        if let Err(TryLockError::WouldBlock) = metrics.try_lock() {
            bail!("another run is using {}; stop it, or choose another --output", path.display());
        }
        let attempts: BTreeMap<String, u32> =
            serde_json::from_value(layout::read_json(&path, ATTEMPTS)).unwrap_or_default();
        let completed = layout::read_json(&path, SUMMARY)["phase"] == "Complete";
        let last_line =
            serde_json::from_slice::<Line>(&truncate_partial_line(&metrics).map_err(unwritable)?).unwrap_or_default();
        let snapshot = FolderSnapshot::take(&path).map_err(unwritable)?;
        let has_results = metrics.metadata().is_ok_and(|file| file.len() > 0) || layout::has_checkpoint(&path);
        let folder = Self {
            path,
            metrics,
            attempts: RefCell::new(attempts),
            owner,
            earlier_restarts: last_line.progress.learner_restarts,
            earlier_work: last_line.progress.work_done(),
            is_new: !has_results,
            is_taken_over: Cell::new(false),
            snapshot,
        };
        ensure!(
            !completed || saves_elsewhere || layout::has_checkpoint(&folder.path),
            "{} holds an earlier run, and no checkpoint to go on from; choose another --output, or delete it",
            folder.path.display()
        );
        // If the checkpoints are kept here, the learner writes the owner file once it has accepted the folder.
        if saves_elsewhere && !folder.path.join(OWNER_FILE).exists() {
            layout::write_json(&folder.path, OWNER_FILE, &folder.owner)?;
        }
        Ok(folder)
    }

    /// Fails if the folder holds the records of a different run, to which this job would otherwise append.
    ///
    /// The learner compares a job with the checkpoint that it resumes from. This check covers earlier runs whose
    /// checkpoints the learner would not find.
    pub fn check_records(&self, settings: &Settings) -> Result<()> {
        let Some(earlier) = planned_settings(&self.path).filter(|_| !self.is_new) else { return Ok(()) };
        let remote_location =
            |settings: &Settings| settings.storage.uri.clone().map(|uri| (uri, settings.storage.folder.clone()));
        let cause = match (remote_location(&earlier), remote_location(settings)) {
            (_, None) if layout::has_checkpoint(&self.path) => return Ok(()),
            (None, None) => {
                Difference::list(&settings.clone().with_defaults_of(earlier.defaults_version).differences(&earlier))
            }
            (before, now) if before == now => return Ok(()),
            _ => "storage.uri or storage.folder was another".into(),
        };
        ensure!(
            cause.is_empty(),
            "{} holds the records of another run, and is left as it is: {cause}. Choose another --output, or delete it",
            self.path.display()
        );
        Ok(())
    }

    /// Restores the folder to the state in which this run found it.
    pub fn restore(&self) -> Result<()> {
        self.snapshot.restore().with_context(|| format!("cannot take this run's logs out of {}", self.path.display()))
    }

    pub fn changes(&self) -> Vec<Change> {
        layout::changes(&self.path)
    }

    /// Records a change of settings. This is needed only if the learners record their changes at `storage.uri`.
    pub fn record_change(&self, change: &Change) -> Result<()> {
        let mut changes = self.changes();
        changes.retain(|earlier| earlier.env_steps < change.env_steps);
        changes.push(change.clone());
        layout::write_json(&self.path, CHANGES_FILE, &changes)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Makes the folder's records describe this run: removes an earlier run's summary, and writes the plan and
    /// manifest.
    ///
    /// A folder with an earlier run's results must not be taken over until this run has progress, since the learner may
    /// yet refuse the folder. If `final_progress` shows that the run added no update, the earlier plan and manifest
    /// stay.
    pub fn take_over(&self, run: &RunDescription<'_>, final_progress: Option<&Progress>) -> Result<()> {
        if !self.is_taken_over.replace(true) {
            fs::remove_file(self.path.join(SUMMARY)).ok();
        }
        if !self.is_new && final_progress.is_some_and(|progress| progress.work_done() == self.earlier_work) {
            return Ok(());
        }
        let settings = layout::with_checkpoint_defaults(run.settings.clone(), &self.path);
        let mut plan = crate::plan::json(&run.manifest.job, &Plan::new(&settings));
        plan["fileFolders"] = run.files.folders.iter().filter_map(|folder| folder.to_str()).collect();
        if let Some(source) =
            run.files.definitions.as_ref().and_then(|folder| layout::read(folder, layout::SCRIPT_MODULE))
        {
            fs::create_dir_all(self.path.join(layout::FILES))?;
            layout::write(&self.path.join(layout::FILES), layout::SCRIPT_MODULE, &source)?;
        }
        layout::write_json(&self.path, layout::PLAN, &plan)?;
        run.agent
            .iter()
            .try_for_each(|agent| agent.save_sources(&self.path))
            .context("cannot copy the agent's modules")?;
        layout::write(&self.path, layout::MANIFEST, &manifest::portable(&run.manifest.object))
    }

    pub fn is_taken_over(&self) -> bool {
        self.is_taken_over.get()
    }

    pub fn metrics(&self) -> &File {
        &self.metrics
    }

    /// Returns how often `worker` has been started, which is the number of its next attempt.
    pub fn starts(&self, worker: Worker) -> u32 {
        self.attempts.borrow().get(&worker.to_string()).copied().unwrap_or_default()
    }

    /// Counts another start of `worker`, and returns its attempt number.
    pub fn next_attempt(&self, worker: Worker) -> u32 {
        let mut attempts = self.attempts.borrow_mut();
        let starts = attempts.entry(worker.to_string()).or_default();
        let attempt = std::mem::replace(starts, starts.saturating_add(1));
        // A full disk must not keep a worker from starting.
        layout::write_json(&self.path, ATTEMPTS, &*attempts).ok();
        attempt
    }

    /// Returns the path of a worker's log, which all of its attempts share.
    pub fn log(&self, worker: Worker) -> PathBuf {
        self.path.join(log_path(worker))
    }

    /// Returns the path at which a worker writes its outcome.
    pub fn outcome(&self, worker: Worker) -> PathBuf {
        self.log(worker).with_extension("outcome.json")
    }
}

/// Returns the run that has used this folder before, or else a new owner. Fails if a cluster's job owns the folder.
fn find_owner(path: &Path) -> Result<Owner> {
    if let Ok(owner) = serde_json::from_value::<Owner>(layout::read_json(path, OWNER_FILE)) {
        ensure!(
            owner.is_local_run(),
            "{} belongs to {}, and is left as it is. Choose another --output. To start from the weights there, also \
             name that folder in model.initFrom",
            path.display(),
            owner.description
        );
        return Ok(owner);
    }
    let id = generate_token().map_err(|error| anyhow!("cannot make the run's id: {error}"))?;
    Ok(Owner::run(&id[..32], &path::absolute(path)?.display().to_string()))
}

fn create_numbered_folder(job: &str) -> Result<PathBuf> {
    let advice = "cannot write to runs/; choose another folder with --output";
    fs::create_dir_all("runs").context(advice)?;
    for number in 1..=u32::MAX {
        let path = Path::new("runs").join(format!("{job}-{number}"));
        match fs::create_dir(&path) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
            created => return created.map(|()| path).context(advice),
        }
    }
    bail!("runs/ has no free name")
}

/// Removes an incomplete last line, which a killed run may have left and which would corrupt the next line. Returns the
/// last complete line.
fn truncate_partial_line(file: &File) -> io::Result<Vec<u8>> {
    let mut reader = BufReader::new(file);
    let mut line = Vec::new();
    let mut last = Vec::new();
    let mut complete_bytes = 0;
    while reader.read_until(b'\n', &mut line)? > 0 && line.ends_with(b"\n") {
        complete_bytes += line.len() as u64;
        last = std::mem::take(&mut line);
    }
    if !line.is_empty() {
        file.set_len(complete_bytes)?;
    }
    Ok(last)
}
