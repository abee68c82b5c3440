//! Builds the CustomResourceDefinition from the schema that is derived from the types.

use kube::CustomResourceExt;
use rljob_config::defaults;
use serde_json::{Map, Value, json};

use super::{help, rules};
use crate::{
    RLJob,
    spec::{ABOVE_ZERO, BELOW_ONE},
};

pub fn definition() -> Value {
    let mut crd = serde_json::to_value(RLJob::crd()).expect("a CRD is JSON");
    let version = &mut crd["spec"]["versions"][0];
    version["subresources"]["scale"] = json!({
        "specReplicasPath": ".spec.actors.replicas",
        "statusReplicasPath": ".status.actors.ready",
        "labelSelectorPath": ".status.actors.selector",
    });
    version["additionalPrinterColumns"] = json!([
        {"name": "Phase", "type": "string", "jsonPath": ".status.phase"},
        {"name": "Steps", "type": "integer", "jsonPath": ".status.progress.envSteps"},
        // An integer column drops the fraction, which would only be noise here.
        {"name": "Steps/s", "type": "integer", "jsonPath": ".status.progress.stepsPerSecond"},
        {"name": "Return", "type": "number", "jsonPath": ".status.progress.meanReturn"},
        {"name": "Actors", "type": "integer", "jsonPath": ".status.actors.ready"},
        {"name": "Bottleneck", "type": "string", "jsonPath": ".status.progress.bottleneck", "priority": 1},
        {"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"},
    ]);

    let root = &mut version["schema"]["openAPIV3Schema"];
    adapt_to_kubernetes(root);
    root["properties"]["metadata"] = json!({"type": "object", "properties": {"name": {"type": "string"}}});
    root["x-kubernetes-validations"] = json!(rules::job_rules());
    let spec = &mut root["properties"]["spec"];
    field(spec, "actors")["default"] = json!({"replicas": defaults::ACTORS});
    field(spec, "actors.replicas")["default"] = json!(defaults::ACTORS);
    spec["x-kubernetes-validations"] = json!(rules::spec_rules());
    for (path, sentence) in help::additions() {
        let description = &mut field(spec, &path)["description"];
        *description = json!(format!("{} {sentence}", description.as_str().unwrap_or_default()));
    }
    crd
}

/// Returns the schema of a whole RLJob.
pub fn schema() -> Value {
    definition()["spec"]["versions"][0]["schema"]["openAPIV3Schema"].take()
}

fn field<'a>(schema: &'a mut Value, path: &str) -> &'a mut Value {
    path.split('.').fold(schema, |schema, name| {
        schema["properties"].get_mut(name).unwrap_or_else(|| panic!("the spec has no field {path}"))
    })
}

/// Recursively rewrites the schema that schemars derives into the schema that Kubernetes should enforce.
fn adapt_to_kubernetes(schema: &mut Value) {
    let Some(node) = schema.as_object_mut() else { return };
    // Without these keys, the API server drops a null and stores no default, so an unset field is always absent.
    node.remove("nullable");
    node.remove("default");
    if let Some(Value::Array(choices)) = node.get_mut("enum") {
        choices.retain(|choice| !choice.is_null());
    }
    if let Some(Value::String(help)) = node.get_mut("description") {
        *help = help.split_whitespace().collect::<Vec<_>>().join(" ");
    }
    if node.get("type").is_some_and(|kind| kind == "integer") {
        // The API server warns about unsigned formats.
        node.insert("format".into(), json!("int64"));
    }
    adapt_bound(node, "minimum", "exclusiveMinimum", ABOVE_ZERO);
    adapt_bound(node, "maximum", "exclusiveMaximum", BELOW_ONE);

    if let Some(Value::Object(properties)) = node.get_mut("properties") {
        properties.values_mut().for_each(adapt_to_kubernetes);
    }
    node.get_mut("items").into_iter().for_each(adapt_to_kubernetes);
}

fn adapt_bound(node: &mut Map<String, Value>, key: &str, exclusive_key: &str, exclusive: f64) {
    let Some(bound) = node.get(key).and_then(Value::as_f64) else { return };
    if bound == exclusive {
        node.insert(exclusive_key.into(), json!(true));
    }
    if bound == exclusive || bound.fract() == 0.0 {
        node.insert(key.into(), json!(bound.round() as i64));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns every field below `schema` with its path.
    fn fields<'a>(schema: &'a Value, path: &str) -> Vec<(String, &'a Value)> {
        let direct = [schema, &schema["items"]].into_iter().filter_map(|node| node["properties"].as_object()).flatten();
        direct
            .flat_map(|(name, field)| {
                let path = format!("{path}.{name}");
                fields(field, &path).into_iter().chain([(path, field)])
            })
            .collect()
    }

    #[test]
    fn every_field_has_help() {
        let schema = schema();
        let all = fields(&schema, "");
        assert!(all.iter().any(|(path, _)| path == ".spec.training.learningRateSchedule.points.value"));
        for (path, field) in all.into_iter().filter(|(path, _)| !path.starts_with(".metadata")) {
            assert!(field["description"].as_str().is_some_and(|help| help.len() > 10), "{path} has no help");
        }
    }

    #[test]
    fn every_integer_is_bounded_so_that_an_admitted_job_deserializes() {
        for (path, field) in fields(&schema()["properties"]["spec"], "spec") {
            for integer in [field, &field["items"]].into_iter().filter(|node| node["type"] == "integer") {
                assert!(integer["minimum"].is_u64() && integer["maximum"].is_u64(), "{path}");
            }
        }
    }

    #[test]
    fn the_only_stored_default_is_the_scale_target() {
        let schema = schema();
        let stored = fields(&schema, "").into_iter().filter(|(_, field)| field.get("default").is_some());
        assert_eq!(stored.map(|(path, _)| path).collect::<Vec<_>>(), [".spec.actors.replicas", ".spec.actors"]);
    }
}
