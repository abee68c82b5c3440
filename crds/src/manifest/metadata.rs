//! Checks an object's metadata as the API server does.

use std::sync::LazyLock;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use rljob_config::redact::shorten;
use serde_json::{Value, json};

use crate::{
    Problem,
    validation::{problem::describe, structure},
};

/// A stand-in for the five random characters that the API server appends to a `generateName`.
const GENERATED_SUFFIX: &str = "local";

static SCHEMA: LazyLock<Value> = LazyLock::new(structure::schema_of::<ObjectMeta>);

pub fn check(metadata: &mut Value) -> Vec<Problem> {
    if metadata.is_null() {
        *metadata = json!({});
    }
    let mut problems = structure::check(metadata, &SCHEMA, "metadata");
    if !problems.is_empty() {
        return problems;
    }
    if metadata["name"].is_null() {
        match metadata["generateName"].as_str() {
            Some(prefix) => metadata["name"] = json!(format!("{prefix}{GENERATED_SUFFIX}")),
            None => problems.push(Problem::new("metadata.name", "is required; name the job, as in `name: cartpole`")),
        }
    }
    if metadata["namespace"].as_str().is_some_and(|name| !name.is_empty() && !is_dns_label(name)) {
        let message = "is not a namespace's name; use at most 63 of a-z, 0-9 and '-', with no '-' at either end";
        problems.push(Problem::new("metadata.namespace", message));
    }
    for map in ["labels", "annotations"] {
        for (key, value) in metadata.get_mut(map).and_then(Value::as_object_mut).into_iter().flatten() {
            let field = format!("metadata.{map}.{}", shorten(key));
            let allowed = "at most 63 letters, digits, '-', '_' and '.', with a letter or digit at each end";
            // The API server reads an empty value as "", and ignores case in an annotation's key.
            *value = json!(value.as_str().unwrap_or_default());
            if !is_qualified_name(&if map == "labels" { key.clone() } else { key.to_ascii_lowercase() }) {
                problems.push(Problem::new(field, format!("is not a valid key; after any `domain/`, use {allowed}")));
            } else if map == "labels" && value.as_str().is_some_and(|text| !text.is_empty() && !is_label_value(text)) {
                problems.push(Problem::new(field, format!("{} is not a label value; use {allowed}", describe(value))));
            }
        }
    }
    problems
}

fn is_qualified_name(key: &str) -> bool {
    match key.split_once('/') {
        Some((domain, name)) => domain.len() <= 253 && domain.split('.').all(is_dns_label) && is_label_value(name),
        None => is_label_value(key),
    }
}

fn is_label_value(text: &str) -> bool {
    let is_alphanumeric = |c: char| c.is_ascii_alphanumeric();
    text.len() <= 63
        && text.starts_with(is_alphanumeric)
        && text.ends_with(is_alphanumeric)
        && text.chars().all(|c| is_alphanumeric(c) || "-_.".contains(c))
}

fn is_dns_label(text: &str) -> bool {
    is_label_value(text) && !text.contains(|c: char| c.is_ascii_uppercase() || "_.".contains(c))
}
