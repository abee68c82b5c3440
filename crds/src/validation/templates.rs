//! A second look at pod templates, which the API server admits unread.

use k8s_openapi::api::core::v1::PodTemplateSpec;
use serde_json::json;

use super::{Problem, structure};
use crate::RLJobSpec;

/// Fields of the templates that a pod does not have. They are only doubts: a newer Kubernetes may know them.
pub fn template_doubts(spec: &RLJobSpec) -> Vec<Problem> {
    let templates =
        [("spec.learners.template", &spec.learners.template), ("spec.actors.template", &spec.actors.template)];
    let mut doubts = Vec::new();
    for (path, template) in templates {
        if let Some(template) = template {
            doubts.extend(structure::check(&mut json!(template), &structure::schema_of::<PodTemplateSpec>(), path));
        }
    }
    // A template is partial, and a quantity may be a number or text, so only names can be judged.
    doubts.retain(|doubt| doubt.message.starts_with(structure::UNKNOWN_FIELD));
    doubts
}
