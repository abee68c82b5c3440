//! Determines how a worker ended, from the outcome that it wrote or else from its exit status and log.

use std::{
    fs::{self, File},
    io::{self, Read, Seek, SeekFrom},
    os::unix::process::ExitStatusExt,
    path::Path,
    process::ExitStatus,
};

use rljob_config::outcome::Outcome;

use super::{folder::Folder, worker::Worker};
use crate::trainer;

const TAIL_BYTES: u64 = 2000;
const TAIL_LINES: usize = 10;

/// Returns the outcome of a worker that has exited. A failure's message starts with the worker's name.
pub fn outcome(worker: Worker, status: io::Result<ExitStatus>, folder: &Folder) -> Outcome {
    let exited_cleanly = status.as_ref().is_ok_and(ExitStatus::success);
    let written = fs::read_to_string(folder.outcome(worker)).ok().and_then(|text| Outcome::from_json(&text));
    let mut outcome = match written {
        Some(outcome) if exited_cleanly || !outcome.success => outcome,
        None if status.as_ref().is_ok_and(trainer::is_missing_libraries) => {
            let cause = tail(&folder.log(worker)).unwrap_or_default();
            Outcome::failure(
                "WrongTorch",
                trainer::missing_libraries_message(cause.lines().last().unwrap_or_default()),
                false,
            )
        }
        written => {
            let log = folder.log(worker);
            let log_tail = match tail(&log).unwrap_or_default() {
                tail if tail.is_empty() => String::new(),
                tail => format!("\n{} ends:\n{tail}", log.display()),
            };
            let crash = Outcome::failure("Crashed", describe(status) + &log_tail, true);
            Outcome { progress: written.and_then(|outcome| outcome.progress), ..crash }
        }
    };
    if !outcome.success {
        outcome.message = format!("{worker}: {}", outcome.message);
    }
    outcome
}

fn describe(status: io::Result<ExitStatus>) -> String {
    match status {
        Ok(status) if status.signal() == Some(libc::SIGKILL) => {
            "was killed by SIGKILL; if nobody sent it, the machine ran out of memory".into()
        }
        Ok(status) => format!("ended without giving a reason ({status})"),
        Err(error) => format!("could not be waited for: {error}"),
    }
}

fn tail(log: &Path) -> io::Result<String> {
    let mut file = File::open(log)?;
    file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(TAIL_BYTES)))?;
    let mut bytes = Vec::new();
    file.take(TAIL_BYTES).read_to_end(&mut bytes)?;
    let text = String::from_utf8_lossy(&bytes);
    let lines: Vec<&str> = text.trim().lines().collect();
    Ok(lines[lines.len().saturating_sub(TAIL_LINES)..].join("\n"))
}
