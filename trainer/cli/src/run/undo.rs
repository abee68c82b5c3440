//! Takes back what a refused run has written to an earlier run's folder.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io,
    path::{Path, PathBuf},
};

use rljob_config::folder::OWNER_FILE;
use rljob_records::LOGS;

pub struct Undo {
    folder: PathBuf,
    files: BTreeMap<PathBuf, Before>,
}

enum Before {
    /// Of a log, which only grows.
    Length(u64),
    Contents(Vec<u8>),
}

impl Undo {
    pub fn note(folder: &Path) -> io::Result<Self> {
        let before = |path: PathBuf| {
            let is_small = path.extension().is_some_and(|extension| extension == "json");
            let before =
                if is_small { Before::Contents(fs::read(&path)?) } else { Before::Length(path.metadata()?.len()) };
            io::Result::Ok((path, before))
        };
        Ok(Self { folder: folder.into(), files: at_risk(folder)?.into_iter().map(before).collect::<Result<_, _>>()? })
    }

    pub fn apply(&self) -> io::Result<()> {
        at_risk(&self.folder)?.iter().filter(|path| !self.files.contains_key(*path)).try_for_each(fs::remove_file)?;
        self.files.iter().try_for_each(|(path, before)| match before {
            Before::Length(length) => File::options().write(true).open(path)?.set_len(*length),
            Before::Contents(contents) if fs::read(path).is_ok_and(|now| now == *contents) => Ok(()),
            Before::Contents(contents) => fs::write(path, contents),
        })
    }
}

/// The files that a run may change before its learner has accepted the folder.
fn at_risk(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let logs = fs::read_dir(folder.join(LOGS))?.flatten().map(|entry| entry.path());
    Ok(logs.chain([folder.join(OWNER_FILE)]).filter(|path| path.is_file()).collect())
}
