//! Finds the user's files, in the folders that the runner names.

use std::{
    env,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use rljob_config::{settings::Settings, worker::FILES_VAR};

pub fn folders() -> Vec<PathBuf> {
    let list = env::var_os(FILES_VAR).unwrap_or_default();
    env::split_paths(&list).filter(|folder| !folder.as_os_str().is_empty()).collect()
}

/// The settings, with the path at which this worker finds the encoder file.
pub fn with_encoder_found(mut settings: Settings) -> Result<Settings> {
    if let Some(name) = &mut settings.model.encoder_file {
        let places: Vec<PathBuf> = match folders() {
            folders if folders.is_empty() || Path::new(name).is_absolute() => vec![name.as_str().into()],
            folders => folders.iter().map(|folder| folder.join(&name)).collect(),
        };
        let found = places.iter().find(|path| path.is_file()).with_context(|| {
            format!(
                "model.encoderFile: there is no file at {places:?}; write it with rljob.save_encoder, and on a \
                 cluster put it in files.configMap, the image or a volume. For eval and export, name its folder with \
                 --files"
            )
        })?;
        *name = found.display().to_string();
    }
    Ok(settings)
}

/// For a checkpoint's settings, which have the path at which the learner found the file. It may have moved since, so the
/// ends of that path are tried in each folder.
pub fn with_encoder_found_again(mut settings: Settings) -> Result<Settings> {
    if let Some(name) = settings.model.encoder_file.as_mut().filter(|name| !Path::new(name).is_file()) {
        let ends: Vec<_> = name.match_indices('/').map(|(at, _)| &name[at + 1..]).collect();
        let found = ends.iter().find(|end| folders().iter().any(|folder| folder.join(end).is_file()));
        if let Some(end) = found.or(ends.last()) {
            *name = end.to_string();
        }
    }
    with_encoder_found(settings)
}
