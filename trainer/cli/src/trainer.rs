//! Finds `rljob-trainer`, and asks it about this machine.

use std::{
    env,
    ffi::OsString,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};
use rljob_crds::{Settings, machine::Machine};

const TRAINER: &str = "rljob-trainer";

pub fn find() -> Result<PathBuf> {
    let beside = env::current_exe().ok().map(|rljob| rljob.with_file_name(TRAINER));
    let path = env::var_os("PATH").unwrap_or_default();
    let on_path = env::split_paths(&path).filter(|folder| folder.is_absolute()).map(|folder| folder.join(TRAINER));
    beside.into_iter().chain(on_path).find(|candidate| candidate.is_file()).with_context(|| {
        format!("{TRAINER} is neither beside rljob nor on PATH; `make build` puts both in target/release")
    })
}

/// Loading the CUDA `libraries` takes a second or two.
pub fn inspect(trainer: &Path, libraries: bool) -> Result<Machine> {
    let output = Command::new(trainer).arg("inspect").args(libraries.then_some("--libraries")).output();
    let output = output.with_context(|| format!("cannot run {}", trainer.display()))?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{} does not start ({}): {}", trainer.display(), output.status, complaint.trim());
    serde_json::from_slice(&output.stdout).with_context(|| format!("{} is of another release", trainer.display()))
}

/// The value of [`FILES_VAR`](rljob_crds::worker::FILES_VAR).
pub fn files(settings: &Settings, folders: &[PathBuf]) -> Result<OsString> {
    let used = settings.environment.python.is_some() || settings.model.encoder_file.is_some();
    env::join_paths(folders.iter().filter(|_| used))
        .with_context(|| format!("cannot look for files in {folders:?}; use folders with no ':' in their names"))
}
