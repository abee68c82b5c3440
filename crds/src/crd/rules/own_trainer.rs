//! The rules for a job with no environment, whose pods run a user-supplied trainer.

use rljob_config::defaults;

use super::cel::{Rule, has, reject};

pub fn rules() -> Vec<Rule> {
    let reject = |path, when: String, message: &str| reject(path, format!("!has(self.environment) && {when}"), message);
    let has_template = has("learners.template");
    let message = "has no effect on a trainer of your own; remove it, or add spec.environment to use the bundled one";
    let fields = [
        "algorithm",
        "replay",
        "evaluation",
        "tracking",
        "stop.envSteps",
        "stop.meanReturn",
        "learners.minReplicas",
        "learners.gpuMemoryFraction",
        "actors.autoscaling",
        "actors.envsPerActor",
        "actors.groups",
        "actors.gpuIndices",
        "storage.checkpointSeconds",
        "storage.keepLast",
        "storage.allowChanges",
        "storage.ephemeral",
        "storage.size",
        "progressDeadlineSeconds",
    ]
    .map(|path| reject(path, format!("{has_template} && {}", has(path)), message));
    // A job that has been deserialized and serialized again has these sections as empty mappings.
    let sections = ["model", "training", "inference"]
        .map(|path| reject(path, format!("{has_template} && has(self.{path}) && size(dyn(self.{path})) > 0"), message));
    let others = [
        reject(
            "environment",
            format!("!({has_template})"),
            "is required, as in `environment: {id: CartPole-v1}`, unless learners.template gives the image and \
             command of a trainer of your own",
        ),
        reject(
            "actors.replicas",
            format!(
                "{has_template} && !has(self.actors.template) && !(self.actors.replicas in [0, {}])",
                defaults::ACTORS
            ),
            "a trainer of your own has actors only if actors.template gives their image and command; add that",
        ),
    ];
    fields.into_iter().chain(sections).chain(others).collect()
}
