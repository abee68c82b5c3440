//! Restores an earlier run's folder after the learner has refused to resume from it.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io,
    path::{Path, PathBuf},
};

use rljob_config::folder::OWNER_FILE;
use rljob_records::LOGS;

/// The state of the files that a run may change before its learner accepts the folder.
pub struct FolderSnapshot {
    folder: PathBuf,
    files: BTreeMap<PathBuf, FileState>,
}

enum FileState {
    /// The length of a log. That is enough to restore it, because logs are only appended to.
    Length(u64),
    Contents(Vec<u8>),
}

impl FolderSnapshot {
    pub fn take(folder: &Path) -> io::Result<Self> {
        let state = |path: PathBuf| {
            let is_json = path.extension().is_some_and(|extension| extension == "json");
            let state =
                if is_json { FileState::Contents(fs::read(&path)?) } else { FileState::Length(path.metadata()?.len()) };
            io::Result::Ok((path, state))
        };
        Ok(Self {
            folder: folder.into(),
            files: covered_files(folder)?.into_iter().map(state).collect::<Result<_, _>>()?,
        })
    }

    pub fn restore(&self) -> io::Result<()> {
        covered_files(&self.folder)?
            .iter()
            .filter(|path| !self.files.contains_key(*path))
            .try_for_each(fs::remove_file)?;
        self.files.iter().try_for_each(|(path, state)| match state {
            FileState::Length(length) => File::options().write(true).open(path)?.set_len(*length),
            FileState::Contents(contents) if fs::read(path).is_ok_and(|now| now == *contents) => Ok(()),
            FileState::Contents(contents) => fs::write(path, contents),
        })
    }
}

/// Returns the paths of the files that a snapshot covers.
fn covered_files(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let logs = fs::read_dir(folder.join(LOGS))?.flatten().map(|entry| entry.path());
    Ok(logs.chain([folder.join(OWNER_FILE)]).filter(|path| path.is_file()).collect())
}
