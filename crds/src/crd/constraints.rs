//! Reads the range and the enum of a field's schema, for the reference and for error messages.

use serde_json::Value;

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

/// Returns the values of a string enum, or an empty list for any other field.
pub fn choices(schema: &Value) -> Vec<&str> {
    schema["enum"].as_array().into_iter().flatten().filter_map(Value::as_str).collect()
}
