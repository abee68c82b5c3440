//! The temporary folder that the workers of an agent in Python share.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use rljob_config::worker::{DEBUGGER_VAR, SOURCES_VAR};
use tempfile::TempDir;

use crate::layout;

/// Holds the debugger's socket, and the copies of the agent's modules that the workers run. Only its user can enter it.
pub struct AgentFolder(TempDir);

impl AgentFolder {
    pub fn new() -> io::Result<Self> {
        use std::os::unix::fs::PermissionsExt;
        // A socket's path has at most 107 bytes, which a folder below TMPDIR could exceed.
        let folder = tempfile::Builder::new().permissions(fs::Permissions::from_mode(0o700)).tempdir_in("/tmp")?;
        let folder = Self(folder);
        fs::create_dir(folder.sources())?;
        Ok(folder)
    }

    pub fn socket(&self) -> PathBuf {
        self.0.path().join("debugger")
    }

    fn sources(&self) -> PathBuf {
        self.0.path().join("sources")
    }

    pub fn variables(&self) -> [(&'static str, PathBuf); 2] {
        [(DEBUGGER_VAR, self.socket()), (SOURCES_VAR, self.sources())]
    }

    /// Copies the modules that the workers have imported so far into a run folder.
    pub fn save_sources(&self, run: &Path) -> io::Result<()> {
        copy_modules(&self.sources(), &run.join(layout::AGENT))
    }
}

fn copy_modules(from: &Path, to: &Path) -> io::Result<()> {
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        let (source, target) = (entry.path(), to.join(entry.file_name()));
        if source.is_dir() {
            copy_modules(&source, &target)?;
        } else if source.extension().is_some_and(|extension| extension == "py") {
            fs::create_dir_all(to)?;
            fs::write(target, fs::read(source)?)?;
        }
    }
    Ok(())
}
