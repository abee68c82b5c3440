//! The [`Rule`] type, and helpers that build CEL expressions. Paths start below `spec`.

use std::fmt::Display;

use rljob_config::{
    defaults::{ALGORITHMS, Defaults},
    settings::Memory,
};
use serde::Serialize;

/// The pattern of `module:name`, where both parts may have dots.
pub const PYTHON_NAME: &str = "^[^ :.]+([.][^ :.]+)*:[^ :.]+([.][^ :.]+)*$";

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Rule {
    rule: String,
    /// The error message, which states the cause and the fix.
    message: String,
    field_path: String,
}

/// Returns a rule that rejects the field at `path` when the CEL expression `when` is true.
pub fn reject(path: &str, when: impl Display, message: impl Into<String>) -> Rule {
    Rule { rule: format!("!({when})"), message: message.into(), field_path: format!(".{path}") }
}

/// Returns the rule that the field at `path` is a valid name for a Kubernetes object of this `kind`.
pub fn object_name(path: &str, kind: &str) -> Rule {
    reject(
        path,
        format!("{} && !self.{path}.matches('^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$')", has(path)),
        format!("is not the name of a {kind}; use only a-z, 0-9, '-' and '.'"),
    )
}

/// Returns the rule that the mapping at `path`, if present, has exactly one of `keys`.
pub fn exactly_one(path: &str, keys: &[&str], example: &str) -> Rule {
    let present: Vec<String> = keys.iter().map(|key| format!("(has(self.{path}.{key}) ? 1 : 0)")).collect();
    reject(
        path,
        format!("{} && {} != 1", has(path), present.join(" + ")),
        format!("must have exactly one of {}; write, for example, {example}", keys.join(", ")),
    )
}

/// Returns CEL that tests whether a field and all its parents are present.
pub fn has(path: &str) -> String {
    let ends = path.match_indices('.').map(|(end, _)| end).chain([path.len()]);
    ends.map(|end| format!("has(self.{})", &path[..end])).collect::<Vec<_>>().join(" && ")
}

/// Returns CEL for the value of a field, or for `default` if the field is absent.
pub fn get(path: &str, default: impl Display) -> String {
    format!("({} ? self.{path} : {default})", has(path))
}

/// Returns CEL that tests whether the model has a recurrent layer.
pub fn recurrent() -> String {
    format!("({} ? self.model.memory != 'none' : {})", has("model.memory"), uses_any(|d| d.memory != Memory::None))
}

/// Returns CEL that tests whether the job names one of the algorithms that `is_included` selects.
pub fn uses_any(is_included: fn(&Defaults) -> bool) -> String {
    let included = ALGORITHMS.iter().filter(|defaults| is_included(defaults));
    let tests: Vec<_> = included.map(|defaults| format!("has(self.algorithm.{})", defaults.algorithm)).collect();
    format!("(has(self.algorithm) && ({}))", tests.join(" || "))
}

/// Returns CEL for a default that depends on the algorithm.
pub fn algorithm_default(value: fn(&Defaults) -> u32) -> String {
    let base = value(&ALGORITHMS[0]);
    let exceptions: String = (ALGORITHMS.iter().filter(|defaults| value(defaults) != base))
        .map(|defaults| format!("has(self.algorithm.{}) ? {} : ", defaults.algorithm, value(defaults)))
        .collect();
    format!("(!has(self.algorithm) ? {base} : {exceptions}{base})")
}
