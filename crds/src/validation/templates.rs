//! Checks the field names in pod templates, which the API server admits without validation.

use k8s_openapi::api::core::v1::PodTemplateSpec;
use serde_json::json;

use super::{problem::Problem, structure};
use crate::RLJobSpec;

/// Returns the template fields that a pod does not have. These are only warnings, since a newer Kubernetes may know the
/// fields.
pub fn template_warnings(spec: &RLJobSpec) -> Vec<Problem> {
    let templates =
        [("spec.learners.template", &spec.learners.template), ("spec.actors.template", &spec.actors.template)];
    let mut warnings = Vec::new();
    for (path, template) in templates {
        if let Some(template) = template {
            warnings.extend(structure::check(&mut json!(template), &structure::schema_of::<PodTemplateSpec>(), path));
        }
    }
    // A template is partial, and a quantity may be a number or a string, so only the names can be checked.
    warnings.retain(|warning| warning.message.starts_with(structure::UNKNOWN_FIELD));
    warnings
}
