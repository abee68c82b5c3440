//! Checks fields, types, enums and bounds against a schema, as the API server does before it runs the CEL rules.

use schemars::{JsonSchema, generate::SchemaSettings};
use serde_json::{Map, Value, json};

use super::{
    problem::{Problem, describe},
    suggest::{closest, homes},
};
use rljob_config::redact::shorten;

pub const UNKNOWN_FIELD: &str = "unknown field";

/// Returns the schema of a built-in Kubernetes type.
pub fn schema_of<T: JsonSchema>() -> Value {
    let generator = SchemaSettings::openapi3().with(|settings| settings.inline_subschemas = true).into_generator();
    generator.into_root_schema_for::<T>().to_value()
}

/// Checks `value` against `schema`. Like the API server, it drops null fields and takes `1e6` as a whole number.
pub fn check(value: &mut Value, schema: &Value, path: &str) -> Vec<Problem> {
    let mut walk = Walk { root: schema, problems: Vec::new() };
    walk.value(value, schema, path);
    walk.problems
}

/// Describes the range of a numeric field, as in "from 0 to 1" or "above 0 and at most 10".
pub fn range(schema: &Value) -> Option<String> {
    let (minimum, maximum) = (schema.get("minimum")?, schema.get("maximum")?);
    let (above, below) = (schema["exclusiveMinimum"] == true, schema["exclusiveMaximum"] == true);
    Some(match (above, below) {
        (false, false) => format!("from {minimum} to {maximum}"),
        (true, false) => format!("above 0 and at most {maximum}"),
        (_, true) => format!("from {minimum} to below {maximum}"),
    })
}

struct Walk<'a> {
    root: &'a Value,
    problems: Vec<Problem>,
}

impl Walk<'_> {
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
            if let Some(most) = schema["maxProperties"].as_u64().filter(|&most| fields.len() as u64 > most) {
                return self.report(path, format!("has {} entries; use at most {most}", fields.len()));
            }
            for (name, value) in fields.iter_mut().filter(|(_, value)| !value.is_null()) {
                self.value(value, &schema["additionalProperties"], &child(name));
            }
            return;
        };
        fields.retain(|name, value| !(value.is_null() && known.contains_key(name)));
        let mut misspelt = Vec::new();
        for (name, value) in fields.iter_mut() {
            match known.get(name) {
                Some(schema) => self.value(value, schema, &child(name)),
                None => {
                    let meant = closest(name, known.keys().map(String::as_str));
                    misspelt.extend(meant);
                    self.report(&child(name), format!("{UNKNOWN_FIELD}; {}", self.instead(name, meant, known)));
                }
            }
        }
        for name in schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str) {
            if !fields.contains_key(name) && !misspelt.contains(&name) {
                let help = known.get(name).and_then(|field| field["description"].as_str());
                let hint = help.map(|help| format!(". {help}")).unwrap_or_default();
                self.report(&child(name), format!("is required; add it{hint}"));
            }
        }
    }

    fn instead(&self, name: &str, meant: Option<&str>, known: &Map<String, Value>) -> String {
        if let Some(meant) = meant {
            return format!("did you mean {meant}?");
        }
        match homes(name, &self.root["properties"]["spec"], "spec").as_slice() {
            [] => match known.keys().cloned().collect::<Vec<_>>().join(", ") {
                all if all.len() > 150 => "remove it, or look it up in docs/reference.md".into(),
                all => format!("remove it, or use one of {all}"),
            },
            homes => format!("did you mean {}?", homes[..homes.len().min(4)].join(" or ")),
        }
    }

    fn list(&mut self, items: &mut [Value], schema: &Value, path: &str) {
        let count = items.len() as u64;
        if let Some(most) = schema["maxItems"].as_u64().filter(|&most| count > most) {
            return self.report(path, format!("has {count} items; use at most {most}"));
        }
        if let Some(least) = schema["minItems"].as_u64().filter(|&least| count < least) {
            return self.report(path, format!("has {count} items; use at least {least}"));
        }
        for (index, item) in items.iter_mut().enumerate() {
            self.value(item, &schema["items"], &format!("{path}[{index}]"));
        }
    }

    fn text(&mut self, text: &str, schema: &Value, path: &str) {
        let choices = choices(schema);
        if !choices.is_empty() && !choices.contains(&text) {
            let guess = closest(text, choices.clone()).map(|meant| format!(" (did you mean {meant}?)"));
            let (given, choices) = (describe(&json!(text)), choices.join(", "));
            self.report(path, format!("{given} is not supported; use one of {choices}{}", guess.unwrap_or_default()));
        }
        if let Some(most) = schema["maxLength"].as_u64().filter(|&most| text.chars().count() as u64 > most) {
            self.report(path, format!("is too long; use at most {most} characters"));
        }
    }

    fn number(&mut self, value: &mut Value, schema: &Value, path: &str) {
        let number = value.as_f64().unwrap_or(f64::NAN);
        let whole = schema["type"] == "integer";
        if whole && number.fract() != 0.0 {
            return self.report(path, wrong_type(value, schema));
        }
        let beyond = |bound: &str, exclusive: &str, sign: f64| {
            let excess = schema[bound].as_f64().map(|bound| (number - bound) * sign);
            excess.is_some_and(|excess| excess > 0.0 || excess == 0.0 && schema[exclusive] == true)
        };
        if beyond("minimum", "exclusiveMinimum", -1.0) || beyond("maximum", "exclusiveMaximum", 1.0) {
            let range = range(schema).unwrap_or_default();
            return self.report(path, format!("{} is out of range; use a value {range}", describe(value)));
        }
        *value = if whole { json!(number as i64) } else { json!(number) };
    }
}

/// Returns the values of a string enum, or an empty list for any other field.
pub fn choices(schema: &Value) -> Vec<&str> {
    schema["enum"].as_array().into_iter().flatten().filter_map(Value::as_str).collect()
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
