//! Tests of worker pods and of merging templates over them.

use proptest::prelude::*;
use rljob_config::worker::{self, Device};

use super::*;
use crate::testing::{Fixture, config};

/// Returns the first pod of a role whose section of the spec is `section`, or the job's failure message.
fn render(role: Role, section: Value) -> Result<Value, String> {
    let decision = Fixture::new(json!({format!("{role}s"): section})).plan();
    match decision.create.iter().find(|pod| pod.id.role == role) {
        Some(pod) => Ok(pod.manifest.clone()),
        None => Err(decision.message("Failed").into()),
    }
}

fn with_trainer(mut container: Value) -> Value {
    container["name"] = json!("trainer");
    json!({"spec": {"containers": [container]}})
}

fn trainer(pod: &Value) -> &Value {
    &pod["spec"]["containers"][0]
}

fn variable<'a>(pod: &'a Value, name: &str) -> &'a Value {
    let mut env = trainer(pod)["env"].as_array().unwrap().iter();
    env.find(|variable| variable["name"] == name).map_or(&Value::Null, |variable| &variable["value"])
}

#[test]
fn each_learner_gets_its_own_ranks_and_every_peers_stable_name() {
    let spec = json!({"learners": {"replicas": 2, "gpus": 2}, "inference": {"device": "cpu"}});
    let pod = &Fixture::new(spec).plan().create[1].manifest;
    assert_eq!((&pod["spec"]["hostname"], &pod["spec"]["subdomain"]), (&json!("job-learner-1"), &json!("job")));
    let config = config(pod);
    assert_eq!(config.learners.list(), ["job-learner-0.job.team.svc:7350", "job-learner-1.job.team.svc:7350"]);
    let worker::Role::Learner(plan) = config.role else { panic!("{config:?}") };
    let ranks: Vec<_> = plan.ranks.iter().map(|rank| (rank.rank, rank.device)).collect();
    assert_eq!(ranks, [(2, Device::Cuda(0)), (3, Device::Cuda(1))]);
    assert_eq!((plan.listen, plan.limits.revision), (Listen::Port(LEARNER_PORT), 1));
}

#[test]
fn kubernetes_finds_nothing_to_expand_in_the_configuration() {
    let mut fixture = Fixture::training();
    fixture.job.status.pinned.as_mut().unwrap().settings["environment"]["id"] = json!("$(RLJOB_TOKEN)$$");
    fixture.edit(|spec| spec.actors.replicas = 3);
    let pod = &fixture.plan().create[0].manifest;
    assert!(!variable(pod, CONFIG_VAR).as_str().unwrap().contains('$'));
    assert_eq!(config(pod).settings.environment.id, "$(RLJOB_TOKEN)$$");
}

#[test]
fn gpus_bring_a_request_the_cuda_image_and_nccl_settings() {
    let pod = render(Role::Learner, json!({"gpus": 4})).unwrap();
    assert_eq!(trainer(&pod)["resources"]["limits"], json!({"nvidia.com/gpu": "4"}));
    assert_eq!(trainer(&pod)["image"], "trainer:cuda");
    assert_eq!(variable(&pod, "NCCL_SOCKET_IFNAME"), "=eth0");
    let on_host = render(Role::Learner, json!({"gpus": 4, "template": {"spec": {"hostNetwork": true}}})).unwrap();
    assert_eq!(variable(&on_host, "NCCL_SOCKET_IFNAME"), &Value::Null);
}

#[test]
fn a_pod_gets_the_gpu_resource_that_it_names_and_one_that_names_none_sees_none() {
    let actor = render(Role::Actor, json!({"gpus": 0.25, "gpuResource": "nvidia.com/gpu.shared"})).unwrap();
    assert_eq!(trainer(&actor)["resources"]["limits"], json!({"nvidia.com/gpu.shared": "1"}));
    assert_eq!(
        (&trainer(&actor)["image"], variable(&actor, "NVIDIA_VISIBLE_DEVICES")),
        (&json!("trainer:cuda"), &Value::Null)
    );
    let learner = render(Role::Learner, json!({"gpus": 1, "gpuResource": "nvidia.com/mig-3g.40gb"})).unwrap();
    assert_eq!(trainer(&learner)["resources"]["limits"], json!({"nvidia.com/mig-3g.40gb": "1"}));
    for role in [Role::Learner, Role::Actor] {
        assert_eq!(variable(&render(role, json!({})).unwrap(), "NVIDIA_VISIBLE_DEVICES"), "void");
    }
}

#[test]
fn the_hosts_network_rdma_and_nccl_settings_are_for_learners_that_ask() {
    let nccl = json!({"NCCL_DEBUG": "INFO", "NCCL_IB_HCA": "$(RLJOB_TOKEN)"});
    let learners = json!({"gpus": 2, "hostNetwork": true, "rdma": {"resource": "rdma/hca", "count": 1}, "nccl": nccl});
    let decision = Fixture::new(json!({"learners": learners})).plan();
    let [learner, actor] = [0, 1].map(|at| &decision.create[at].manifest);
    assert_eq!(
        json!([learner["spec"]["hostNetwork"], learner["spec"]["dnsPolicy"]]),
        json!([true, "ClusterFirstWithHostNet"])
    );
    assert_eq!(trainer(learner)["resources"]["limits"], json!({"nvidia.com/gpu": "2", "rdma/hca": "1"}));
    assert_eq!(trainer(learner)["securityContext"]["capabilities"], json!({"add": ["IPC_LOCK"], "drop": ["ALL"]}));
    let names = ["NCCL_DEBUG", "NCCL_IB_HCA", "NCCL_SOCKET_IFNAME"];
    assert_eq!(json!(names.map(|name| variable(learner, name))), json!(["INFO", "$$(RLJOB_TOKEN)", null]));
    assert!(
        actor["spec"]["hostNetwork"].is_null() && trainer(actor)["securityContext"] == template::restricted_container()
    );
}

#[test]
fn a_template_that_asks_for_gpus_gets_the_cuda_image_and_no_second_request() {
    for resources in [json!({"limits": {"nvidia.com/mig-1g.10gb": 1}}), json!({"claims": [{"name": "gpu"}]})] {
        let template = with_trainer(json!({"resources": resources}));
        assert_eq!(trainer(&render(Role::Actor, json!({"template": template})).unwrap())["image"], "trainer:cuda");
        let learner = render(Role::Learner, json!({"gpus": 1, "template": template})).unwrap();
        assert_eq!(trainer(&learner)["resources"]["limits"], resources["limits"]);
    }
    let nic = with_trainer(json!({"resources": {"limits": {"nvidia.com/hostdev": 1}}}));
    let learner = render(Role::Learner, json!({"gpus": 2, "template": nic})).unwrap();
    assert_eq!(trainer(&learner)["resources"]["limits"], json!({"nvidia.com/gpu": "2", "nvidia.com/hostdev": 1}));
    let none = with_trainer(json!({"resources": {"limits": {"nvidia.com/gpu": 0}}}));
    assert_eq!(trainer(&render(Role::Actor, json!({"template": none})).unwrap())["image"], "trainer:cpu");
    assert!(render(Role::Learner, json!({"gpus": 2, "template": none})).unwrap_err().contains("below learners.gpus"));
}

/// Returns the memory in the requests and in the limits of a learner's pod and an actor's, in a job on Atari.
fn memory_of_atari_job(algorithm: &str, learners: Value) -> [Value; 2] {
    let replay = (algorithm == "dqn").then(|| json!({"capacity": 1_000_000}));
    let environment = json!({"id": "ALE/Pong-v5"});
    let spec =
        json!({"environment": environment, "algorithm": {algorithm: {}}, "replay": replay, "learners": learners});
    let decision = Fixture::new(spec).plan();
    [Role::Learner, Role::Actor].map(|role| {
        let pod = &decision.create.iter().find(|pod| pod.id.role == role).unwrap().manifest;
        json!(["requests", "limits"].map(|kind| &trainer(pod)["resources"][kind]["memory"]))
    })
}

#[test]
fn each_learner_requests_the_memory_of_its_part_of_replay_and_an_actor_does_not() {
    let plain = json!(["256Mi", null]);
    assert_eq!(memory_of_atari_job("ppo", json!({})), [json!(["512Mi", null]), plain.clone()]);
    assert_eq!(memory_of_atari_job("ppo", json!({"gpus": 2}))[0][0], "3584Mi");
    for (replicas, ranks) in [(1, 1), (1, 4), (4, 1)] {
        let [learner, actor] = memory_of_atari_job("dqn", json!({"replicas": replicas, "cpuRanks": ranks}));
        let mebibytes: u64 = learner[0].as_str().unwrap().strip_suffix("Mi").unwrap().parse().unwrap();
        let bytes_per_step = ((mebibytes << 20) - LEARNER_BYTES) * replicas / 1_000_000;
        assert!((84 * 84..=7500).contains(&bytes_per_step), "{replicas} learners each request {learner}");
        assert_eq!((&learner[1], &actor), (&Value::Null, &plain));
    }
}

#[test]
fn a_templates_request_or_limit_replaces_the_request_for_replay() {
    for (kind, expected) in [("requests", json!(["1Gi", null])), ("limits", json!([null, "1Gi"]))] {
        let template = with_trainer(json!({"resources": {kind: {"memory": "1Gi"}}}));
        assert_eq!(memory_of_atari_job("dqn", json!({"template": template}))[0], expected);
    }
}

#[test]
fn an_actors_cores_are_its_limit_or_else_its_request_unless_the_template_names_them() {
    let source = |container: Value| {
        let pod = render(Role::Actor, json!({"template": with_trainer(container)})).unwrap();
        let variable =
            trainer(&pod)["env"].as_array().unwrap().iter().find(|variable| variable["name"] == CPUS_VAR).unwrap();
        variable.pointer("/valueFrom/resourceFieldRef/resource").unwrap_or(&variable["value"]).clone()
    };
    assert_eq!(source(json!({})), "requests.cpu");
    assert_eq!(source(json!({"resources": {"limits": {"memory": "1Gi"}}})), "requests.cpu");
    assert_eq!(source(json!({"resources": {"requests": {"cpu": 1}, "limits": {"cpu": 4}}})), "limits.cpu");
    assert_eq!(source(json!({"env": [{"name": CPUS_VAR, "value": "3"}]})), "3");
}

#[test]
fn the_jobs_files_are_mounted_read_only_in_every_pod() {
    let mut fixture = Fixture::new(json!({"files": {"configMap": "maze"}}));
    fixture.now = fixture.plan().requeue_at.unwrap();
    let decision = fixture.plan();
    assert_eq!((decision.config_maps, decision.create.len()), (Some(("maze".into(), "job-files-1234".into())), 4));
    for pod in decision.create.iter().map(|pod| &pod.manifest) {
        assert_eq!(pod["spec"]["volumes"][2], json!({"name": "files", "configMap": {"name": "job-files-1234"}}));
        let mount = json!({"name": "files", "mountPath": variable(pod, FILES_VAR), "readOnly": true});
        assert_eq!(trainer(pod)["volumeMounts"][2], mount);
    }
    assert_eq!(variable(&render(Role::Actor, json!({})).unwrap(), FILES_VAR), &Value::Null);
}

#[test]
fn an_actor_leaves_a_lost_node_in_seconds_and_a_learner_in_minutes_unless_its_template_says_otherwise() {
    let custom = json!({"key": "node.kubernetes.io/not-ready", "operator": "Exists", "tolerationSeconds": 600});
    for (role, wait) in [(Role::Actor, 5), (Role::Learner, 300)] {
        let pod = render(role, json!({"template": {"spec": {"tolerations": [custom]}}})).unwrap();
        let tolerations = pod["spec"]["tolerations"].as_array().unwrap().iter();
        let seconds: Vec<_> = tolerations
            .map(|toleration| (toleration["key"].as_str().unwrap(), &toleration["tolerationSeconds"]))
            .collect();
        assert_eq!(
            seconds,
            [("node.kubernetes.io/not-ready", &json!(600)), ("node.kubernetes.io/unreachable", &json!(wait))]
        );
    }
}

#[test]
fn only_a_pod_with_gpus_tolerates_the_taints_of_gpu_nodes() {
    let tolerated = |role, section| {
        let pod = render(role, section).unwrap();
        let tolerations = pod["spec"]["tolerations"].as_array().unwrap().iter();
        let custom = tolerations.filter(|toleration| toleration["key"].as_str().unwrap().starts_with("nvidia.com/"));
        custom
            .map(|toleration| {
                format!("{}:{}", toleration["key"].as_str().unwrap(), toleration["operator"].as_str().unwrap())
            })
            .collect::<Vec<_>>()
    };
    assert_eq!(tolerated(Role::Learner, json!({"gpus": 2})), ["nvidia.com/gpu:Exists"]);
    assert_eq!(
        tolerated(Role::Actor, json!({"gpus": 0.5, "gpuResource": "nvidia.com/gpu.shared"})),
        ["nvidia.com/gpu:Exists", "nvidia.com/gpu.shared:Exists"]
    );
    let by_claim = with_trainer(json!({"resources": {"claims": [{"name": "gpu"}]}}));
    assert_eq!(tolerated(Role::Actor, json!({"template": by_claim})), ["nvidia.com/gpu:Exists"]);
    let custom = json!({"spec": {"tolerations": [{"key": "nvidia.com/gpu", "operator": "Equal", "value": "a100"}]}});
    assert_eq!(tolerated(Role::Learner, json!({"gpus": 1, "template": custom})), ["nvidia.com/gpu:Equal"]);
    assert!(tolerated(Role::Learner, json!({})).is_empty() && tolerated(Role::Actor, json!({})).is_empty());
}

#[test]
fn a_template_merges_over_the_generated_pod() {
    let template = json!({
        "metadata": {"labels": {"team": "rl"}, "creationTimestamp": null},
        "spec": {
            "nodeSelector": {"pool": "gpu"},
            "volumes": [{"name": "shm", "ephemeral": {}}],
            "containers": [{"name": "proxy", "image": "proxy:1"}, {
                "name": "trainer",
                "image": "mine:1",
                "env": [{"name": "NCCL_DEBUG", "value": "INFO"}, {"name": "EXTRA", "value": "$(HOME)"}],
                "resources": {"limits": {"memory": "128Mi"}},
                "readinessProbe": {"exec": {"command": ["true"]}},
                "securityContext": {"capabilities": {"add": ["IPC_LOCK"]}},
            }],
        },
    });
    let pod = render(Role::Learner, json!({"gpus": 1, "template": template})).unwrap();
    let (labels, spec, main) = (&pod["metadata"]["labels"], &pod["spec"], trainer(&pod));
    assert_eq!((&labels["team"], &labels[ROLE_LABEL]), (&json!("rl"), &json!("learner")));
    assert_eq!(spec["nodeSelector"]["pool"], "gpu");
    assert_eq!(spec["volumes"], json!([{"name": "shm", "ephemeral": {}}, {"name": "tmp", "emptyDir": {}}]));
    assert_eq!((&main["image"], &main["command"]), (&json!("mine:1"), &json!(["rljob-trainer", "learner"])));
    assert_eq!((variable(&pod, "NCCL_DEBUG"), variable(&pod, "EXTRA")), (&json!("INFO"), &json!("$(HOME)")));
    let resources = json!({"requests": {"cpu": "100m"}, "limits": {"memory": "128Mi", "nvidia.com/gpu": "1"}});
    assert_eq!(main["resources"], resources);
    assert_eq!(main["readinessProbe"], json!({"exec": {"command": ["true"]}}));
    assert_eq!(main["securityContext"]["capabilities"], json!({"add": ["IPC_LOCK"], "drop": ["ALL"]}));
    assert_eq!(spec["containers"][1]["securityContext"], template::restricted_container());
}

#[test]
fn rejects_templates_that_cannot_take_effect() {
    let cases = [
        (json!({"containers": []}), "containers is not allowed"),
        (json!({"metadata": {"name": "mine"}}), "metadata.name is not allowed"),
        (json!({"metadata": {"labels": {ROLE_LABEL: "learner"}}}), "the label rljob.dev/role is the operator's"),
        (json!({"spec": "big"}), "spec must be a map"),
        (json!({"spec": {"restartPolicy": "Always"}}), "spec.restartPolicy is the operator's"),
        (json!({"spec": {"containers": [{"image": "mine"}]}}), "each of spec.containers needs a name"),
        (json!({"spec": {"containers": [{"name": "main"}]}}), "container main has no image"),
        (with_trainer(json!({"env": {"A": "b"}})), "spec.containers[0].env must be a list"),
        (with_trainer(json!({"env": [{"name": TOKEN_VAR, "value": "x"}]})), "the variable RLJOB_TOKEN is"),
        (with_trainer(json!({"terminationMessagePath": "/x"})), "the terminationMessagePath of container trainer"),
    ];
    for (template, problem) in cases {
        let message = render(Role::Actor, json!({"template": template})).unwrap_err();
        assert!(message.starts_with(&format!("spec.actors.template: {problem}")), "{message}");
    }
}

/// Generates arbitrary JSON, mostly under keys that the merge treats specially.
fn json_like_a_pod() -> impl Strategy<Value = Value> {
    let words = ["containers", "initContainers", "name", "trainer", "image", "env", "resources", "limits", "volumes"];
    let word = prop::sample::select([&words[..], &["securityContext", "labels", "restartPolicy"]].concat());
    let leaf = prop_oneof![Just(json!(null)), Just(json!(1)), word.clone().prop_map(Value::from)];
    leaf.prop_recursive(4, 32, 4, move |inner| {
        let object = prop::collection::vec((word.clone(), inner.clone()), 0..4).prop_map(Value::from_iter);
        prop_oneof![prop::collection::vec(inner, 0..3).prop_map(Value::from), object]
    })
}

proptest! {
    #[test]
    fn any_template_gives_an_error_or_a_pod_that_is_still_a_worker(part in json_like_a_pod(), place in 0..3usize) {
        let main = if part.is_object() { with_trainer(part.clone()) } else { json!({"spec": {"containers": [part]}}) };
        let template = &[json!({"spec": part}), json!({"metadata": part}), main][place];
        if let Ok(pod) = render(Role::Actor, json!({"template": template})) {
            prop_assert_eq!(&pod["spec"]["restartPolicy"], "Never");
            prop_assert_eq!(&trainer(&pod)["name"], "trainer");
            prop_assert_eq!(config(&pod).role, worker::Role::Actor);
        }
    }
}

#[test]
fn no_variable_of_the_largest_job_is_too_long_for_linux() {
    let custom = json!({"spec": {"containers": [{"name": "trainer", "image": "own"}]}});
    let longest = |replicas: u32, has_own_trainer: bool| {
        let mut fixture = Fixture::new(match has_own_trainer {
            true => {
                json!({"environment": null, "stop": {}, "actors": {}, "learners": {"replicas": replicas, "template": custom}})
            }
            false => json!({"learners": {"replicas": replicas}, "training": {"batchSize": 32_000}}),
        });
        (fixture.job.name, fixture.job.namespace) = ("j".repeat(rljob_crds::spec::MAX_NAME_LENGTH), "n".repeat(63));
        let decision = fixture.plan();
        let variables = trainer(&decision.create[0].manifest)["env"].as_array().unwrap();
        variables.iter().filter_map(|variable| variable["value"].as_str().map(str::len)).max().unwrap()
    };
    assert!(longest(1000, false) < longest(2, false) + 20);
    assert!(longest(1000, true) < 127 << 10 && longest(650, true) < 127 << 10);
}

#[test]
fn a_users_own_trainer_gets_a_process_for_each_gpu_in_its_template() {
    let template = with_trainer(json!({"image": "own", "resources": {"limits": {"nvidia.com/gpu": 4}}}));
    for (cpu_ranks, processes) in [(None, "4"), (Some(2), "2")] {
        let learners = json!({"cpuRanks": cpu_ranks, "template": template});
        let decision = Fixture::new(json!({"environment": null, "stop": {}, "learners": learners})).plan();
        assert_eq!(variable(&decision.create[0].manifest, "PET_NPROC_PER_NODE"), processes);
    }
}

#[test]
fn no_pod_names_a_user_or_a_group_where_the_cluster_assigns_them() {
    let own_trainer = json!({"environment": null, "stop": {}, "actors": {}, "learners": {"template": with_trainer(json!({"image": "own"}))}});
    for sections in [
        json!({"storage": {"claimName": "runs"}}),
        json!({"storage": {"claimName": "runs"}, "learners": {}}),
        own_trainer,
    ] {
        let names_ids = [false, true].map(|has_assigned_ids| {
            let mut fixture = Fixture::new(sections.clone());
            fixture.observed.images.has_assigned_ids = has_assigned_ids;
            fixture.observed.volume = Some(crate::observe::Volume::Exclusive);
            let decision = fixture.plan();
            let pods = decision.create.iter().map(|pod| &pod.manifest).chain(&decision.storage_pod);
            pods.map(Value::to_string).any(|pod| pod.contains(r#""runAsUser""#) || pod.contains(r#""fsGroup""#))
        });
        assert_eq!(names_ids, [true, false], "{sections}");
    }
}
