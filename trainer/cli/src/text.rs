//! Writing for people.

use std::{
    fmt::Display,
    io::{self, Write},
};

/// A line on standard output. A closed pipe or terminal must not stop a run, so errors are dropped.
pub fn say(line: impl Display) {
    let _ = writeln!(io::stdout(), "{}", inert(&line.to_string()));
}

/// As [`say`], on standard error.
pub fn complain(line: impl Display) {
    let _ = writeln!(io::stderr(), "{}", inert(&line.to_string()));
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
