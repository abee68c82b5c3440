//! Prepares a user's text for messages: hides possible credentials and shortens long values.

use serde_json::Value;

const HIDDEN: &str = "(hidden)";
const SENSITIVE_WORDS: [&str; 7] = ["password", "passwd", "secret", "token", "credential", "apikey", "accesskey"];

/// Hides the values of containers' environment variables, their commands and arguments, strings under a name such as
/// `api_key`, and URLs that contain a login. `name` is the name of the field that holds `value`.
pub fn hide_secrets(name: &str, value: &mut Value) {
    let normalized = name.to_lowercase().replace(['_', '-'], "");
    let is_sensitive = name != "secretName" && SENSITIVE_WORDS.iter().any(|word| normalized.contains(word));
    match value {
        Value::String(text) => {
            let has_login = text
                .split_once("://")
                .is_some_and(|(_, rest)| rest.split('/').next().is_some_and(|authority| authority.contains('@')));
            if is_sensitive || has_login || ["command", "args"].contains(&name) {
                *text = HIDDEN.into();
            }
        }
        Value::Array(items) => items.iter_mut().for_each(|item| hide_secrets(name, item)),
        Value::Object(fields) => {
            for (field, value) in fields {
                hide_secrets(if name == "env" && field == "value" { "secret" } else { field }, value);
            }
        }
        _ => {}
    }
}

/// Messages quote at most this many characters of a user's text.
const QUOTED_CHARS: usize = 80;

/// Truncates long text so that a message can quote it.
pub fn shorten(text: &str) -> String {
    match text.char_indices().nth(QUOTED_CHARS) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text.into(),
    }
}
