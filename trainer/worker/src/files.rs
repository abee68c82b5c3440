//! Finds the user's files, in the folders that the runner names.

use std::{
    env,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use rljob_config::{settings::Settings, worker::FILES_VAR};

/// Returns the folders in which the user's files are looked for.
pub fn search_path() -> Vec<PathBuf> {
    let list = env::var_os(FILES_VAR).unwrap_or_default();
    env::split_paths(&list).filter(|folder| !folder.as_os_str().is_empty()).collect()
}

/// Returns the settings with `model.encoderFile` replaced by the path at which this worker finds the file.
pub fn resolve_encoder_path(mut settings: Settings) -> Result<Settings> {
    if let Some(name) = &mut settings.model.encoder_file {
        let candidates: Vec<PathBuf> = match search_path() {
            folders if folders.is_empty() || Path::new(name).is_absolute() => vec![name.as_str().into()],
            folders => folders.iter().map(|folder| folder.join(&name)).collect(),
        };
        let found = candidates.iter().find(|path| path.is_file()).with_context(|| {
            format!(
                "model.encoderFile: there is no file at {candidates:?}; write it with rljob.save_encoder, and on a \
                 cluster put it in files.configMap, the image or a volume. For eval and export, name its folder with \
                 --files"
            )
        })?;
        *name = found.display().to_string();
    }
    Ok(settings)
}

/// Does the same as [`resolve_encoder_path`] for a checkpoint's settings, which hold the path at which the learner
/// found the file. The file may have moved since, so each suffix of that path is tried in each folder, the longest
/// first.
pub fn resolve_saved_encoder_path(mut settings: Settings) -> Result<Settings> {
    if let Some(name) = settings.model.encoder_file.as_mut().filter(|name| !Path::new(name).is_file()) {
        let suffixes: Vec<_> = name.match_indices('/').map(|(slash, _)| &name[slash + 1..]).collect();
        let found = suffixes.iter().find(|suffix| search_path().iter().any(|folder| folder.join(suffix).is_file()));
        if let Some(suffix) = found.or(suffixes.last()) {
            *name = suffix.to_string();
        }
    }
    resolve_encoder_path(settings)
}
