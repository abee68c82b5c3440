//! The reason and message of a condition or an Event.

const MAX_REASON_BYTES: usize = 64;
const MAX_MESSAGE_BYTES: usize = 2500;

#[derive(Clone, Debug, PartialEq)]
pub struct Cause {
    pub reason: String,
    pub message: String,
}

impl Cause {
    /// Either argument may come from a worker, so both are limited in length and cleared of control characters.
    pub fn new(reason: &str, message: impl AsRef<str>) -> Self {
        let is_word = reason.len() <= MAX_REASON_BYTES
            && reason.starts_with(|c: char| c.is_ascii_alphabetic())
            && reason.bytes().all(|byte| byte.is_ascii_alphanumeric());
        Self { reason: if is_word { reason } else { "Unknown" }.into(), message: sanitize(message.as_ref()) }
    }

    /// Returns the same cause with `subject` before its message.
    pub fn with_subject(&self, subject: &str) -> Self {
        Self::new(&self.reason, format!("{subject}: {}", self.message))
    }
}

/// Truncates a worker's text and replaces its control characters.
pub fn sanitize(text: &str) -> String {
    let mut text = text.trim().replace(|c: char| c.is_control() && c != '\n', " ");
    if text.len() > MAX_MESSAGE_BYTES {
        text.truncate(text.floor_char_boundary(MAX_MESSAGE_BYTES));
        text.push_str("...");
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_workers_text_is_truncated_and_sanitized() {
        let cause = Cause::new("not a word", format!("\x1b[2Jfirst\nsecond{}", "é".repeat(5000)));
        assert_eq!(cause.reason, "Unknown");
        assert!(cause.message.starts_with(" [2Jfirst\nsecondé") && cause.message.ends_with("é..."));
        assert!(cause.message.len() <= MAX_MESSAGE_BYTES + 3);
    }
}
