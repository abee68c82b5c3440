//! Runs the example of a user's own trainer on the test cluster, with a Python environment mounted from this machine.

use std::{fs, path::Path, process::Command};

use serde_json::{Value, json};

use crate::{
    cluster::{Cluster, Job},
    manifests::OWN_TRAINER_EXAMPLE,
    programs::{repository, succeed},
};

/// Runs `script` with the Python of `venv`, passing `arguments` before the script. Returns the learners' logs.
pub fn run(cluster: &Cluster, venv: &Path, arguments: &[&str], script: &Path) -> [String; 2] {
    let job = Job::named(cluster, "own-trainer");
    job.namespace.allow_privileges();
    job.namespace.kubectl(&[
        "create",
        "configmap",
        "own-trainer",
        &format!("--from-file=train.py={}", script.display()),
    ]);
    let example = fs::read_to_string(repository().join(OWN_TRAINER_EXAMPLE)).expect("the example exists");
    let manifest = job.namespace.try_kubectl(&["create", "--dry-run=client", "-o=json", "-f", "-"], &example);
    let mut manifest: Value = serde_json::from_str(&manifest.expect("the example is valid")).expect("JSON");

    let python = venv.join("bin/python");
    let prefix = succeed(Command::new(&python).args(["-c", "import sys; print(sys.base_prefix, end='')"]));
    // The image already has the system's Python, so `/usr` is not mounted.
    let folders = [venv.to_str(), Some(prefix.as_str()).filter(|prefix| *prefix != "/usr")].into_iter().flatten();
    let mount = |(index, path)| {
        let name = format!("host-{index}");
        (json!({"name": name, "hostPath": {"path": path}}), json!({"name": name, "mountPath": path, "readOnly": true}))
    };
    let (volumes, mounts): (Vec<_>, Vec<_>) = folders.enumerate().map(mount).unzip();
    let pod = &mut manifest["spec"]["learners"]["template"]["spec"];
    pod["volumes"] = json!(volumes);
    // This machine's Python may lie in root's home.
    pod["securityContext"] = json!({"runAsNonRoot": false, "runAsUser": 0});
    let trainer = &mut pod["containers"][0];
    let command = [&[python.to_str().expect("UTF-8")], arguments, &["/etc/rljob/files/train.py"]].concat();
    trainer["image"] = Value::Null;
    trainer["command"] = json!(command);
    trainer["volumeMounts"] = json!(mounts);
    job.namespace.apply(&manifest);

    job.await_condition("Complete", "True", "LearnersSucceeded");
    let pods = job.namespace.list("pods", "rljob.dev/job=own-trainer");
    assert!(pods.len() == 2 && pods[0]["spec"]["nodeName"] != pods[1]["spec"]["nodeName"], "the learners share a node");
    [0, 1].map(|index| job.namespace.kubectl(&["logs", pods[index]["metadata"]["name"].as_str().expect("a name")]))
}
