//! Reads and validates the jobs in a manifest file that the command line names.

use std::{
    fs::File,
    io,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow, bail};
use rljob_crds::{
    RLJob,
    manifest::{self, Contents, Entry, Override},
};
use serde_json::Value;

/// A valid job.
pub struct Manifest {
    pub job: RLJob,
    /// The job as it was written, with `--set` applied.
    pub object: Value,
}

/// The arguments that select one job.
#[derive(clap::Args)]
pub struct JobArgs {
    /// A YAML or JSON manifest with one RLJob; - is standard input
    file: PathBuf,
    /// Replace a field below spec, as in actors.replicas=4. The value is YAML; null removes the field
    #[arg(long = "set", value_name = "FIELD=VALUE", requires = "file")]
    overrides: Vec<Override>,
}

impl JobArgs {
    /// Returns the folders in which a local run looks for the user's files: the manifest's, and then the current one.
    pub fn folders(&self) -> Vec<PathBuf> {
        let manifest_folder = self.file.parent().filter(|_| self.file != Path::new("-"));
        let folders =
            manifest_folder.into_iter().chain([Path::new(".")]).filter_map(|folder| folder.canonicalize().ok());
        let mut folders: Vec<PathBuf> = folders.collect();
        folders.dedup();
        folders
    }

    /// Returns the file's only job, and the file's objects of other kinds.
    pub fn load_all(&self) -> Result<(Manifest, Vec<Value>)> {
        let (mut jobs, others) = read(&self.file, &self.overrides)?;
        if jobs.len() > 1 {
            bail!("{}: holds {} RLJobs; put the one to use in a file of its own", self.file.display(), jobs.len());
        }
        Ok((jobs.remove(0)?, others))
    }

    /// Returns the file's only job, which must use the bundled trainer.
    pub fn load(&self) -> Result<Manifest> {
        let (manifest, _) = self.load_all()?;
        if manifest.job.spec.has_own_trainer() {
            bail!(
                "{}: has no spec.environment, so it runs a trainer of your own, which only a cluster can; use \
                 `kubectl apply`, or run its command yourself",
                self.file.display()
            );
        }
        Ok(manifest)
    }
}

/// Returns the result of validating each RLJob in a file, of which there is at least one, and the file's objects of
/// other kinds. Every line of an error starts with its location.
pub fn read(path: &Path, overrides: &[Override]) -> Result<(Vec<Result<Manifest>>, Vec<Value>)> {
    let name = path.display();
    let contents = if path == "-" {
        manifest::contents(io::stdin(), overrides)
    } else if path.is_dir() {
        bail!("{name}: is a folder; name the manifests in it");
    } else {
        manifest::contents(File::open(path).with_context(|| format!("{name}: cannot be read"))?, overrides)
    };
    let Contents { jobs, others } = contents.map_err(|problem| anyhow!("{name}: {problem}"))?;
    let several = jobs.iter().any(|entry| entry.position > 1);
    let to_result = |Entry { position, job, object }| {
        let location = if several { format!("{name}, object {position}") } else { name.to_string() };
        job.map(|job| Manifest { job, object }).map_err(|problems| {
            let lines: Vec<String> = problems.to_string().lines().map(|line| format!("{location}: {line}")).collect();
            anyhow!(lines.join("\n"))
        })
    };
    Ok((jobs.into_iter().map(to_result).collect(), others))
}

pub fn name(job: &RLJob) -> &str {
    job.metadata.name.as_deref().expect("a valid job has a name")
}
