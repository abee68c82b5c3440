//! An administrator's defaults for the pod templates, storage and queue of a cluster's jobs.

use std::{collections::BTreeMap, str::FromStr};

use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{
    RLJob, RLJobSpec,
    pods::{CONTAINER, template},
    spec::{PodTemplate, Scheduling},
    validate,
};

/// The chart's values `jobDefaults` and `namespaceJobDefaults`.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
pub struct ClusterDefaults {
    job_defaults: JobDefaults,
    namespace_job_defaults: BTreeMap<String, JobDefaults>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
pub struct JobDefaults {
    #[serde(skip_serializing_if = "Option::is_none")]
    template: Option<PodTemplate>,
    #[serde(skip_serializing_if = "Option::is_none")]
    learner_template: Option<PodTemplate>,
    #[serde(skip_serializing_if = "Option::is_none")]
    actor_template: Option<PodTemplate>,
    #[serde(skip_serializing_if = "Option::is_none")]
    storage: Option<DefaultStorage>,
    #[serde(skip_serializing_if = "Option::is_none")]
    scheduling: Option<Scheduling>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
struct DefaultStorage {
    claim_name: Option<String>,
    uri: Option<String>,
    secret_name: Option<String>,
}

impl ClusterDefaults {
    /// Returns the defaults of one namespace, or `None` if it has none.
    pub fn for_namespace(&self, namespace: &str) -> Option<JobDefaults> {
        let mut shared = self.job_defaults.clone();
        // Jobs of one name in two namespaces must not share a folder.
        if let Some(uri) = shared.storage.as_mut().and_then(|storage| storage.uri.as_mut()) {
            *uri = format!("{}/{namespace}", uri.trim_end_matches('/'));
        }
        let own = self.namespace_job_defaults.get(namespace).cloned().unwrap_or_default();
        let defaults = JobDefaults {
            template: None,
            learner_template: layers([
                &shared.template,
                &shared.learner_template,
                &own.template,
                &own.learner_template,
            ]),
            actor_template: layers([&shared.template, &shared.actor_template, &own.template, &own.actor_template]),
            storage: own.storage.or(shared.storage),
            scheduling: own.scheduling.or(shared.scheduling),
        };
        (defaults != JobDefaults::default()).then_some(defaults)
    }
}

impl FromStr for ClusterDefaults {
    type Err = String;

    /// Parses JSON, and rejects defaults that would fail every job.
    fn from_str(text: &str) -> Result<Self, String> {
        let defaults: Self = serde_json::from_str(text).map_err(|error| error.to_string())?;
        defaults.job_defaults.check().map_err(|problem| format!("jobDefaults: {problem}"))?;
        for (namespace, own) in &defaults.namespace_job_defaults {
            own.check().map_err(|problem| format!("namespaceJobDefaults.{namespace}: {problem}"))?;
        }
        Ok(defaults)
    }
}

impl JobDefaults {
    /// Fills in what `spec` leaves out. `has_queue_label` says whether the job names a queue of Kueue's in a label.
    pub fn apply(&self, spec: &mut RLJobSpec, has_queue_label: bool) {
        spec.learners.template = layers([&self.template, &self.learner_template, &spec.learners.template]);
        // A template would give actors to a user-supplied trainer that has none.
        if !spec.has_own_trainer() || spec.actors.template.is_some() {
            spec.actors.template = layers([&self.template, &self.actor_template, &spec.actors.template]);
        }
        let storage = &mut spec.storage;
        let has_chosen = [&storage.claim_name, &storage.uri, &storage.size].iter().any(|field| field.is_some());
        if let Some(default) = self.storage.clone().filter(|_| !has_chosen && storage.ephemeral != Some(true)) {
            (storage.claim_name, storage.uri) = (default.claim_name, default.uri);
            storage.secret_name = storage.secret_name.take().or(default.secret_name);
        }
        let scheduling = self.scheduling.clone().filter(|default| default.kueue.is_none() || !has_queue_label);
        spec.scheduling = spec.scheduling.take().or(scheduling);
    }

    fn check(&self) -> Result<(), String> {
        let pod = json!({"metadata": {}, "spec": {"containers": [{"name": CONTAINER, "image": "trainer"}]}});
        let templates = [
            ("template", &self.template),
            ("learnerTemplate", &self.learner_template),
            ("actorTemplate", &self.actor_template),
        ];
        for (field, template) in templates.into_iter().filter_map(|(field, it)| Some((field, it.as_ref()?))) {
            template::merge(&pod, template).map_err(|problem| format!("{field}: {problem}"))?;
        }
        let job = json!({"environment": {"id": "CartPole-v1"}, "stop": {"envSteps": 1}});
        let mut spec = serde_json::from_value(job).expect("this is a spec");
        self.apply(&mut spec, false);
        validate(&RLJob::new("job", spec)).map_err(|problems| problems.to_string())
    }
}

/// Merges templates, of which a later one takes precedence.
fn layers<const N: usize>(templates: [&Option<PodTemplate>; N]) -> Option<PodTemplate> {
    templates.into_iter().flatten().cloned().reduce(template::layer)
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    fn applied(defaults: &Value, namespace: &str, mut spec: Value) -> Value {
        spec["stop"] = json!({});
        let mut spec: RLJobSpec = serde_json::from_value(spec).unwrap();
        let defaults: ClusterDefaults = defaults.to_string().parse().unwrap();
        defaults.for_namespace(namespace).unwrap().apply(&mut spec, false);
        json!(spec)
    }

    #[test]
    fn a_job_takes_precedence_over_its_namespace_and_that_over_the_cluster() {
        let template =
            |name: &str, selector: Value| json!({"spec": {"nodeSelector": selector, "tolerations": [{"key": name}]}});
        let defaults = json!({
            "jobDefaults": {"learnerTemplate": template("cluster", json!({"a": "1", "b": "1", "c": "1"}))},
            "namespaceJobDefaults": {"team": {"template": template("team", json!({"b": "2", "c": "2"}))}},
        });
        let job = json!({"environment": {}, "learners": {"template": template("job", json!({"c": "3"}))}});
        let spec = applied(&defaults, "team", job.clone());
        let learner = &spec["learners"]["template"]["spec"];
        assert_eq!(learner["nodeSelector"], json!({"a": "1", "b": "2", "c": "3"}));
        assert_eq!(learner["tolerations"], json!([{"key": "cluster"}, {"key": "team"}, {"key": "job"}]));
        assert_eq!(spec["actors"]["template"], template("team", json!({"b": "2", "c": "2"})));
        assert!(applied(&defaults, "other", job)["actors"]["template"].is_null());
        assert!(applied(&defaults, "team", json!({}))["actors"]["template"].is_null());
    }

    #[test]
    fn only_a_job_that_chooses_no_storage_gets_the_default_and_its_credentials() {
        let defaults = json!({"jobDefaults": {"storage": {"uri": "s3://runs/", "secretName": "keys"}}});
        let storage =
            |storage| applied(&defaults, "team", json!({"environment": {}, "storage": storage}))["storage"].take();
        let filled = storage(json!({"keepLast": 2}));
        assert_eq!([&filled["uri"], &filled["secretName"]], ["s3://runs/team", "keys"]);
        for chosen in [
            json!({"uri": "gs://own"}),
            json!({"claimName": "own"}),
            json!({"size": "1Gi"}),
            json!({"ephemeral": true}),
        ] {
            let kept = storage(chosen.clone());
            assert!(kept["uri"] == chosen["uri"] && kept["secretName"].is_null(), "{kept}");
        }
    }

    #[test]
    fn defaults_that_would_fail_every_job_are_refused_by_name() {
        for (defaults, field) in [
            (json!({"storage": {"uri": "ftp://runs"}}), "storage.uri"),
            (json!({"storage": {"bucket": "runs"}}), "bucket"),
            (json!({"scheduling": {}}), "scheduling"),
            (json!({"actorTemplate": {"nodeSelector": {}}}), "actorTemplate: nodeSelector is not allowed"),
        ] {
            let text = json!({"namespaceJobDefaults": {"team": defaults}}).to_string();
            let problem = text.parse::<ClusterDefaults>().unwrap_err();
            assert!(problem.contains(field), "{problem}");
        }
    }
}
