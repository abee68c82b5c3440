//! Parses a file's bytes into JSON values, within limits on size and depth.

use std::io::Read;

use encoding_rs::{Encoding, UTF_8};
use rljob_config::redact::shorten;
use serde_json::Value;
use serde_saphyr::{Error, Options, budget::BudgetBreach};

use crate::Problem;

/// The largest file, which is close to the largest object that etcd stores.
const MAX_BYTES: usize = 1 << 20;
pub const MAX_DEPTH: usize = 64;
/// The most values in a file, counted after aliases are expanded.
const MAX_VALUES: usize = 100_000;
const MAX_DOCUMENTS: usize = 1000;

/// Returns the non-empty documents of a YAML or JSON file.
pub fn documents(file: impl Read) -> Result<Vec<Value>, Problem> {
    let mut bytes = Vec::new();
    let read = file.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes);
    read.map_err(|error| file_problem(format!("cannot be read: {error}")))?;
    if bytes.len() > MAX_BYTES {
        return Err(file_problem("is larger than the limit of 1 MiB; keep large objects in files of their own"));
    }
    let text = decode(&bytes)?;
    let documents: Vec<Value> = serde_saphyr::from_multiple_with_options(&text, options()).map_err(|error| {
        let mut problem = parse_problem(error);
        // Text copied from a web page can contain no-break spaces, which editors do not show.
        if let Some(line) = text.lines().position(|line| line.contains('\u{a0}')) {
            problem.message += &format!("; line {} has a no-break space, so retype its spaces", line + 1);
        }
        problem
    })?;
    Ok(documents.into_iter().filter(|document| !document.is_null()).collect())
}

pub fn value(text: &str) -> Result<Value, Problem> {
    serde_saphyr::from_str_with_options(text, options()).map_err(parse_problem)
}

fn file_problem(message: impl Into<String>) -> Problem {
    Problem::new("", message)
}

/// Decodes UTF-8, or UTF-16 with a byte order mark, which PowerShell writes and kubectl reads.
fn decode(bytes: &[u8]) -> Result<String, Problem> {
    let (text, encoding, is_malformed) = UTF_8.decode(bytes);
    if is_malformed && encoding != UTF_8 {
        return Err(file_problem("is damaged UTF-16; save it as UTF-8"));
    }
    if is_malformed {
        let valid = &bytes[..Encoding::utf8_valid_up_to(bytes)];
        let line = valid.iter().filter(|&&byte| byte == b'\n').count() + 1;
        return Err(file_problem(format!("line {line} is not UTF-8 text; save the file as UTF-8")));
    }
    if text.contains('\0') {
        return Err(file_problem("holds NUL bytes, so it is not UTF-8 text; save it as UTF-8"));
    }
    Ok(text.into_owned())
}

fn options() -> Options {
    let mut options = serde_saphyr::options! {
        // kubectl reads 0644 as octal, and a manifest must mean the same to both.
        legacy_octal_numbers: true,
        with_snippet: false,
        budget: serde_saphyr::budget! {
            max_depth: MAX_DEPTH,
            max_nodes: MAX_VALUES,
            max_documents: MAX_DOCUMENTS,
            max_total_scalar_bytes: 4 * MAX_BYTES,
            enforce_alias_anchor_ratio: false,
        },
    };
    options.alias_limits.max_total_replayed_events = MAX_VALUES;
    options
}

fn parse_problem(error: Error) -> Problem {
    let line = error.location().map(|place| format!("line {}, column {}: ", place.line(), place.column()));
    let text = error.to_string();
    let cause = match &error {
        Error::Budget { breach: BudgetBreach::Depth { .. }, .. } => too_deep(),
        _ if text.contains("recursion limit") => too_deep(),
        Error::Budget { breach: BudgetBreach::Documents { .. }, .. } => {
            format!("has more than the limit of {MAX_DOCUMENTS} documents; split the file")
        }
        Error::Budget { .. } | Error::AliasReplayLimitExceeded { .. } => too_many(),
        _ if text.contains("budget breached") || text.contains("alias replay limit") => too_many(),
        Error::DuplicateMappingKey { key, .. } => {
            format!("the key {} appears twice; remove one", shorten(key.as_deref().unwrap_or("here")))
        }
        _ => format!("not valid YAML or JSON: {}", shorten(text.split(" at line ").next().unwrap_or_default())),
    };
    file_problem(format!("{}{cause}", line.unwrap_or_default()))
}

fn too_deep() -> String {
    format!("nesting passes the limit of {MAX_DEPTH} levels; flatten it")
}

fn too_many() -> String {
    format!(
        "passes the limit of {MAX_VALUES} values or 4 MiB, with aliases expanded; split the file, or use fewer aliases"
    )
}
