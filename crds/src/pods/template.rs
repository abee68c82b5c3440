//! Merges a user's pod template over a generated pod. The template may be any JSON.

use rljob_config::worker::{CPUS_VAR, FILES_VAR, LOG_FORMAT_VAR};
use serde_json::{Map, Value, json};

use crate::spec::PodTemplate;

/// The name of a pod's main container.
pub const CONTAINER: &str = "trainer";

/// The lists whose items are merged by a key. Items of `envFrom` have no key, so all are appended. Any other list in a
/// template replaces the generated list.
const KEYED_LISTS: [(&str, &str); 7] = [
    ("imagePullSecrets", "name"),
    ("containers", "name"),
    ("env", "name"),
    ("envFrom", "none"),
    ("volumes", "name"),
    ("volumeMounts", "mountPath"),
    ("ports", "name"),
];
/// Objects that hold one of several alternatives. A template replaces them whole, since a merge would mix alternatives.
const ALTERNATIVES: [&str; 3] = ["env", "volumes", "readinessProbe"];
/// The trainer's environment variables that a template may override.
const OVERRIDABLE_VARIABLES: [&str; 3] = [CPUS_VAR, FILES_VAR, LOG_FORMAT_VAR];

/// Returns the container security context that the `restricted` Pod Security level requires.
pub fn restricted_container() -> Value {
    json!({"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}})
}

/// Returns the template's entry for the main container, or `null`.
pub fn trainer(template: &PodTemplate) -> &Value {
    let containers = template.get("spec").and_then(|spec| spec["containers"].as_array());
    containers.into_iter().flatten().find(|container| container["name"] == CONTAINER).unwrap_or(&Value::Null)
}

/// Returns a map of those `fields` that `from` has.
pub fn pick(from: &Value, fields: &[&str]) -> Value {
    fields.iter().filter_map(|&field| Some((field, from.get(field)?.clone()))).collect()
}

/// Returns the part of the learners' template that an auxiliary pod needs: the named fields of the pod and of its main
/// container, and the CPU and memory limits, which a ResourceQuota may require.
pub fn excerpt(template: &PodTemplate, pod_fields: &[&str], container_fields: &[&str]) -> PodTemplate {
    let whole = json!(template);
    let mut container = pick(trainer(template), container_fields);
    container["resources"] = json!({"limits": pick(&trainer(template)["resources"]["limits"], &["cpu", "memory"])});
    container["name"] = json!(CONTAINER);
    let mut spec = pick(&whole["spec"], pod_fields);
    spec["containers"] = json!([container]);
    Map::from_iter([("metadata".into(), whole["metadata"].clone()), ("spec".into(), spec)])
}

/// Merges `template` over `generated`. An error names the field within the template. The API server validates the rest
/// when the pod is created.
pub fn merge(generated: &Value, template: &PodTemplate) -> Result<Value, String> {
    check_fields("", template, &["metadata", "spec"])?;
    if let Some(Value::Object(metadata)) = template.get("metadata") {
        check_fields("metadata.", metadata, &["labels", "annotations"])?;
    }
    let mut pod = generated.clone();
    for (name, value) in template {
        merge_value(&mut pod[name], value, name)?;
    }
    check_reserved(generated, &pod)?;
    for list in ["initContainers", "containers"] {
        for container in pod["spec"].get_mut(list).and_then(Value::as_array_mut).into_iter().flatten() {
            finish_container(container, list)?;
        }
    }
    Ok(pod)
}

/// Merges the template `over` onto `base`, and keeps the tolerations of both. If the two do not fit together, returns
/// `over` alone, so that its fault is reported when a pod is made.
pub fn layer(base: PodTemplate, over: PodTemplate) -> PodTemplate {
    let (mut merged, patch) = (Value::Object(base), json!(over));
    let tolerations = [&merged, &patch].map(|template| template["spec"]["tolerations"].as_array().cloned());
    if merge_value(&mut merged, &patch, "").is_err() {
        return over;
    }
    if let [Some(first), Some(second)] = tolerations {
        merged["spec"]["tolerations"] = [first, second].concat().into();
    }
    serde_json::from_value(merged).expect("merging two maps gives a map")
}

fn check_fields(path: &str, object: &Map<String, Value>, allowed: &[&str]) -> Result<(), String> {
    match object.iter().find(|(name, value)| !value.is_null() && !allowed.contains(&name.as_str())) {
        Some((name, _)) => Err(format!("{path}{name} is not allowed; use only {path}{}", allowed.join(" and "))),
        None => Ok(()),
    }
}

fn merge_value(base: &mut Value, patch: &Value, path: &str) -> Result<(), String> {
    let field = path.rsplit('.').next().unwrap_or(path);
    let key = KEYED_LISTS.iter().find(|(list, _)| *list == field).map(|(_, key)| *key);
    match (base, patch, key) {
        (_, Value::Null, _) => {}
        (Value::Object(base), Value::Object(patch), _) if !ALTERNATIVES.contains(&field) => {
            for (name, value) in patch.iter().filter(|(_, value)| !value.is_null()) {
                merge_value(base.entry(name).or_insert(Value::Null), value, &format!("{path}.{name}"))?;
            }
        }
        (Value::Array(base), Value::Array(patch), Some(key)) => {
            for (position, item) in patch.iter().enumerate() {
                match base.iter_mut().find(|existing| !item[key].is_null() && existing[key] == item[key]) {
                    Some(existing) if ALTERNATIVES.contains(&field) => *existing = item.clone(),
                    Some(existing) => merge_value(existing, item, &format!("{path}[{position}]"))?,
                    None => base.push(item.clone()),
                }
            }
        }
        (Value::Object(_), patch, _) if !patch.is_object() => return Err(format!("{path} must be a map")),
        (Value::Array(_), patch, _) if !patch.is_array() => return Err(format!("{path} must be a list")),
        (base, patch, _) => *base = patch.clone(),
    }
    Ok(())
}

/// Checks that the template overrode no field that the operator must control. A merge keeps generated items at their
/// positions, so the two pods are compared by position.
fn check_reserved(generated: &Value, pod: &Value) -> Result<(), String> {
    let check_unchanged = |field: String, expected: &Value, merged: &Value| {
        if expected == merged { Ok(()) } else { Err(format!("{field} is the operator's to set; remove it")) }
    };
    for (label, expected) in generated["metadata"]["labels"].as_object().into_iter().flatten() {
        check_unchanged(format!("the label {label}"), expected, &pod["metadata"]["labels"][label])?;
    }
    let (expected, merged) = (&generated["spec"], &pod["spec"]);
    for field in ["restartPolicy", "hostname", "subdomain"] {
        check_unchanged(format!("spec.{field}"), &expected[field], &merged[field])?;
    }
    let (expected, merged) = (&expected["containers"][0], &merged["containers"][0]);
    for field in ["restartPolicy", "terminationMessagePath", "terminationMessagePolicy"] {
        check_unchanged(format!("the {field} of container {CONTAINER}"), &expected[field], &merged[field])?;
    }
    for (position, variable) in expected["env"].as_array().into_iter().flatten().enumerate() {
        if let Some(name) =
            variable["name"].as_str().filter(|name| name.starts_with("RLJOB_") && !OVERRIDABLE_VARIABLES.contains(name))
        {
            check_unchanged(format!("the variable {name}"), variable, &merged["env"][position])?;
        }
    }
    Ok(())
}

/// Checks that a container has a name and an image, and applies the default security context.
fn finish_container(container: &mut Value, list: &str) -> Result<(), String> {
    let Some(name) = container["name"].as_str() else {
        return Err(format!("each of spec.{list} needs a name; the main container's is {CONTAINER}"));
    };
    if container["image"].is_null() {
        return Err(format!(
            "container {name} has no image; give it one, or name it {CONTAINER} if it is the main one"
        ));
    }
    let mut context = restricted_container();
    // A privileged container cannot also forbid escalation.
    if container["securityContext"]["privileged"] == true {
        context = json!({});
    }
    merge_value(&mut context, &container["securityContext"], &format!("the securityContext of container {name}"))?;
    container["securityContext"] = context;
    Ok(())
}
