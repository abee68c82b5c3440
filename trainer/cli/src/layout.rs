//! The files that `rljob` itself puts in a run folder.

use std::{
    fs::{self, File},
    path::Path,
};

use anyhow::{Context, Result};
use rljob_config::Settings;
use rljob_config::folder::{CHANGES_FILE, Change};
use serde::Serialize;
use serde_json::Value;

pub const SUMMARY: &str = "summary.json";
/// What `rljob plan --json` prints, and where the run came from.
pub const PLAN: &str = "plan.json";
pub const MANIFEST: &str = "manifest.yaml";
pub const CHECKPOINTS: &str = "checkpoints";
/// A fetched job's ConfigMap.
pub const FILES: &str = "files";

/// `null` for a file that is absent or damaged.
pub fn read_json(folder: &Path, name: &str) -> Value {
    read(folder, name).and_then(|text| serde_json::from_str(&text).ok()).unwrap_or_default()
}

/// Opening a pipe would wait for ever.
pub fn read(folder: &Path, name: &str) -> Option<String> {
    let bytes = fs::read(Some(folder.join(name)).filter(|path| path.is_file())?).ok()?;
    Some(String::from_utf8_lossy(&bytes).into())
}

pub fn write_json(folder: &Path, name: &str, value: &impl Serialize) -> Result<()> {
    write(folder, name, &(serde_json::to_string_pretty(value)? + "\n"))
}

/// A reader sees the whole file or none of it.
pub fn write(folder: &Path, name: &str, text: &str) -> Result<()> {
    let (path, partial) = (folder.join(name), folder.join(format!(".partial-{}", std::process::id())));
    let written = fs::write(&partial, text).and_then(|()| fs::rename(&partial, &path));
    written.inspect_err(|_| _ = fs::remove_file(&partial)).with_context(|| format!("cannot write {}", path.display()))
}

pub fn changes(folder: &Path) -> Vec<Change> {
    serde_json::from_value(read_json(folder, CHANGES_FILE)).unwrap_or_default()
}

pub fn has_checkpoint(folder: &Path) -> bool {
    let mut entries = fs::read_dir(folder.join(CHECKPOINTS)).into_iter().flatten().flatten();
    entries.any(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."))
}

/// Those of the newest checkpoint in this folder that has any.
pub fn trained_settings(folder: &Path) -> Option<Settings> {
    let mut paths: Vec<_> = fs::read_dir(folder.join(CHECKPOINTS)).ok()?.flatten().map(|entry| entry.path()).collect();
    paths.sort();
    paths
        .iter()
        .rev()
        .find_map(|path| serde_json::from_value(read_json(path, "state.json").get("settings")?.clone()).ok())
}

/// A job's settings, with the defaults that its checkpoints in this folder have, if there are any.
pub fn settled(settings: Settings, folder: &Path) -> Settings {
    match trained_settings(folder) {
        Some(trained) => settings.settled_as(&trained),
        None => settings,
    }
}

pub fn append(path: &Path) -> Result<File> {
    File::options().append(true).create(true).open(path).with_context(|| format!("cannot write {}", path.display()))
}
