//! Writes a job's folder in its storage to standard output as a tar archive, for `rljob fetch`.

use std::io::{self, BufWriter};

use anyhow::Result;
use rljob_checkpoint::{CheckpointManager, Journal};
use rljob_config::folder::{BEST_FILE, CHANGES_FILE, OWNER_FILE};
use rljob_records::{LOGS, METRICS, tensorboard};

/// The parts of a [`Journal`] come in order, each under the name of the whole. The reader appends them.
pub async fn write(location: &str) -> Result<()> {
    let (shelf, mut archive) = (CheckpointManager::open(location)?, tar::Builder::new(BufWriter::new(io::stdout())));
    let mut add = |path: &str, contents: &[u8]| {
        let mut header = tar::Header::new_gnu();
        header.set_size(contents.len() as u64);
        header.set_mode(0o644);
        anyhow::Ok(archive.append_data(&mut header, path, contents)?)
    };
    for folder in ["", LOGS, tensorboard::FOLDER] {
        let mut files = shelf.store.list(folder).await?.files;
        files.retain(|file| {
            !folder.is_empty() || [METRICS, OWNER_FILE, BEST_FILE, CHANGES_FILE].contains(&Journal::whole_name(file))
        });
        files.sort();
        for file in files {
            let path = if folder.is_empty() { file } else { format!("{folder}/{file}") };
            if let Some(contents) = shelf.store.read(&path, u64::MAX).await? {
                add(Journal::whole_name(&path), &contents)?;
            }
        }
    }
    shelf.copy(add).await?;
    Ok(io::Write::flush(&mut archive.into_inner()?)?)
}
