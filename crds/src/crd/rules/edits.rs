//! The rules on which fields of an existing job may be edited.

use super::cel::{Rule, has, reject};
use crate::spec::LearnersSpec;

pub fn spec_rules() -> Vec<Rule> {
    let sections = [
        "environment",
        "algorithm",
        "model",
        "training",
        "inference",
        "evaluation",
        "files",
        "storage",
        "replay",
        "scheduling",
        "tracking",
    ];
    let actors = ["envsPerActor", "groups", "gpus", "gpuResource", "gpuIndices"];
    let schema = schemars::schema_for!(LearnersSpec);
    let learners = schema.as_value()["properties"].as_object().expect("a struct has properties").keys();
    let message = "is immutable, unlike the numbers of learners and actors, autoscaling, stop, suspend, the limits on retries \
                   and time, and a suspended job's templates; delete the job and create it again";
    (sections.into_iter().map(String::from))
        .chain(
            learners
                .filter(|field| !["template", "replicas", "minReplicas"].contains(&field.as_str()))
                .map(|field| format!("learners.{field}")),
        )
        .chain(actors.map(|field| format!("actors.{field}")))
        .map(|path| reject(&path, has_changed(&path), message))
        .chain([reject(
            "learners.replicas",
            format!("!has(self.environment) && ({})", has_changed("learners.replicas")),
            "is immutable with a trainer of your own; delete the job and create it again",
        )])
        .collect()
}

/// Returns the rules that read the status, and so start at the job's root.
pub fn job_rules() -> Vec<Rule> {
    let is_suspended = format!("{} && oldSelf.status.phase == 'Suspended'", had("status.phase"));
    let is_first_version = format!("{} && oldSelf.status.pinned.version == 1", had("status.pinned.version"));
    let sizes = ["spec.learners.replicas", "spec.learners.minReplicas"].map(|path| {
        let message = "is immutable in a job that release 0.1 started; suspend the job, delete it, and create it again";
        reject(path, format!("({}) && {is_first_version}", has_changed(path)), message)
    });
    let templates = ["spec.learners.template", "spec.actors.template"].map(|path| {
        let message = "is immutable unless the job is Suspended; run `kubectl rljob suspend JOB --wait` first";
        reject(path, format!("({}) && !({is_suspended})", has_changed(path)), message)
    });
    sizes.into_iter().chain(templates).collect()
}

fn had(path: &str) -> String {
    has(path).replace("self.", "oldSelf.")
}

/// Comparing objects also compares the contents of a schemaless pod template.
fn has_changed(path: &str) -> String {
    let (has, had) = (has(path), had(path));
    format!("({has}) != ({had}) || {has} && self.{path} != oldSelf.{path}")
}
