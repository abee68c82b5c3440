//! A short-lived pod that reads a job's storage for `rljob fetch`. It has the learners' access to the storage, so the
//! user needs none, and no learner has to be running.

use std::{
    io::Read,
    process,
    sync::{Arc, Mutex},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use rljob_config::settings::Storage;
use rljob_crds::pods::{self, CONTAINER, Role, template};
use serde_json::{Value, json};

use super::{
    job::{Job, Worker},
    kubectl::{Kubectl, error_message},
};
use crate::{signals::Signals, text::print_error};

/// The pod exits after this time, in case `rljob` is killed before it can delete the pod.
const LIFETIME_SECONDS: u32 = 3600;
const START_TIMEOUT: Duration = Duration::from_secs(300);
/// The fields of the learners' pod template that access to the storage may need. The rest, such as GPUs, are left out.
const POD_FIELDS: [&str; 7] =
    ["serviceAccountName", "securityContext", "tolerations", "imagePullSecrets", "volumes", "hostAliases", "dnsConfig"];
const CONTAINER_FIELDS: [&str; 6] = ["image", "imagePullPolicy", "env", "envFrom", "volumeMounts", "securityContext"];

/// A running fetch pod, which is deleted when this is dropped.
pub struct FetchPod<'a> {
    kubectl: &'a Kubectl,
    /// The pod's name, as `pod/NAME`.
    pub pod: String,
    /// The signal thread holds this from a signal until the process exits, so locking it blocks after a signal.
    exit_lock: Arc<Mutex<()>>,
}

impl<'a> FetchPod<'a> {
    /// Creates the pod, and waits until it runs.
    pub fn start(kubectl: &'a Kubectl, job: &Job, image: Option<&str>, workers: &[Worker]) -> Result<Self> {
        let name = format!("{}-fetch-{:x}", job.name, jiff::Timestamp::now().subsec_nanosecond());
        let manifest = manifest(&name, job, image, workers)?.to_string();
        let pod = format!("pod/{name}");
        let exit_lock = delete_on_signal(kubectl.clone(), pod.clone())?;
        let created = kubectl.run_with_input(&["create", "--filename=-"], manifest.as_bytes());
        drop(exit_lock.lock());
        created.context("cannot start the pod that reads the storage")?;
        let fetch_pod = Self { kubectl, pod, exit_lock };
        fetch_pod.wait_until_running()?;
        Ok(fetch_pod)
    }

    fn wait_until_running(&self) -> Result<()> {
        let started = Instant::now();
        let mut printed = String::new();
        loop {
            let pod: Value = self.kubectl.get(&self.pod)?.with_context(|| format!("{} was deleted", self.pod))?;
            let status = &pod["status"];
            let container = &status["containerStatuses"][0]["state"];
            if container["running"].is_object() {
                return Ok(());
            }
            let conditions = status["conditions"].as_array().into_iter().flatten();
            let scheduling = conditions.filter(|condition| condition["type"] == "PodScheduled");
            let mut states = [&container["waiting"], &container["terminated"], status].into_iter().chain(scheduling);
            let message = states.find_map(|state| state["message"].as_str()).unwrap_or_default();
            let reason = container["waiting"]["reason"].as_str().unwrap_or_default();
            let has_failed = reason.contains("Err") || reason.contains("BackOff") || status["phase"] == "Failed";
            if has_failed || started.elapsed() > START_TIMEOUT {
                bail!("{} does not start: {reason} {message}", self.pod);
            }
            if !message.is_empty() && message != printed {
                print_error(format_args!("waiting for {}: {message}", self.pod));
                printed = message.into();
            }
            thread::sleep(Duration::from_millis(300));
        }
    }
}

/// Runs `rljob-trainer archive` in `pod` on the folder or URI `location`, and passes the tar stream to `read`.
pub fn archive(
    kubectl: &Kubectl,
    pod: &str,
    location: &str,
    read: impl FnOnce(&mut dyn Read) -> Result<()>,
) -> Result<()> {
    let exec = ["exec", pod, "--container", CONTAINER, "--", "rljob-trainer", "archive", location];
    let mut kubectl = kubectl.spawn(&exec)?;
    let mut archive = kubectl.stdout.take().context("standard output is piped")?;
    let (unpacked, output) = thread::scope(|scope| {
        let output = scope.spawn(|| kubectl.wait_with_output());
        let unpacked = read(&mut archive).and_then(|()| Ok(std::io::copy(&mut archive, &mut std::io::sink())?));
        drop(archive);
        (unpacked, output.join().expect("waiting does not panic"))
    });
    let output = output?;
    let stderr = error_message(&String::from_utf8_lossy(&output.stderr));
    ensure!(!stderr.contains("unrecognized subcommand"), "the job's image is too old; name a later one with --image");
    // If `read` fails, kubectl exits on a broken pipe and prints nothing. The error to report is then `read`'s.
    ensure!(output.status.success() || (unpacked.is_err() && stderr.is_empty()), stderr);
    unpacked.map(drop)
}

impl Drop for FetchPod<'_> {
    fn drop(&mut self) {
        delete(self.kubectl, &self.pod);
        // Ctrl-C also kills kubectl. Waiting for the signal thread to exit keeps that from being reported as an error.
        drop(self.exit_lock.lock());
    }
}

/// Starts a thread that deletes the pod and exits on a signal, since a leftover pod would keep a ReadWriteOnce volume
/// from the learners. Returns the lock that the thread holds while it does so.
fn delete_on_signal(kubectl: Kubectl, pod: String) -> Result<Arc<Mutex<()>>> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
    let mut signals = runtime.block_on(async { Signals::listen() })?;
    let exit_lock = Arc::new(Mutex::new(()));
    let shared = exit_lock.clone();
    thread::spawn(move || {
        let signal = runtime.block_on(signals.next());
        let _guard = shared.lock();
        delete(&kubectl, &pod);
        process::exit(signal.exit_code().into())
    });
    Ok(exit_lock)
}

fn delete(kubectl: &Kubectl, pod: &str) {
    if let Err(error) = kubectl.run(&["delete", pod, "--wait=false", "--ignore-not-found"]) {
        print_error(format_args!("warning: {pod} is left, and ends within an hour: {error:#}"));
    }
}

/// Returns the pod spec's fields that restrict it to nodes that can reach the storage's volume. A bucket needs none.
fn placement(storage: &Storage, template: &Value, workers: &[Worker]) -> Value {
    let is_template_volume = storage.uri.as_ref().is_some_and(|uri| uri.starts_with("file:"));
    let mut learners = workers.iter().rev().filter(|worker| worker.role == Role::Learner);
    let learner_with_volume = match is_template_volume {
        true => learners.find(|learner| learner.index == 0 && learner.node().is_some()),
        false => learners.find(|learner| storage.claim_name.is_some() && learner.phase() == "Running"),
    };
    match learner_with_volume.and_then(Worker::node) {
        Some(node) => json!({"nodeName": node}),
        None if is_template_volume => json!({
            "nodeName": template["nodeName"],
            "nodeSelector": template["nodeSelector"],
            "affinity": {"nodeAffinity": template["affinity"]["nodeAffinity"]},
        }),
        None => json!({}),
    }
}

fn manifest(name: &str, job: &Job, image: Option<&str>, workers: &[Worker]) -> Result<Value> {
    let images = &job.status.pinned.as_ref().context("the job has not started")?.images;
    let mut pod = json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "ownerReferences": [pods::owner(&job.name, &job.uid)]},
        "spec": {
            "restartPolicy": "Never",
            "automountServiceAccountToken": false,
            "terminationGracePeriodSeconds": 0,
            "activeDeadlineSeconds": LIFETIME_SECONDS,
            "securityContext": pods::restricted_pod(),
            "imagePullSecrets": images.pull_secrets.iter().map(|name| json!({"name": name})).collect::<Value>(),
            "containers": [{
                "name": CONTAINER,
                "image": images.cpu,
                "imagePullPolicy": images.pull_policy,
                "command": ["sleep", LIFETIME_SECONDS.to_string()],
                "resources": {"requests": {"cpu": "10m", "memory": "32Mi"}},
            }],
        },
    });
    let storage = job.settings().storage;
    let learner_template = job.typed.spec.learners.template.clone().unwrap_or_default();
    let served_claim = job.status.storage.as_ref().and_then(|storage| storage.claim_name.as_deref());
    pods::attach_storage(&mut pod["spec"], &storage, storage.claim_name.as_deref().or(served_claim), images);

    let placement = placement(&storage, &json!(learner_template)["spec"], workers);
    for (field, value) in placement.as_object().into_iter().flatten() {
        pod["spec"][field] = value.clone();
    }
    let mut template = template::excerpt(&learner_template, &POD_FIELDS, &CONTAINER_FIELDS);
    if let Some(image) = image {
        template["spec"]["containers"][0]["image"] = json!(image);
    }
    template::merge(&pod, &template).map_err(|problem| anyhow::anyhow!("spec.learners.template: {problem}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_pod_goes_to_the_node_that_has_the_volume_and_anywhere_for_a_bucket() {
        let workers = [(0, "Failed"), (1, "Running")].map(|(index, phase)| {
            let pod =
                json!({"spec": {"containers": [], "nodeName": format!("node{index}")}, "status": {"phase": phase}});
            let pod = serde_json::from_value(pod).unwrap();
            Worker { role: Role::Learner, index, attempt: 0, name: String::new(), pod }
        });
        let place = |storage: Value, workers: &[Worker]| {
            let spec = json!({"environment": {"id": "CartPole-v1"}, "stop": {"seconds": 1}, "storage": storage});
            let storage = serde_json::from_value::<rljob_crds::RLJobSpec>(spec).unwrap().resolve().storage;
            placement(&storage, &json!({"nodeSelector": {"disk": "large"}}), workers)
        };
        assert_eq!(place(json!({"claimName": "runs"}), &workers), json!({"nodeName": "node1"}));
        assert_eq!(place(json!({"claimName": "runs"}), &workers[..1]), json!({}));
        assert_eq!(place(json!({"uri": "file:///runs"}), &workers), json!({"nodeName": "node0"}));
        assert_eq!(place(json!({"uri": "file:///runs"}), &[])["nodeSelector"], json!({"disk": "large"}));
        assert_eq!(place(json!({"uri": "s3://runs"}), &workers), json!({}));
    }
}
