//! The generated CRD on a real API server.

use std::sync::LazyLock;

use rljob_config::{
    defaults,
    outcome::{Progress, ReplayProgress},
};
use rljob_tests::{
    cluster::{Cluster, Namespace},
    local::binary,
    manifests,
    programs::succeed,
    wait::eventually,
};
use serde_json::{Value, json};

/// An API server with no operator, since these tests write the jobs' statuses themselves.
static CLUSTER: LazyLock<Option<Cluster>> = LazyLock::new(|| Cluster::control_plane().inspect(Cluster::install_crd));

fn namespace(prefix: &str) -> Option<Namespace<'static>> {
    CLUSTER.as_ref().map(|cluster| cluster.namespace(prefix))
}

fn admit(namespace: &Namespace, manifest: &str) -> Result<String, String> {
    namespace.try_kubectl(&["create", "--dry-run=server", "--warnings-as-errors", "-f", "-"], manifest)
}

/// Creates the job `job`, with the sections in `spec` and the required ones.
fn create(namespace: &Namespace, mut spec: Value) {
    spec["environment"] = json!({"id": "CartPole-v1"});
    spec["stop"] = json!({"envSteps": 1000});
    namespace.apply(
        &json!({"apiVersion": "rljob.dev/v1alpha1", "kind": "RLJob", "metadata": {"name": "job"}, "spec": spec}),
    );
}

fn edit(namespace: &Namespace, spec: &Value) -> Result<String, String> {
    namespace.try_kubectl(&["patch", "rljob/job", "--type=merge", "-p", &json!({"spec": spec}).to_string()], "")
}

fn scale(namespace: &Namespace, replicas: u32) -> Result<String, String> {
    namespace.try_kubectl(&["scale", "rljob/job", &format!("--replicas={replicas}")], "")
}

#[test]
fn accepts_the_good_manifests() {
    let Some(namespace) = namespace("good") else { return };
    for manifest in manifests::good() {
        admit(&namespace, &manifest).unwrap_or_else(|error| panic!("{manifest}\n{error}"));
    }
}

#[test]
fn rejects_each_bad_manifest_for_its_own_reason() {
    let Some(namespace) = namespace("bad") else { return };
    let wrong: Vec<String> = (manifests::bad().into_iter())
        .map(|bad| (admit(&namespace, &bad.text), bad))
        .filter(|(result, bad)| {
            !result.as_ref().is_err_and(|why| why.contains(&bad.field) && why.contains(&bad.server))
        })
        .map(|(result, bad)| format!("{}{result:?}", bad.text))
        .collect();
    assert!(wrong.is_empty(), "{}", wrong.join("\n\n"));
}

#[test]
fn accepts_edits_to_the_numbers_of_workers_and_the_limits() {
    let Some(namespace) = namespace("edit") else { return };
    let template = json!({"spec": {"nodeSelector": {"pool": "a"}}});
    let training = json!({"learningRate": 1, "learningRateSchedule": {"points": [{"envSteps": 9, "value": 0}]}});
    create(
        &namespace,
        json!({"training": training, "learners": {"template": template}, "actors": {"template": template}}),
    );
    edit(&namespace, &json!({"actors": {"replicas": 0}, "stop": {"envSteps": null, "meanReturn": 10}})).unwrap();
    edit(&namespace, &json!({"learners": {"replicas": 3, "minReplicas": 2}})).unwrap();
    assert!(
        edit(&namespace, &json!({"learners": {"replicas": 1}})).unwrap_err().contains("is above learners.replicas")
    );
    let limits = ["backoffLimit", "progressDeadlineSeconds", "activeDeadlineSeconds", "ttlSecondsAfterFinished"];
    limits.into_iter().for_each(|limit| _ = edit(&namespace, &json!({limit: 9, "suspend": true})).unwrap());
    let spec = &namespace.get("rljob/job")["spec"];
    assert_eq!((&spec["stop"], &spec["actors"]["replicas"]), (&json!({"meanReturn": 10}), &json!(0)));
}

#[test]
fn rejects_every_other_edit() {
    let Some(namespace) = namespace("immutable") else { return };
    let template = |pool: &str| json!({"template": {"spec": {"nodeSelector": {"pool": pool}}}});
    create(&namespace, json!({"training": {"seed": 1}, "learners": template("a"), "actors": template("a")}));
    let edits = [
        ("environment", json!({"environment": {"id": "Acrobot-v1"}})),
        ("algorithm", json!({"algorithm": {"ppo": {}}})),
        ("model", json!({"model": {"hidden": [8]}})),
        ("training", json!({"training": {"seed": 2}})),
        ("training", json!({"training": null})),
        ("learners.hostNetwork", json!({"learners": {"hostNetwork": true}})),
        ("learners.template", json!({"learners": template("b")})),
        ("learners.template", json!({"learners": null})),
        ("inference", json!({"inference": {"location": "actor"}})),
        ("actors.envsPerActor", json!({"actors": {"envsPerActor": 4}})),
        ("storage", json!({"storage": {"keepLast": 4}})),
        ("actors.groups", json!({"actors": {"groups": 1}})),
        ("actors.template", json!({"actors": template("b")})),
        ("actors.template", json!({"actors": {"template": null}})),
    ];
    for (field, change) in edits {
        let why = edit(&namespace, &change).expect_err(field);
        assert!(why.contains(&format!("spec.{field}: ")) && why.contains("is immutable"), "{why}");
    }
}

#[test]
fn rejects_resizing_a_trainer_of_the_users_own() {
    let Some(namespace) = namespace("own") else { return };
    let learners = json!({"template": {"spec": {"containers": [{"name": "trainer", "image": "own"}]}}});
    namespace.apply(
        &json!({"apiVersion": "rljob.dev/v1alpha1", "kind": "RLJob", "metadata": {"name": "job"}, "spec": {"learners": learners}}),
    );
    assert!(edit(&namespace, &json!({"learners": {"replicas": 2}})).unwrap_err().contains("a trainer of your own"));
}

#[test]
fn rejects_adding_changing_or_removing_the_settings_of_replay() {
    for (replay, changes) in [
        (Value::Null, vec![json!({"capacity": 200})]),
        (json!({"capacity": 100}), vec![json!({"capacity": 200}), json!({"samplesPerInsert": 2}), Value::Null]),
    ] {
        let Some(namespace) = namespace("replay") else { return };
        create(&namespace, json!({"algorithm": {"dqn": {}}, "replay": replay}));
        for change in changes {
            let why = edit(&namespace, &json!({"replay": change})).unwrap_err();
            assert!(why.contains("spec.replay: ") && why.contains("is immutable"), "{why}");
        }
        scale(&namespace, 7).unwrap();
    }
}

#[test]
fn kubectl_rljob_status_shows_replay() {
    let Some(namespace) = namespace("filled") else { return };
    create(&namespace, json!({"algorithm": {"dqn": {}}, "replay": {"capacity": 8000, "minSize": 2000}}));
    for (size, ratio, expected) in [
        (1500, 0., "1,500 of 8,000 steps; training begins at 2,000"),
        (4000, 7.96, "4,000 of 8,000 steps, at 7.96 samples per insert"),
    ] {
        let replay = Some(ReplayProgress { size, samples_per_insert: ratio });
        let status = json!({"status": {"phase": "Running", "progress": Progress { replay, ..Progress::default() }}});
        namespace.kubectl(&["patch", "rljob/job", "--subresource=status", "--type=merge", "-p", &status.to_string()]);
        let mut plugin = namespace.cluster.command(binary("kubectl-rljob"));
        let shown = succeed(plugin.args(["-n", &namespace.name, "status", "job"]));
        assert!(shown.lines().any(|line| line.starts_with("Replay ") && line.ends_with(expected)), "{shown}");
    }
}

#[test]
fn scales_a_job_that_never_mentions_actors() {
    let Some(namespace) = namespace("scale") else { return };
    create(&namespace, json!({}));
    let stored = &namespace.get("rljob/job")["spec"];
    assert_eq!((&stored["actors"], &stored["training"]), (&json!({"replicas": defaults::ACTORS}), &Value::Null));

    let status = json!({"status": {"actors": {"desired": 2, "ready": 1, "selector": "rljob.dev/job=job"}}});
    namespace.kubectl(&["patch", "rljob/job", "--subresource=status", "--type=merge", "-p", &status.to_string()]);
    scale(&namespace, 7).unwrap();
    let path = "-o=jsonpath={.spec.replicas} {.status.replicas} {.status.selector}";
    assert_eq!(namespace.kubectl(&["get", "rljob/job", "--subresource=scale", path]), "7 1 rljob.dev/job=job");
    assert!(scale(&namespace, 10_001).unwrap_err().contains("less than or equal to 10000"));
}

#[test]
fn rejects_scaling_a_deterministic_job() {
    let Some(namespace) = namespace("lockstep") else { return };
    create(&namespace, json!({"training": {"deterministic": true}}));
    assert!(scale(&namespace, 7).unwrap_err().contains("immutable with training.deterministic"));
    edit(&namespace, &json!({"stop": {"seconds": 5}})).unwrap();
}

#[test]
fn kubectl_get_shows_progress() {
    let Some(namespace) = namespace("columns") else { return };
    create(&namespace, json!({}));
    let progress =
        Progress { env_steps: 4096, steps_per_second: 1234.56, mean_return: Some(21.5), ..Default::default() };
    let status = json!({"status": {"phase": "Running", "progress": progress, "actors": {"ready": 3}}});
    namespace.kubectl(&["patch", "rljob/job", "--subresource=status", "--type=merge", "-p", &status.to_string()]);
    let table = namespace.kubectl(&["get", "rlj"]);
    let words: Vec<&str> = table.split_whitespace().collect();
    assert_eq!(words[..13].join(" "), "NAME PHASE STEPS STEPS/S RETURN ACTORS AGE job Running 4096 1234 21.5 3");
}

#[test]
fn kubectl_explain_gives_the_help_and_the_default() {
    let Some(cluster) = CLUSTER.as_ref() else { return };
    let explain = || cluster.try_kubectl(&["explain", "rljob.spec.algorithm.ppo.epochs"], "").ok();
    let help = eventually("the schema to be published", explain);
    assert!(
        help.contains(&format!("Passes over each batch. Default: {}, or 8 with Box actions.", defaults::PPO_EPOCHS)),
        "{help}"
    );
}
