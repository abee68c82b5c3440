//! The JSON Schema with which editors complete and check a manifest. It has the fields and their bounds, and none of
//! the rules that span fields.

use serde_json::{Value, json};

use super::definition::{definition, schema};

pub fn json_schema() -> String {
    let crd = definition();
    let spec = &crd["spec"];
    let mut schema = schema();
    let version = [&spec["group"], &spec["versions"][0]["name"]].map(|part| part.as_str().unwrap_or_default());
    translate(&mut schema);
    schema["$schema"] = json!("http://json-schema.org/draft-07/schema#");
    schema["required"] = json!(["apiVersion", "kind", "metadata", "spec"]);
    let fields = &mut schema["properties"];
    fields["apiVersion"] = json!({"const": version.join("/")});
    fields["kind"] = json!({"const": spec["names"]["kind"]});
    fields["metadata"]["additionalProperties"] = json!(true);
    fields["status"] = json!({"description": "What the operator reports. It is ignored in a manifest."});
    format!("{schema:#}\n")
}

/// Translates a schema from Kubernetes' dialect of OpenAPI to JSON Schema.
fn translate(schema: &mut Value) {
    let Some(node) = schema.as_object_mut() else { return };
    if node.contains_key("properties") {
        node.insert("additionalProperties".into(), json!(false));
    }
    node.retain(|key, _| !key.starts_with("x-kubernetes-") && key != "format");
    for (bound, exclusive) in [("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")] {
        if let Some(value) = node.remove(exclusive).and_then(|_| node.remove(bound)) {
            node.insert(exclusive.into(), value);
        }
    }
    if let Some(Value::Object(properties)) = node.get_mut("properties") {
        properties.values_mut().for_each(translate);
    }
    node.get_mut("items").into_iter().for_each(translate);
}
