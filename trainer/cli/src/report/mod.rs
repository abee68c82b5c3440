//! `rljob report`: one page with no script, which loads nothing else.

mod axis;
mod chart;
mod page;
mod run;

use std::path::PathBuf;

use anyhow::{Result, ensure};

use self::run::Run;
use crate::{
    layout,
    text::{complain, say},
};

const FILE: &str = "report.html";
/// More curves than this cannot be told apart.
const MOST_RUNS: usize = 20;

pub fn write(folders: &[PathBuf]) -> Result<()> {
    ensure!(folders.len() <= MOST_RUNS, "a report compares at most {MOST_RUNS} runs; name fewer folders");
    let runs = folders.iter().map(|folder| Run::read(folder)).collect::<Result<Vec<_>>>()?;
    for run in runs.iter().filter(|run| run.unreadable > 0) {
        complain(format_args!("warning: {}: lines of metrics that cannot be read: {}", run.name, run.unreadable));
    }
    layout::write(&folders[0], FILE, &page::render(&runs).into_string())?;
    say(folders[0].join(FILE).display());
    Ok(())
}
