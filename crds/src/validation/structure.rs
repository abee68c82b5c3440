//! Checks fields, types, enums and bounds against a schema, as the API server does before it runs the CEL rules.

use rljob_config::redact::shorten;
use schemars::{JsonSchema, generate::SchemaSettings};
use serde_json::{Map, Value, json};

use super::{
    problem::{Problem, describe},
    suggest::{closest, paths_named},
};
use crate::crd::constraints::{choices, range};

pub const UNKNOWN_FIELD: &str = "unknown field";

/// Returns the schema of a built-in Kubernetes type.
pub fn schema_of<T: JsonSchema>() -> Value {
    let generator = SchemaSettings::openapi3().with(|settings| settings.inline_subschemas = true).into_generator();
    generator.into_root_schema_for::<T>().to_value()
}

/// Checks `value` against `schema`. Like the API server, it drops null fields and takes `1e6` as a whole number.
pub fn check(value: &mut Value, schema: &Value, path: &str) -> Vec<Problem> {
    let mut checker = Checker { root: schema, problems: Vec::new() };
    checker.value(value, schema, path);
    checker.problems
}

struct Checker<'a> {
    root: &'a Value,
    problems: Vec<Problem>,
}

impl Checker<'_> {
    fn report(&mut self, path: &str, message: String) {
        self.problems.push(Problem::new(path, message));
    }

    fn value(&mut self, value: &mut Value, schema: &Value, path: &str) {
        match (schema["type"].as_str().unwrap_or_default(), &mut *value) {
            ("object", Value::Object(fields)) => self.object(fields, schema, path),
            ("array", Value::Array(items)) => self.list(items, schema, path),
            ("string", Value::String(text)) => self.text(text, schema, path),
            ("integer" | "number", Value::Number(_)) => self.number(value, schema, path),
            ("boolean", Value::Bool(_)) | ("", _) => {}
            _ => self.report(path, wrong_type(value, schema)),
        }
    }

    fn object(&mut self, fields: &mut Map<String, Value>, schema: &Value, path: &str) {
        let child = |name: &str| if path.is_empty() { shorten(name) } else { format!("{path}.{}", shorten(name)) };
        let Some(known) = schema["properties"].as_object() else {
            if schema["additionalProperties"].is_object() {
                fields.retain(|_, value| !value.is_null());
            }
            if let Some(max) = schema["maxProperties"].as_u64().filter(|&max| fields.len() as u64 > max) {
                return self.report(path, format!("has {} entries; use at most {max}", fields.len()));
            }
            for (name, value) in fields.iter_mut().filter(|(_, value)| !value.is_null()) {
                self.value(value, &schema["additionalProperties"], &child(name));
            }
            return;
        };
        fields.retain(|name, value| !(value.is_null() && known.contains_key(name)));
        let mut misspelled = Vec::new();
        for (name, value) in fields.iter_mut() {
            match known.get(name) {
                Some(schema) => self.value(value, schema, &child(name)),
                None => {
                    let intended = closest(name, known.keys().map(String::as_str));
                    misspelled.extend(intended);
                    self.report(&child(name), format!("{UNKNOWN_FIELD}; {}", self.suggestion(name, intended, known)));
                }
            }
        }
        for name in schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str) {
            if !fields.contains_key(name) && !misspelled.contains(&name) {
                let help = known.get(name).and_then(|field| field["description"].as_str());
                let hint = help.map(|help| format!(". {help}")).unwrap_or_default();
                self.report(&child(name), format!("is required; add it{hint}"));
            }
        }
    }

    fn suggestion(&self, name: &str, intended: Option<&str>, known: &Map<String, Value>) -> String {
        if let Some(intended) = intended {
            return format!("did you mean {intended}?");
        }
        match paths_named(name, &self.root["properties"]["spec"], "spec").as_slice() {
            [] => match known.keys().cloned().collect::<Vec<_>>().join(", ") {
                all if all.len() > 150 => "remove it, or look it up in docs/reference.md".into(),
                all => format!("remove it, or use one of {all}"),
            },
            paths_named => format!("did you mean {}?", paths_named[..paths_named.len().min(4)].join(" or ")),
        }
    }

    fn list(&mut self, items: &mut [Value], schema: &Value, path: &str) {
        let count = items.len() as u64;
        if let Some(max) = schema["maxItems"].as_u64().filter(|&max| count > max) {
            return self.report(path, format!("has {count} items; use at most {max}"));
        }
        if let Some(min) = schema["minItems"].as_u64().filter(|&min| count < min) {
            return self.report(path, format!("has {count} items; use at least {min}"));
        }
        for (index, item) in items.iter_mut().enumerate() {
            self.value(item, &schema["items"], &format!("{path}[{index}]"));
        }
    }

    fn text(&mut self, text: &str, schema: &Value, path: &str) {
        let choices = choices(schema);
        if !choices.is_empty() && !choices.contains(&text) {
            let guess = closest(text, choices.clone()).map(|intended| format!(" (did you mean {intended}?)"));
            let (given, choices) = (describe(&json!(text)), choices.join(", "));
            self.report(path, format!("{given} is not supported; use one of {choices}{}", guess.unwrap_or_default()));
        }
        if let Some(max) = schema["maxLength"].as_u64().filter(|&max| text.chars().count() as u64 > max) {
            self.report(path, format!("is too long; use at most {max} characters"));
        }
    }

    fn number(&mut self, value: &mut Value, schema: &Value, path: &str) {
        let number = value.as_f64().unwrap_or(f64::NAN);
        let is_integer = schema["type"] == "integer";
        if is_integer && number.fract() != 0.0 {
            return self.report(path, wrong_type(value, schema));
        }
        let exceeds = |bound: &str, exclusive: &str, sign: f64| {
            let excess = schema[bound].as_f64().map(|bound| (number - bound) * sign);
            excess.is_some_and(|excess| excess > 0.0 || excess == 0.0 && schema[exclusive] == true)
        };
        if exceeds("minimum", "exclusiveMinimum", -1.0) || exceeds("maximum", "exclusiveMaximum", 1.0) {
            let range = range(schema).unwrap_or_default();
            return self.report(path, format!("{} is out of range; use a value {range}", describe(value)));
        }
        *value = if is_integer { json!(number as i64) } else { json!(number) };
    }
}

fn wrong_type(value: &Value, schema: &Value) -> String {
    let text = value.as_str().map(str::trim);
    let keys = schema["properties"].as_object().into_iter().flat_map(|known| known.keys().map(String::as_str));
    let fix = match schema["type"].as_str().unwrap_or_default() {
        "object" => match text.and_then(|text| closest(text, keys)) {
            Some(key) => format!("a mapping; write {{{key}: {{}}}}"),
            None => "a mapping; write its fields as `name: value`, indented below it".into(),
        },
        "array" => "a list; write it in brackets, as in [a, b]".into(),
        "boolean" => "true or false, without quotes".into(),
        "string" if choices(schema).is_empty() => "text; put it in quotes".into(),
        "string" => format!("one of {}", choices(schema).join(", ")),
        _ if text.is_some_and(|text| text.parse().is_ok_and(f64::is_finite)) => {
            "a number, without quotes or leading zeros".into()
        }
        "integer" => "a whole number, written as in 2000 or 2e3".into(),
        _ => "a number, written as in 0.0003 or 3e-4".into(),
    };
    format!("is {}, but must be {fix}", describe(value))
}
