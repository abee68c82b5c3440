//! Finds `rljob-trainer`, and asks things of it.

use std::{
    env,
    ffi::OsString,
    path::{Path, PathBuf},
    process::{Command, ExitStatus, Stdio},
};

use anyhow::{Context, Result, ensure};
use rljob_config::{Settings, machine::Machine, worker::FILES_VAR};
use serde::{Serialize, de::DeserializeOwned};

const TRAINER: &str = "rljob-trainer";

pub fn find() -> Result<PathBuf> {
    let beside = env::current_exe().ok().map(|rljob| rljob.with_file_name(TRAINER));
    let path = env::var_os("PATH").unwrap_or_default();
    let on_path = env::split_paths(&path).filter(|folder| folder.is_absolute()).map(|folder| folder.join(TRAINER));
    beside.into_iter().chain(on_path).find(|candidate| candidate.is_file()).with_context(|| {
        format!("{TRAINER} is neither beside rljob nor on PATH; install the rljob wheel, which has both, or run `make build`")
    })
}

/// Loading the CUDA `libraries` takes a second or two.
pub fn inspect(trainer: &Path, libraries: bool) -> Result<Machine> {
    let output = Command::new(trainer).arg("inspect").args(libraries.then_some("--libraries")).output();
    let output = output.with_context(|| format!("cannot run {}", trainer.display()))?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(!lacks_libraries(&output.status), explain_libraries(complaint.trim()));
    ensure!(output.status.success(), "{} does not start ({}): {}", trainer.display(), output.status, complaint.trim());
    serde_json::from_slice(&output.stdout).with_context(|| format!("{} is of another release", trainer.display()))
}

/// The dynamic loader ends a process with this code when a library or a symbol is missing.
pub fn lacks_libraries(status: &ExitStatus) -> bool {
    status.code() == Some(127)
}

pub fn explain_libraries(cause: &str) -> String {
    format!("{TRAINER} needs torch 2.11 and cannot load it; run `pip install 'torch==2.11.*'` or `make build`. {cause}")
}

/// Sends the trainer on an [errand](rljob_config::request), with the user's files in `folders`.
pub fn ask<T: DeserializeOwned>(verb: &str, errand: &impl Serialize, folders: &[PathBuf]) -> Result<T> {
    let mut command = Command::new(find()?);
    command.arg(verb).arg(serde_json::to_string(errand)?).env(FILES_VAR, path_list(folders)?);
    let output = command.stdin(Stdio::null()).stderr(Stdio::inherit()).output().context("cannot run the trainer")?;
    ensure!(!lacks_libraries(&output.status), explain_libraries(""));
    let answer = serde_json::from_slice::<Result<T, String>>(&output.stdout).ok();
    answer
        .with_context(|| format!("the trainer ended without an answer ({})", output.status))?
        .map_err(anyhow::Error::msg)
}

/// The value of [`FILES_VAR`].
pub fn files(settings: &Settings, folders: &[PathBuf]) -> Result<OsString> {
    let used = settings.environment.python.is_some() || settings.model.encoder_file.is_some();
    path_list(if used { folders } else { &[] })
}

fn path_list(folders: &[PathBuf]) -> Result<OsString> {
    env::join_paths(folders)
        .with_context(|| format!("cannot look for files in {folders:?}; use folders with no ':' in their names"))
}
