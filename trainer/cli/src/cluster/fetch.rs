//! `rljob fetch`.

use std::{
    fs::{self, File},
    io::{self, Read},
    path::{Component, Path, PathBuf},
    process::ExitCode,
};

use anyhow::{Context, Result, bail, ensure};
use k8s_openapi::api::core::v1::ConfigMap;
use rljob_config::{
    Plan,
    folder::{OWNER_FILE, Owner},
    settings::Difference,
};
use rljob_crds::{
    manifest,
    pods::{self, Role},
    status::Phase,
};
use rljob_records::{LOGS, METRICS, log_of};
use serde_json::json;

use super::{
    Kubectl,
    courier::{self, Courier},
    job::{self, Job, Worker},
    logs,
};
use crate::{
    layout,
    summary::Summary,
    text::{complain, count, say},
};

/// Of the actors' logs.
const MOST_ACTORS: usize = 20;

#[derive(clap::Args)]
pub struct Fetch {
    /// The job
    #[arg(value_parser = job::parse_name)]
    name: String,
    /// A new folder, or one that this job was fetched into before [default: runs/NAME]
    #[arg(value_name = "DIR")]
    folder: Option<PathBuf>,
    /// The same as DIR
    #[arg(short, long, value_name = "DIR", conflicts_with = "folder", value_parser = parse_folder)]
    output: Option<PathBuf>,
    /// The trainer image of the pod that reads the storage [default: the job's]
    #[arg(long)]
    image: Option<String>,
}

/// To the other commands, `-o` names a format.
fn parse_folder(text: &str) -> Result<PathBuf, String> {
    let is_format = ["json", "yaml", "name", "wide"].contains(&text) || text.starts_with("jsonpath=");
    (!is_format)
        .then(|| text.into())
        .ok_or(format!("here it names a folder, not a format; write ./{text} if you mean one"))
}

impl Fetch {
    /// Says what it could not get, and keeps the rest. It fails if that is the model.
    pub fn run(self, kubectl: &Kubectl) -> Result<ExitCode> {
        let gone = "If it was deleted, submit it again as before but with --set suspend=true, and fetch that";
        let job = Job::find(kubectl, &self.name)?;
        let job = job.with_context(|| format!("this namespace has no RLJob {}. {gone}", self.name))?;
        let folder = self.folder.or(self.output).unwrap_or_else(|| Path::new("runs").join(&job.name));
        ensure!(
            fs::read_dir(&folder).map_or(true, |mut entries| entries.next().is_none())
                || layout::read_json(&folder, layout::PLAN)["fetchedFrom"] == job.uid,
            "{} holds something else; name another folder, as in `rljob fetch {} DIR`",
            folder.display(),
            job.name
        );
        fs::create_dir_all(&folder).with_context(|| format!("cannot write to {}", folder.display()))?;
        describe(&job, &folder)?;

        let (settings, lack) =
            (job.settings(), |what: &str, error| complain(format_args!("Not fetched: {what}: {error:#}")));
        let workers = job.workers(kubectl, None).map_err(|error| lack("the pods' logs", error)).unwrap_or_default();
        // An interrupted fetch leaves what an earlier one brought as it was.
        let staging = folder.join(".fetching");
        fs::remove_dir_all(&staging).ok();
        fs::create_dir_all(staging.join(LOGS))?;
        let mut status = ExitCode::SUCCESS;
        let stored = match settings.storage.folder(&job.name, None) {
            None => Err(anyhow::anyhow!("the job has no storage, so they end with its pods")),
            Some(location) => add_stored(kubectl, &job, self.image.as_deref(), &workers, &location, &staging),
        };
        if let Err(error) = stored {
            lack(if staging.join(METRICS).exists() { "checkpoints" } else { "checkpoints and metrics" }, error);
            if settings.storage.folder(&job.name, None).is_some() || !job.typed.spec.has_own_trainer() {
                status = ExitCode::FAILURE;
            }
        }
        add_logs(kubectl, workers, &staging).unwrap_or_else(|error| lack("some pods' logs", error));
        if let Some(files) = &settings.files {
            add_files(kubectl, &job, &files.config_map, &staging)
                .unwrap_or_else(|error| lack("files.configMap", error));
        }
        let fetched = inventory(&staging);
        move_into(&staging, &folder).with_context(|| format!("cannot write to {}", folder.display()))?;
        // Its checkpoints settle the defaults in its plan.
        describe(&job, &folder)?;
        say(format_args!("Fetched {} into {}: {fetched}", job.name, folder.display()));
        Ok(status)
    }
}

/// What the RLJob itself tells.
fn describe(job: &Job, folder: &Path) -> Result<()> {
    let mut plan = crate::plan::json(&job.typed, &Plan::new(&layout::settled(job.settings(), folder)));
    plan["fetchedFrom"] = json!(job.uid);
    layout::write_json(folder, layout::PLAN, &plan)?;
    layout::write(folder, layout::MANIFEST, &manifest::portable(&job.object))?;
    layout::write_json(folder, layout::SUMMARY, &Summary::of(&job.status))
}

fn add_stored(
    kubectl: &Kubectl,
    job: &Job,
    image: Option<&str>,
    workers: &[Worker],
    location: &str,
    into: &Path,
) -> Result<()> {
    if let Err(error) =
        copy(kubectl, job, image, workers, location, into).and_then(|()| check_origin(job, location, into))
    {
        // A part of a file must not take the place of a whole one, nor another job's file that of this one's.
        fs::remove_dir_all(into).and_then(|()| fs::create_dir_all(into.join(LOGS)))?;
        return Err(error);
    }
    let has_saved = job.status.checkpoint.as_ref().is_some_and(|saving| saving.latest.is_some());
    match into.join(layout::CHECKPOINTS).exists() || job.typed.spec.has_own_trainer() {
        true => Ok(()),
        false if has_saved => bail!(
            "the job saved a checkpoint, but {location} has none; it was deleted, or is on another node's own disk"
        ),
        false if job.status.phase.is_finished() => bail!("the job ended before it had written any"),
        false => bail!(
            "the job has written none yet; it writes one every storage.checkpointSeconds, and when it is suspended"
        ),
    }
}

fn copy(
    kubectl: &Kubectl,
    job: &Job,
    image: Option<&str>,
    workers: &[Worker],
    location: &str,
    into: &Path,
) -> Result<()> {
    let read = |pod: &str| courier::archive(kubectl, pod, location, |archive| unpack(archive, into));
    if let Some(storage) = &job.status.storage {
        // The pod of a claim goes when the job stops.
        let stays = storage.claim_name.is_none() || matches!(job.status.phase, Phase::Pending | Phase::Running);
        match job.storage_pod(kubectl)?.and_then(|pod| pod.metadata.name).filter(|_| stays) {
            Some(name) => return read(&format!("pod/{name}")),
            None => ensure!(
                storage.claim_name.is_some(),
                "the job keeps them on the disk of its storage pod's node, and no such pod runs"
            ),
        }
    }
    read(&Courier::send(kubectl, job, image, workers)?.pod)
}

/// The folder may hold another job's work, which this job's manifest must not describe.
fn check_origin(job: &Job, location: &str, fetched: &Path) -> Result<()> {
    if let Ok(owner) = serde_json::from_value::<Owner>(layout::read_json(fetched, OWNER_FILE)) {
        let own = Owner::job(job.typed.metadata.namespace.as_deref().unwrap_or_default(), &job.name);
        ensure!(owner.id == own.id, "{location} belongs to {}; fetch that job", owner.description);
        // The copy is the user's, and a local run may go on in it.
        fs::remove_file(fetched.join(OWNER_FILE))?;
    }
    let differences = layout::trained_settings(fetched).map(|it| job.settings().settled_as(&it).differences(&it));
    let differences = differences.unwrap_or_default();
    ensure!(
        differences.is_empty(),
        "{location} was trained with other settings: {}. To fetch it, submit the job with those and --set suspend=true",
        Difference::list(&differences)
    );
    Ok(())
}

/// Entries of one name are parts of one file. Only plain files within the folder are written.
fn unpack(archive: &mut dyn Read, into: &Path) -> Result<()> {
    for entry in tar::Archive::new(archive).entries()? {
        let mut entry = entry?;
        let path = entry.path()?.into_owned();
        let is_plain =
            entry.header().entry_type().is_file() && path.components().all(|it| matches!(it, Component::Normal(_)));
        ensure!(is_plain, "the archive holds {}, which is not a file of a run", path.display());
        ensure!(io::copy(&mut entry, &mut append(&into.join(path))?)? == entry.size(), "the archive is cut short");
    }
    Ok(())
}

fn append(path: &Path) -> Result<File> {
    path.parent().into_iter().try_for_each(fs::create_dir_all)?;
    crate::layout::append(path)
}

/// Each pod's has a name of its own, so it never takes the place of what an earlier fetch brought of another.
fn add_logs(kubectl: &Kubectl, mut workers: Vec<Worker>, into: &Path) -> Result<()> {
    let path = |worker: &Worker| into.join(log_of(format_args!("{}-{}", worker.title(), worker.attempt)));
    workers.retain(|worker| worker.phase() != "Pending");
    let learners = workers.iter().filter(|worker| worker.role == Role::Learner).count();
    let left_out = workers.split_off(workers.len().min(learners + MOST_ACTORS)).len();
    let mut failure = (left_out > 0).then(|| anyhow::anyhow!("{left_out} actors are left out; `rljob logs` reads any"));
    for (worker, log) in workers.iter().zip(logs::read_all(kubectl, &workers, &[])) {
        let write = |log: String| {
            let lines: String = log.lines().filter_map(logs::stamped).flat_map(|(_, line)| [line, "\n"]).collect();
            Ok(fs::write(path(worker), lines)?)
        };
        failure = log.and_then(write).err().or(failure);
    }
    failure.map_or(Ok(()), Err)
}

/// With these, `rljob eval` finds the job's own environment and encoder.
fn add_files(kubectl: &Kubectl, job: &Job, name: &str, into: &Path) -> Result<()> {
    let get = |name: &str| kubectl.get::<ConfigMap>(&format!("configmap/{name}"));
    // A job has no copy until it has had a pod.
    let copy = get(&pods::files_copy(&job.name, &job.uid))?;
    let map = if copy.is_some() { copy } else { get(name)? }.with_context(|| format!("{name} is gone"))?;
    let texts = map.data.into_iter().flatten().map(|(key, text)| (key, text.into_bytes()));
    fs::create_dir_all(into.join(layout::FILES))?;
    // Kubernetes allows no '/' in a key.
    for (key, contents) in texts.chain(map.binary_data.into_iter().flatten().map(|(key, bytes)| (key, bytes.0))) {
        fs::write(into.join(layout::FILES).join(key.replace('/', "_")), contents)?;
    }
    Ok(())
}

fn inventory(folder: &Path) -> String {
    let entries = |name: &str| fs::read_dir(folder.join(name)).map_or(0, |entries| entries.count() as u32);
    let metrics = if folder.join(METRICS).exists() { "the metrics" } else { "no metrics" };
    let (checkpoints, logs) = (count(entries(layout::CHECKPOINTS), "checkpoint"), count(entries(LOGS), "log"));
    format!("the manifest, the summary, {metrics}, {checkpoints} and {logs}")
}

/// Files take the place of those of the same name, and all else in `to` stays.
fn move_into(from: &Path, to: &Path) -> io::Result<()> {
    if !from.is_dir() || !to.exists() {
        return fs::rename(from, to);
    }
    for entry in fs::read_dir(from)?.collect::<io::Result<Vec<_>>>()? {
        move_into(&entry.path(), &to.join(entry.file_name()))?;
    }
    fs::remove_dir(from)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn archive(entries: &[(&str, &str)]) -> Vec<u8> {
        let mut archive = tar::Builder::new(Vec::new());
        for (path, contents) in entries {
            let mut header = tar::Header::new_old();
            header.as_old_mut().name[..path.len()].copy_from_slice(path.as_bytes());
            header.set_size(contents.len() as u64);
            header.set_cksum();
            archive.append(&header, contents.as_bytes()).unwrap();
        }
        archive.into_inner().unwrap()
    }

    #[test]
    fn parts_are_joined_and_nothing_leaves_the_folder_or_passes_for_whole() {
        let scratch = tempfile::tempdir().unwrap();
        let folder = scratch.path().join("run");
        let whole = archive(&[("logs/a", "one "), ("logs/a", "two")]);
        unpack(&mut &whole[..], &folder).unwrap();
        assert_eq!(fs::read_to_string(folder.join("logs/a")).unwrap(), "one two");
        assert!(unpack(&mut &whole[..514], &folder).is_err());
        assert!(unpack(&mut &archive(&[("../outside", "")])[..], &folder).is_err());
        assert!(!scratch.path().join("outside").exists());
    }
}
