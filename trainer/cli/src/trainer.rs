//! Finds `rljob-trainer`, and runs its one-off commands.

use std::{
    env,
    ffi::OsString,
    path::{Path, PathBuf},
    process::{Command, ExitStatus, Stdio},
};

use anyhow::{Context, Result, ensure};
use rljob_config::{
    Settings,
    machine::Machine,
    worker::{FILES_VAR, SOURCES_VAR},
};
use serde::{Serialize, de::DeserializeOwned};

const TRAINER: &str = "rljob-trainer";

/// Returns the path of the trainer, which is looked for beside this program and then on `PATH`.
pub fn find() -> Result<PathBuf> {
    let beside = env::current_exe().ok().map(|rljob| rljob.with_file_name(TRAINER));
    let path = env::var_os("PATH").unwrap_or_default();
    let on_path = env::split_paths(&path).filter(|folder| folder.is_absolute()).map(|folder| folder.join(TRAINER));
    beside.into_iter().chain(on_path).find(|candidate| candidate.is_file()).with_context(|| {
        format!("{TRAINER} is neither beside rljob nor on PATH; install the rljob wheel, which has both, or run `make build`")
    })
}

/// Returns the trainer's description of this machine. With `libraries` it also loads CUDA's, which takes a second or
/// two.
pub fn inspect(trainer: &Path, libraries: bool) -> Result<Machine> {
    let output = Command::new(trainer).arg("inspect").args(libraries.then_some("--libraries")).output();
    let output = output.with_context(|| format!("cannot run {}", trainer.display()))?;
    let stderr = String::from_utf8_lossy(&output.stderr);
    ensure!(!is_missing_libraries(&output.status), missing_libraries_message(stderr.trim()));
    ensure!(output.status.success(), "{} does not start ({}): {}", trainer.display(), output.status, stderr.trim());
    serde_json::from_slice(&output.stdout).with_context(|| format!("{} is of another release", trainer.display()))
}

/// Returns whether the process has the exit code that the dynamic loader uses for a missing library or symbol.
pub fn is_missing_libraries(status: &ExitStatus) -> bool {
    status.code() == Some(127)
}

pub fn missing_libraries_message(cause: &str) -> String {
    format!("{TRAINER} needs torch 2.11 and cannot load it; run `pip install 'torch==2.11.*'` or `make build`. {cause}")
}

/// Runs the trainer on a [request](rljob_config::request), and returns its response. `folders` hold the user's files,
/// and `agent_sources` any copy of the modules of an agent in Python.
pub fn send_request<T: DeserializeOwned>(
    subcommand: &str,
    request: &impl Serialize,
    folders: &[PathBuf],
    agent_sources: Option<&Path>,
) -> Result<T> {
    let mut command = Command::new(find()?);
    command.envs(agent_sources.map(|folder| (SOURCES_VAR, folder)));
    command.arg(subcommand).arg(serde_json::to_string(request)?).env(FILES_VAR, path_list(folders)?);
    let output = command.stdin(Stdio::null()).stderr(Stdio::inherit()).output().context("cannot run the trainer")?;
    ensure!(!is_missing_libraries(&output.status), missing_libraries_message(""));
    let response = serde_json::from_slice::<Result<T, String>>(&output.stdout).ok();
    response
        .with_context(|| format!("the trainer ended without an answer ({})", output.status))?
        .map_err(anyhow::Error::msg)
}

/// Returns the value of [`FILES_VAR`], which is empty if the job uses none of the user's files.
pub fn files(settings: &Settings, folders: &[PathBuf]) -> Result<OsString> {
    let used = settings.environment.python.is_some()
        || settings.model.encoder_file.is_some()
        || settings.python_agent().is_some();
    path_list(if used { folders } else { &[] })
}

fn path_list(folders: &[PathBuf]) -> Result<OsString> {
    env::join_paths(folders)
        .with_context(|| format!("cannot look for files in {folders:?}; use folders with no ':' in their names"))
}
