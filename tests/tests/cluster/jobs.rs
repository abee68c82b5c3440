//! Jobs from submission to completion: training, placement, pod templates and errors in the status.

use std::fs;

use rljob_tests::{
    cluster::{Job, timeout},
    programs::repository,
    wait::eventually,
};
use serde_json::json;

use crate::{cluster, with_trainer};

const TRAINER_IMAGE: &str = "localhost/rljob-trainer:dev";

#[test]
fn two_learners_on_two_nodes_solve_cartpole_while_their_actors_are_scaled() {
    let Some(cluster) = &cluster() else { return };
    let spec = json!({"learners": {"replicas": 2}, "actors": {"replicas": 3}});
    let job = Job::named(cluster, "cartpole").submit(spec);
    job.await_training(3);
    let learners = || {
        let pods = job.namespace.list("pods", "rljob.dev/role=learner");
        let pointers = ["/spec/nodeName", "/metadata/uid", "/status/containerStatuses/0/containerID"];
        pods.iter().map(|pod| pointers.map(|pointer| pod.pointer(pointer).unwrap().clone())).collect::<Vec<_>>()
    };
    let before = learners();
    assert_ne!(before[0][0], before[1][0], "the learners share a node");

    job.scale(5);
    job.await_training(5);
    job.scale(2);
    job.await_pods(&["actor-0-0", "actor-1-0", "learner-0-0", "learner-1-0"]);
    job.await_training(2);

    // The job has had no reachable limit so far, so it could not finish before it was scaled.
    job.edit_stop(json!({"meanReturn": 475}));
    job.await_status("the job completes", |status| status["phase"] == "Complete");
    job.namespace.kubectl(&["wait", "--for=condition=Complete", &job.object(), &timeout()]);
    job.await_event("Normal", "MeanReturnReached");
    let status = job.status();
    assert!(status["progress"]["meanReturn"].as_f64().unwrap() >= 475.0, "{status}");
    let checksums = status["weightChecksums"].as_array().unwrap();
    assert!(checksums.len() == 2 && checksums[0] == checksums[1], "{checksums:?}");
    assert_eq!(status["actors"]["failures"], 0);
    assert_eq!(learners(), before);

    job.await_pods(&["learner-0-0", "learner-1-0"]);
    assert!(job.namespace.kubectl(&["logs", &job.pod("learner-1-0")]).contains("stop.meanReturn"));

    assert_eq!(job.children().len(), 6);
    job.namespace.kubectl(&["delete", &job.object()]);
    eventually("the job's objects to be deleted", || job.children().is_empty().then_some(()));
}

#[test]
fn an_environment_from_a_config_map_trains_with_no_image_build() {
    let Some(cluster) = &cluster() else { return };
    let job = Job::named(cluster, "courier");
    let example = repository().join("examples/custom-env").display().to_string();
    job.namespace.kubectl(&["apply", "-f", &format!("{example}/job.yaml")]);
    job.await_condition("WorkersReady", "False", "ConfigMapNotFound");
    job.namespace.kubectl(&["create", "configmap", "courier", &format!("--from-file={example}/courier.py")]);
    let status = job.await_status("the job completes", |status| status["phase"] == "Complete");
    let progress = &status["progress"];
    assert!(progress["meanReturn"].as_f64() >= Some(1.7) && progress["info"]["loaded"].is_number(), "{progress}");
    assert_eq!(progress["evaluation"]["episodes"], 8);
}

#[test]
fn an_agent_from_a_config_map_trains_on_two_learners_and_its_exception_reaches_the_status() {
    let Some(cluster) = &cluster() else { return };
    let submit = |name: &str, file: &str, factory: &str| {
        let job = Job::named(cluster, name);
        let from_file = format!("--from-file={}", repository().join(file).display());
        job.namespace.kubectl(&["create", "configmap", "agent", &from_file]);
        job.submit(json!({
            "algorithm": {"python": {"factory": factory}},
            "files": {"configMap": "agent"},
            "learners": {"replicas": 2},
            "actors": {"replicas": 1},
            "stop": {"envSteps": 10_000},
        }))
    };
    let job = submit("python", "examples/python-agents/ppo.py", "ppo:PPO");
    let status = job.await_status("the job completes", |status| status["phase"] == "Complete");
    let checksums = status["weightChecksums"].as_array().unwrap();
    assert!(checksums.len() == 2 && checksums[0] == checksums[1], "{status}");

    let job = submit("raises", "tests/tests/local/python_agents/agents.py", "agents:Raises");
    let message = job.await_condition("Failed", "True", "AgentFailed");
    assert!(message.contains("/etc/rljob/files/agents.py:") && message.contains("\n    self.after(batch"), "{message}");
}

#[test]
fn a_missing_package_fails_the_job_and_says_what_to_install() {
    let Some(cluster) = &cluster() else { return };
    let job = Job::named(cluster, "pong").submit(json!({"environment": {"id": "ALE/Pong-v5"}}));
    assert!(job.await_condition("Failed", "True", "EnvironmentUnusable").contains("pip install ale-py"));
}

#[test]
fn an_actor_has_python_its_cores_and_a_writable_home_as_any_user_on_a_read_only_image() {
    let Some(cluster) = &cluster() else { return };
    let resources = json!({"requests": {"cpu": "100m"}, "limits": {"cpu": "2500m"}});
    let locked_down = json!({"readOnlyRootFilesystem": true, "runAsUser": 1234});
    let template = with_trainer(json!({"resources": resources, "securityContext": locked_down}));
    let job = Job::named(cluster, "inside").submit(json!({"actors": {"replicas": 1, "template": template}}));
    job.await_status("the actor runs", |status| status["actors"]["ready"] == 1);
    let script = "import gymnasium, os, pathlib; (pathlib.Path.home() / 'cache').mkdir(); \
                  print(os.environ['RLJOB_CPUS'], 'gymnasium==' + gymnasium.__version__)";
    let output = job.namespace.kubectl(&["exec", &job.pod("actor-0-0"), "--", "python3", "-c", script]);
    let pins = fs::read_to_string(repository().join("requirements/test.txt")).unwrap();
    assert_eq!(output.trim(), format!("3 {}", pins.lines().find(|pin| pin.starts_with("gymnasium==")).unwrap()));
    job.namespace.kubectl(&["delete", &job.object()]);
}

#[test]
fn a_sidecar_is_stopped_when_its_learner_completes_and_the_logs_stay() {
    let Some(cluster) = &cluster() else { return };
    let script = "trap exit TERM; sleep infinity & wait";
    let sidecar = json!({"name": "sidecar", "image": TRAINER_IMAGE, "command": ["sh", "-c", script]});
    let learners = json!({"cpuRanks": 2, "template": {"spec": {"containers": [sidecar]}}});
    let spec = json!({"learners": learners, "actors": {"replicas": 1}, "stop": {"envSteps": 20_000}});
    let job = Job::named(cluster, "sidecar").submit(spec);
    let status = job.await_status("the job completes", |status| status["phase"] == "Complete");
    assert_eq!(status["weightChecksums"].as_array().unwrap().len(), 2);
    let pod = job.pod("learner-0-0");
    job.namespace.await_object(&pod, "the end of every container", |pod| {
        pod["status"]["containerStatuses"]
            .as_array()
            .unwrap()
            .iter()
            .all(|container| container["state"]["terminated"].is_object())
    });
    assert!(job.namespace.kubectl(&["logs", &pod]).contains("stop.envSteps"));
}

#[test]
fn a_learner_with_no_gpu_says_so_in_the_status() {
    let Some(cluster) = &cluster() else { return };
    // A kubelet ignores a resource that its node has never had, so this pod starts without the GPU that it asks for.
    let mut template = with_trainer(json!({"resources": {"limits": {"nvidia.com/absent": 1}}}));
    let nodes = cluster.kubectl(&["get", "nodes", "-o=jsonpath={.items[*].metadata.name}"]);
    template["spec"]["nodeName"] = json!(nodes.split(' ').next_back());
    let job = Job::named(cluster, "no-gpu").submit(json!({"learners": {"gpus": 1, "template": template}}));
    let message = job.await_condition("Failed", "True", "NoGpu");
    assert!(message.starts_with("no-gpu-learner-0-0: "), "{message}");
    assert_eq!(job.await_event("Warning", "NoGpu"), message);
    job.await_pods(&["learner-0-0"]);
}

#[test]
fn pods_are_scheduled_on_the_nodes_that_advertise_their_gpus() {
    let Some(cluster) = &cluster() else { return };
    let nodes = cluster.kubectl(&["get", "nodes", "-l=!node-role.kubernetes.io/control-plane", "-o=name"]);
    let nodes: Vec<_> = nodes.lines().map(|node| node.trim_start_matches("node/")).collect();
    for (node, slices) in [(nodes[0], "0"), (nodes[1], "3")] {
        let patch = json!({"status": {"capacity": {"nvidia.com/gpu": "2", "nvidia.com/gpu.shared": slices}}});
        cluster.kubectl(&["patch", "node", node, "--subresource=status", "--type=merge", "-p", &patch.to_string()]);
    }
    // The GPUs are not real, so the workers only sleep.
    let idle = with_trainer(json!({"command": ["sh", "-c", "trap exit TERM; sleep infinity & wait"]}));
    let actors = json!({"replicas": 4, "gpus": 0.25, "gpuResource": "nvidia.com/gpu.shared", "template": idle});
    let spec = json!({"learners": {"replicas": 2, "gpus": 2, "template": idle}, "actors": actors});
    let job = Job::named(cluster, "advertised").submit(spec);
    let placed = |role: &str| {
        let pods = job.namespace.list("pods", &format!("rljob.dev/role={role}"));
        let running = pods.iter().filter(|pod| pod["status"]["phase"] == "Running");
        let mut hosts: Vec<_> = running.map(|pod| pod["spec"]["nodeName"].as_str().unwrap().to_owned()).collect();
        hosts.sort();
        hosts
    };
    eventually("a learner on each node", || (placed("learner") == nodes[..2]).then_some(()));
    eventually("an actor on each slice", || (placed("actor") == [nodes[1]; 3]).then_some(()));
    eventually("the fourth actor to be unschedulable", || {
        job.await_condition("WorkersReady", "False", "Unschedulable").contains("nvidia.com/gpu.shared").then_some(())
    });
    job.namespace.kubectl(&["delete", &job.object()]);
}

#[test]
fn learners_on_their_hosts_network_find_each_other_and_report_their_bandwidth() {
    let Some(cluster) = &cluster() else { return };
    let job = Job::named(cluster, "hosts");
    job.namespace.allow_privileges();
    let job = job.submit(json!({"learners": {"replicas": 2, "hostNetwork": true}, "stop": {"envSteps": 20_000}}));
    let status = job.await_status("the job completes", |status| status["phase"] == "Complete");
    assert!(status["progress"]["allReduceBytesPerSecond"].as_u64() > Some(0), "{status}");
    let pod = job.namespace.get(&job.pod("learner-1-0"));
    assert_eq!(pod["status"]["podIP"], pod["status"]["hostIP"]);
}

#[test]
fn scheduling_and_image_errors_reach_the_status() {
    let Some(cluster) = &cluster() else { return };
    let large = Job::named(cluster, "large").submit(json!({"learners": {"gpus": 64}, "actors": {"replicas": 0}}));
    assert!(large.await_condition("Running", "False", "Unschedulable").contains("Insufficient nvidia.com/gpu"));
    let learners = json!({"template": with_trainer(json!({"image": "localhost/absent:1"}))});
    let misnamed = Job::named(cluster, "misnamed").submit(json!({"learners": learners, "actors": {"replicas": 0}}));
    assert!(misnamed.await_event("Warning", "ErrImageNeverPull").contains("localhost/absent:1"));
}

#[test]
fn torchrun_all_reduces_across_two_nodes_with_no_flags() {
    let Some(cluster) = &cluster() else { return };
    let venv = repository().join(".venv");
    let script = repository().join("examples/own-trainer/train.py");
    let [first, second] = rljob_tests::own_trainer::run(cluster, &venv, &["-m", "torch.distributed.run"], &script);
    assert!(
        first.contains("rank 1 of 4: the sum is 10") && second.contains("rank 3 of 4: the sum is 10"),
        "{first}{second}"
    );
}

#[test]
fn learners_of_a_users_own_trainer_restart_together_and_their_actors_find_them() {
    let Some(cluster) = &cluster() else { return };
    let python = |script: &str| with_trainer(json!({"command": ["python3", "-u", "-c", script]}));
    let learner = "import os, signal, socket, sys; signal.signal(15, lambda *_: sys.exit())\n\
                   if os.environ['RLJOB_ATTEMPT'] == '0':\n    \
                   sys.exit('a first failure') if os.environ['RANK'] == '1' else signal.pause()\n\
                   print(socket.create_server(('', 7350)).accept()[0].recv(5))";
    let actor = "import contextlib, os, signal, socket, sys, time; signal.signal(15, lambda *_: sys.exit())\n\
                 while time.sleep(0.3) is None:\n    for it in os.environ['RLJOB_LEARNERS'].split(','):\n        \
                 with contextlib.suppress(OSError): socket.create_connection(it.split(':'), 1).send(b'hello')";
    let learners = json!({"replicas": 2, "template": python(learner)});
    let actors = json!({"replicas": 1, "template": python(actor)});
    let job = Job::named(cluster, "own")
        .submit(json!({"environment": null, "stop": null, "learners": learners, "actors": actors}));
    job.await_condition("Complete", "True", "LearnersSucceeded");
    job.await_pods(&["learner-0-1", "learner-1-1"]);
    assert!(job.await_event("Warning", "LearnerFailed").ends_with("code 1: a first failure"));
    assert!(job.namespace.kubectl(&["logs", &job.pod("learner-0-1")]).contains("hello"));
}
