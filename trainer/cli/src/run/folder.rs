//! The run folder.

use std::{
    fs::{self, File},
    io::ErrorKind,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail};
use serde::Serialize;

use super::exit::Worker;

pub const SUMMARY: &str = "summary.json";
const METRICS: &str = "metrics.jsonl";
const LOGS: &str = "logs";

pub struct Folder(PathBuf);

impl Folder {
    /// Takes `output`, or else the first free `runs/<job>-<number>`. No two runs can take the same folder.
    pub fn claim(output: Option<&Path>, job: &str) -> Result<Self> {
        if let Some(path) = output {
            return match Self::try_claim(path)? {
                Some(folder) => Ok(folder),
                None => bail!("{} holds an earlier run; choose another --output, or delete it", path.display()),
            };
        }
        let unused =
            (1u32..).map(|number| Path::new("runs").join(format!("{job}-{number}"))).filter(|path| !path.exists());
        unused.map(|path| Self::try_claim(&path)).find_map(Result::transpose).context("runs/ has no free name")?
    }

    fn try_claim(path: &Path) -> Result<Option<Self>> {
        if path.join(SUMMARY).exists() {
            return Ok(None);
        }
        match fs::create_dir_all(path.join(LOGS)).and_then(|()| File::create_new(path.join(METRICS))) {
            Ok(_) => Ok(Some(Self(path.into()))),
            Err(error) if error.kind() == ErrorKind::AlreadyExists && path.join(METRICS).exists() => Ok(None),
            Err(error) => bail!("cannot write to {}: {error}; choose another folder with --output", path.display()),
        }
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn metrics(&self) -> Result<File> {
        append(&self.0.join(METRICS))
    }

    /// All attempts of a worker share one log.
    pub fn log(&self, worker: Worker) -> PathBuf {
        self.0.join(LOGS).join(format!("{worker}.log"))
    }

    pub fn outcome(&self, worker: Worker) -> PathBuf {
        self.log(worker).with_extension("outcome.json")
    }

    /// A reader sees the whole file or none of it.
    pub fn write_json(&self, name: &str, value: &impl Serialize) -> Result<()> {
        let (path, partial) = (self.0.join(name), self.0.join(format!(".{name}.partial")));
        let text = serde_json::to_string_pretty(value)? + "\n";
        let written = fs::write(&partial, text).and_then(|()| fs::rename(&partial, &path));
        written.with_context(|| format!("cannot write {}", path.display()))
    }
}

pub fn append(path: &Path) -> Result<File> {
    File::options().append(true).create(true).open(path).with_context(|| format!("cannot write {}", path.display()))
}
