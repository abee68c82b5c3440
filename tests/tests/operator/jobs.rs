//! A job's life cycle: progress, failing workers, errors from the API server and upgrades of the operator.

use rljob_config::outcome::{Outcome, Progress, Score};
use rljob_tests::{
    cluster::Job,
    operator::{Kubelet, Learner, Operator, cluster_with_chart},
    wait::eventually,
};
use serde_json::{Value, json};

use crate::{progress, shared, trainer};

#[test]
fn the_operator_polls_progress_sends_limits_and_completes_the_job_when_its_learners_succeed() {
    let Some(cluster) = shared() else { return };
    let job = Job::named(cluster, "life").submit(json!({"learners": {"replicas": 2}, "actors": {"replicas": 1}}));
    let learners = ["learner-0-0", "learner-1-0"].map(|pod| Learner::start(&job, pod));
    learners[1].state().report.waiting = "waiting for actors".into();
    assert_eq!(job.await_condition("Running", "False", "Waiting"), "waiting for actors");

    Kubelet(&job).run("actor-0-0", None);
    learners[1].state().report.waiting.clear();
    learners[1].state().report.progress = Some(progress(7).into());
    job.await_condition("Running", "True", "Training");
    job.await_condition("WorkersReady", "True", "AllReady");
    let table = job.namespace.kubectl(&["get", &job.object(), "--no-headers"]);
    assert_eq!(table.split_whitespace().take(6).collect::<Vec<_>>(), ["life", "Running", "700", "0", "7", "1"]);

    job.edit_stop(json!({"seconds": null, "meanReturn": 9}));
    for learner in &learners {
        let limits = eventually("the edit to arrive", || learner.state().limits.filter(|limits| limits.revision == 2));
        assert_eq!((limits.mean_return, limits.seconds), (Some(9.0), None));
    }

    for (pod, checksum) in [("learner-1-0", "second"), ("learner-0-0", "first")] {
        let success = Outcome::success("MeanReturnReached", "solved");
        let outcome = Outcome { progress: Some(progress(9)), weight_checksums: vec![checksum.into()], ..success };
        Kubelet(&job).exit(pod, &outcome);
    }
    assert_eq!(job.await_event("Normal", "MeanReturnReached"), "solved");
    job.await_pods(&["learner-0-0", "learner-1-0"]);
    // An edit after completion starts no pods, and does not make `kubectl wait` miss the condition.
    job.scale(4);
    job.namespace.await_object(&job.object(), "the edit to be seen", |job| job["status"]["observedGeneration"] == 3);
    let status = job.status();
    job.namespace.kubectl(&["wait", "--for=condition=Complete", &job.object()]);
    assert_eq!((&status["progress"]["updates"], &status["weightChecksums"]), (&json!(9), &json!(["first", "second"])));
    job.await_pods(&["learner-0-0", "learner-1-0"]);
}

#[test]
fn environment_restarts_cause_one_warning_and_every_metric_reaches_the_status() {
    let Some(cluster) = shared() else { return };
    let job = Job::named(cluster, "flaky").submit(json!({"actors": {"replicas": 0}}));
    let learner = Learner::start(&job, "learner-0-0");
    for restarts in 1..=3 {
        let reported = Progress {
            environment_restarts: restarts,
            last_environment_error: Some(format!("KeyError: {restarts}")),
            info: [("profit".into(), 1.5)].into(),
            evaluation: Some(Score { mean_return: 2.5, episodes: 10, updates: 1, ..Score::default() }),
            ..progress(restarts)
        };
        learner.state().report.progress = Some(reported.clone().into());
        let status = job.await_status("the report", |status| status["progress"]["environmentRestarts"] == restarts);
        assert_eq!(serde_json::from_value::<Progress>(status["progress"].clone()).unwrap(), reported);
    }
    let warnings = job.await_event("Warning", "EnvironmentRestarted");
    assert_eq!(warnings, "an environment was restarted (1 so far): KeyError: 1");
}

#[test]
fn a_frozen_learner_is_reported_and_does_not_block_reconciliation() {
    let Some(cluster) = shared() else { return };
    let job = Job::named(cluster, "frozen").submit(json!({"actors": {"replicas": 0}}));
    let learner = Learner::start(&job, "learner-0-0");
    learner.state().report.progress = Some(progress(1).into());
    job.await_condition("Running", "True", "Training");

    learner.state().frozen = true;
    assert!(job.await_condition("Running", "Unknown", "Unreachable").starts_with("learner 0 at 127."));
    job.scale(1);
    job.await_pods(&["actor-0-0", "learner-0-0"]);
    learner.state().frozen = false;
    job.await_condition("Running", "True", "Training");
    assert_eq!(learner.state().limits.map(|limits| limits.revision), Some(2));
}

#[test]
fn a_crashed_actor_is_counted_and_replaced_and_a_fatal_one_fails_the_job() {
    let Some(cluster) = shared() else { return };
    let job = Job::named(cluster, "crash").submit(json!({}));
    Kubelet(&job).run("learner-0-0", None);
    Kubelet(&job).terminate("actor-0-0", 101, "thread 'main' panicked");
    job.await_pods(&["actor-0-1", "actor-1-0", "learner-0-0"]);
    assert_eq!(job.status()["actors"]["failures"], 1);
    assert!(job.await_event("Warning", "ActorFailed").ends_with("code 101: thread 'main' panicked"));

    Kubelet(&job).exit("actor-1-0", &Outcome::failure("BadEnvironment", "<b>$(no)</b> such game", false));
    assert_eq!(job.await_condition("Failed", "True", "BadEnvironment"), "crash-actor-1-0: <b>$(no)</b> such game");
    job.await_pods(&["actor-1-0", "learner-0-0"]);
    job.namespace.await_object(&job.pod("learner-0-0"), "a halt", |pod| pod["spec"]["activeDeadlineSeconds"] == 1);
}

#[test]
fn an_actor_that_is_evicted_from_a_dead_node_is_replaced_and_not_counted() {
    let Some(cluster) = shared() else { return };
    let actors = json!({"replicas": 1, "template": {"spec": {"nodeName": "dead"}}});
    let job = Job::named(cluster, "evicted").submit(json!({"actors": actors}));
    Kubelet(&job).run("actor-0-0", None);
    let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "evicted-actor-0-0"}});
    let path = format!("/api/v1/namespaces/{}/pods/evicted-actor-0-0/eviction", job.namespace.name);
    cluster.try_kubectl(&["create", "--raw", &path, "-f", "-"], &eviction.to_string()).unwrap();
    job.await_pods(&["actor-0-0", "actor-0-1", "learner-0-0"]);
    assert_eq!(job.status()["actors"]["failures"], 0);
    assert_eq!(job.namespace.get(&job.pod("actor-0-1"))["spec"]["hostname"], "evicted-actor-0");
}

#[test]
fn a_quota_error_is_shown_on_the_job_until_the_quota_is_lifted() {
    let Some(cluster) = shared() else { return };
    let job = Job::named(cluster, "quota");
    crate::set_quota(&job, "pods", 2);
    let job = job.submit(json!({"actors": {"replicas": 3}}));
    assert!(job.await_condition("Running", "False", "FailedCreate").contains("exceeded quota: small"));
    assert!(job.await_event("Warning", "FailedCreate").contains("exceeded quota: small"));
    job.namespace.kubectl(&["delete", "quota/small"]);
    job.await_pods(&["actor-0-0", "actor-1-0", "actor-2-0", "learner-0-0"]);
    job.await_condition("WorkersReady", "False", "Starting");
}

#[test]
fn a_job_names_its_missing_config_map_and_starts_once_it_exists() {
    let Some(cluster) = shared() else { return };
    let job = Job::named(cluster, "files").submit(json!({"files": {"configMap": "maze"}, "actors": {"replicas": 1}}));
    let message = job.await_condition("Running", "False", "ConfigMapNotFound");
    assert!(message.contains("there is no ConfigMap maze"), "{message}");
    assert_eq!(job.await_event("Warning", "ConfigMapNotFound"), message);
    job.await_pods(&[]);
    job.namespace.kubectl(&["create", "configmap", "maze", "--from-literal=maze.py=first"]);
    job.await_pods(&["actor-0-0", "learner-0-0"]);
    job.await_condition("Running", "False", "Starting");

    job.namespace.patch("configmap/maze", &json!({"data": {"maze.py": "second"}}));
    job.scale(2);
    let late = job.namespace.await_object(&job.pod("actor-1-0"), "its creation", |_| true);
    let mounted = late["spec"]["volumes"][2]["configMap"]["name"].as_str().unwrap();
    assert_eq!(job.namespace.get(&format!("configmap/{mounted}"))["data"], json!({"maze.py": "first"}));
}

#[test]
fn a_template_that_the_api_server_rejects_fails_its_job_and_names_the_field() {
    let Some(cluster) = shared() else { return };
    let cases = [
        (json!({"nodeSelektor": {"a": "b"}}), r#"unknown field "spec.nodeSelektor""#),
        (json!({"tolerations": "all"}), "spec.tolerations"),
        (json!({"dnsPolicy": "Sometimes"}), r#"spec.dnsPolicy: Unsupported value: "Sometimes""#),
    ];
    let submit = |spec: &Value| Job::named(cluster, "typo").submit(json!({"actors": {"template": {"spec": spec}}}));
    for (job, problem) in cases.map(|(spec, problem)| (submit(&spec), problem)) {
        let message = job.await_condition("Failed", "True", "InvalidTemplate");
        assert!(message.starts_with("spec.actors.template: ") && message.contains(problem), "{message}");
        job.await_pods(&[]);
    }
}

#[test]
fn an_upgraded_operator_changes_no_running_job_and_notices_what_it_missed() {
    let Some(cluster) = cluster_with_chart() else { return };
    let operator = Operator::start(&cluster, "old");
    let template = json!({"metadata": {"labels": {"team": "a"}}});
    let [kept, lost, secretless] = ["kept", "lost", "secretless"].map(|name| {
        let job = Job::named(&cluster, name).submit(json!({"actors": {"replicas": 1, "template": template}}));
        job.await_status("its pods are recorded", |status| status["actors"]["starts"] == json!([1]));
        job
    });
    let before = kept.children();
    drop(operator);
    lost.namespace.kubectl(&["delete", &lost.pod("learner-0-0")]);
    let token = secretless.token();
    secretless.namespace.kubectl(&["delete", &secretless.secret()]);
    secretless.scale(2);
    let _operator = Operator::start(&cluster, "new");

    lost.await_pods(&["actor-0-0", "learner-0-1"]);
    secretless.await_pods(&["actor-0-0", "actor-1-0", "learner-0-0"]);
    assert_eq!(secretless.token(), token);
    let edit = json!({"spec": {"actors": {"template": {"metadata": {"labels": {"team": "b"}}}}}}).to_string();
    let rejection =
        kept.namespace.try_kubectl(&["patch", &kept.object(), "--type=merge", "-p", &edit], "").unwrap_err();
    assert!(rejection.contains("spec.actors.template") && rejection.contains("immutable"), "{rejection}");
    kept.scale(2);
    kept.await_pods(&["actor-0-0", "actor-1-0", "learner-0-0"]);
    assert_eq!(trainer(&kept, "actor-1-0")["image"], "old:cpu");
    let after = kept.children();
    assert!(before.iter().all(|object| after.contains(object)));

    let fresh = Job::named(&cluster, "fresh").submit(json!({"actors": {"replicas": 0}}));
    fresh.await_pods(&["learner-0-0"]);
    assert_eq!(trainer(&fresh, "learner-0-0")["image"], "new:cpu");
}

#[test]
fn a_job_with_a_field_of_the_wrong_type_fails_without_affecting_others() {
    let Some(cluster) = cluster_with_chart() else { return };
    let anything = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    let loosen = json!([{"op": "replace", "path": "/spec/versions/0/schema/openAPIV3Schema", "value": anything}]);
    cluster.kubectl(&["patch", "crd/rljobs.rljob.dev", "--type=json", "-p", &loosen.to_string()]);
    let bad = Job::named(&cluster, "bad");
    let spec = json!({"environment": {"id": "CartPole-v1"}, "stop": {"seconds": "soon"}});
    let manifest =
        json!({"apiVersion": "rljob.dev/v1alpha1", "kind": "RLJob", "metadata": {"name": "bad"}, "spec": spec});
    eventually("the loose CRD", || bad.namespace.try_kubectl(&["create", "-f", "-"], &manifest.to_string()).ok());

    let _operator = Operator::start(&cluster, "trainer");
    assert!(bad.await_condition("Failed", "True", "InvalidSpec").starts_with("spec.stop.seconds: invalid type"));
    Job::named(&cluster, "good").submit(json!({"actors": {"replicas": 0}})).await_pods(&["learner-0-0"]);
}
