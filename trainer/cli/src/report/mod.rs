//! `rljob report`: writes a self-contained HTML page, without scripts, that compares runs.

mod axis;
mod chart;
mod page;
mod run;

use std::path::PathBuf;

use anyhow::{Result, ensure};

use self::run::Run;
use crate::{
    layout,
    text::{print_error, print_line},
};

const FILE: &str = "report.html";
/// More curves than this cannot be told apart.
const MAX_RUNS: usize = 20;

pub fn write(folders: &[PathBuf]) -> Result<()> {
    ensure!(folders.len() <= MAX_RUNS, "a report compares at most {MAX_RUNS} runs; name fewer folders");
    let runs = folders.iter().map(|folder| Run::read(folder)).collect::<Result<Vec<_>>>()?;
    for run in runs.iter().filter(|run| run.unreadable > 0) {
        print_error(format_args!("warning: {}: lines of metrics that cannot be read: {}", run.name, run.unreadable));
    }
    layout::write(&folders[0], FILE, &page::render(&runs).into_string())?;
    print_line(folders[0].join(FILE).display());
    Ok(())
}
