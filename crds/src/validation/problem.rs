//! The validation errors of a manifest, worded for users.

use std::fmt;

use rljob_config::redact::shorten;
use serde_json::Value;

/// The most problems that are listed. Any further problems are only counted.
const MAX_LISTED: usize = 20;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Problem {
    /// The field's path, such as `spec.model.hidden[0]`. It is empty for a problem with the whole file.
    pub field: String,
    /// The cause and the fix.
    pub message: String,
}

impl Problem {
    pub fn new(field: impl Into<String>, message: impl Into<String>) -> Self {
        Self { field: field.into(), message: message.into() }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let separator = if self.field.is_empty() { "" } else { ": " };
        let line = format!("{}{separator}{}", self.field, self.message);
        // Control characters are escaped, so that a manifest's text cannot control the terminal or fake another line.
        line.chars()
            .try_for_each(|c| if c.is_control() { write!(f, "{}", c.escape_default()) } else { write!(f, "{c}") })
    }
}

impl std::error::Error for Problem {}

/// One or more problems, displayed one to a line.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problems(pub Vec<Problem>);

impl Problems {
    pub(crate) fn check(problems: Vec<Problem>) -> Result<(), Self> {
        if problems.is_empty() { Ok(()) } else { Err(Self(problems)) }
    }
}

impl From<Problem> for Problems {
    fn from(problem: Problem) -> Self {
        Self(vec![problem])
    }
}

impl fmt::Display for Problems {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut lines: Vec<String> = self.0.iter().take(MAX_LISTED).map(Problem::to_string).collect();
        if self.0.len() > MAX_LISTED {
            lines.push(format!("and {} more", self.0.len() - MAX_LISTED));
        }
        f.write_str(&lines.join("\n"))
    }
}

impl std::error::Error for Problems {}

/// Describes a value for an error message.
pub(crate) fn describe(value: &Value) -> String {
    match value {
        Value::Null => "empty".into(),
        Value::String(text) => format!("{:?}", shorten(text)),
        Value::Array(_) => "a list".into(),
        Value::Object(_) => "a mapping".into(),
        Value::Number(number) => match number.as_f64() {
            Some(float) if number.is_f64() && (1e-9..1e21).contains(&float.abs()) => float.to_string(),
            _ => number.to_string(),
        },
        Value::Bool(flag) => flag.to_string(),
    }
}
