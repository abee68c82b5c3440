//! Checks the field names in pod templates, which the API server admits without validation.

use k8s_openapi::api::core::v1::PodTemplateSpec;
use serde_json::json;

use super::{Problem, structure};
use crate::RLJobSpec;

/// Returns the template fields that a pod does not have. These are only warnings, since a newer Kubernetes may know the
/// fields.
pub fn template_doubts(spec: &RLJobSpec) -> Vec<Problem> {
    let templates =
        [("spec.learners.template", &spec.learners.template), ("spec.actors.template", &spec.actors.template)];
    let mut doubts = Vec::new();
    for (path, template) in templates {
        if let Some(template) = template {
            doubts.extend(structure::check(&mut json!(template), &structure::schema_of::<PodTemplateSpec>(), path));
        }
    }
    // A template is partial, and a quantity may be a number or a string, so only the names can be checked.
    doubts.retain(|doubt| doubt.message.starts_with(structure::UNKNOWN_FIELD));
    doubts
}
