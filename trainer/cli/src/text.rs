//! Writing for people.

use std::{
    fmt::Display,
    io::{self, Write},
};

use anyhow::Context;

/// A line on standard output. A closed pipe or terminal must not stop a run, so errors are dropped.
pub fn say(line: impl Display) {
    let _ = writeln!(io::stdout(), "{}", inert(&line.to_string()));
}

/// As [`say`], on standard error.
pub fn complain(line: impl Display) {
    let _ = writeln!(io::stderr(), "{}", inert(&line.to_string()));
}

/// A document on standard output, as it is. Only a reader that has seen enough may cut it short.
pub fn emit(document: &[u8]) -> anyhow::Result<()> {
    match io::stdout().write_all(document).and_then(|()| io::stdout().flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot write to standard output"),
    }
}

/// File names and workers' logs may hold escape sequences, which must not steer the terminal.
pub fn inert(text: &str) -> String {
    let harmless = |c: char| !c.is_control() || c == '\n' || c == '\t';
    text.chars().map(|c| if harmless(c) { c.to_string() } else { c.escape_default().to_string() }).collect()
}

/// `1 actor`, `2 actors`.
pub fn count(number: u32, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// `40 s`, `12 min`, `3 h 5 min`, `2 d 4 h`.
pub fn duration(seconds: f64) -> String {
    match seconds.round() as u64 {
        seconds @ ..120 => format!("{seconds} s"),
        seconds @ ..7200 => format!("{} min", (seconds + 30) / 60),
        seconds @ ..172_800 => format!("{} h {} min", seconds / 3600, seconds % 3600 / 60),
        seconds => format!("{} d {} h", seconds / 86_400, seconds % 86_400 / 3600),
    }
}

/// A figure with a decimal, or with more if it is small.
pub fn decimal(value: f64) -> String {
    if value != 0. && value.abs() < 1. { format!("{value:.3}") } else { format!("{value:.1}") }
}

/// Rows whose cells line up. A cell is kept to one line.
pub fn columns(rows: &[Vec<String>]) -> String {
    let width = |column: usize| rows.iter().filter_map(|row| Some(row.get(column)?.chars().count())).max().unwrap_or(0);
    let line = |row: &Vec<String>| {
        let cells = row.iter().enumerate().map(|(column, cell)| match column + 1 == row.len() {
            true => cell.replace('\n', " "),
            false => format!("{:1$}  ", cell.replace('\n', " "), width(column)),
        });
        cells.collect::<String>().trim_end().to_owned()
    };
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
}
