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
    Kubectl,
    job::{Job, Worker},
    kubectl::explain,
};
use crate::{signals::Signals, text::complain};

/// The pod ends by itself after this, should `rljob` be killed.
const LIFETIME_SECONDS: u32 = 3600;
const START_PATIENCE: Duration = Duration::from_secs(300);
/// Of the learners' template, what a way to reach storage may need. The rest, such as GPUs, is left out.
const POD_FIELDS: [&str; 7] =
    ["serviceAccountName", "securityContext", "tolerations", "imagePullSecrets", "volumes", "hostAliases", "dnsConfig"];
const CONTAINER_FIELDS: [&str; 6] = ["image", "imagePullPolicy", "env", "envFrom", "volumeMounts", "securityContext"];

pub struct Courier<'a> {
    kubectl: &'a Kubectl,
    pub pod: String,
    /// Held from a signal until the process has exited.
    ending: Arc<Mutex<()>>,
}

impl<'a> Courier<'a> {
    pub fn send(kubectl: &'a Kubectl, job: &Job, image: Option<&str>, workers: &[Worker]) -> Result<Self> {
        let name = format!("{}-fetch-{:x}", job.name, jiff::Timestamp::now().subsec_nanosecond());
        let (manifest, pod) = (manifest(&name, job, image, workers)?.to_string(), format!("pod/{name}"));
        let ending = recall_at_a_signal(kubectl.clone(), pod.clone())?;
        let created = kubectl.run_with(&["create", "--filename=-"], manifest.as_bytes());
        drop(ending.lock());
        created.context("cannot start the pod that reads the storage")?;
        let courier = Self { kubectl, pod, ending };
        courier.await_start()?;
        Ok(courier)
    }

    fn await_start(&self) -> Result<()> {
        let (started, mut told) = (Instant::now(), String::new());
        loop {
            let pod: Value = self.kubectl.get(&self.pod)?.with_context(|| format!("{} was deleted", self.pod))?;
            let (status, container) = (&pod["status"], &pod["status"]["containerStatuses"][0]["state"]);
            if container["running"].is_object() {
                return Ok(());
            }
            let conditions = status["conditions"].as_array().into_iter().flatten();
            let unplaced = conditions.filter(|it| it["type"] == "PodScheduled");
            let mut holds = [&container["waiting"], &container["terminated"], status].into_iter().chain(unplaced);
            let hold = holds.find_map(|hold| hold["message"].as_str()).unwrap_or_default();
            let reason = container["waiting"]["reason"].as_str().unwrap_or_default();
            let is_hopeless = reason.contains("Err") || reason.contains("BackOff") || status["phase"] == "Failed";
            if is_hopeless || started.elapsed() > START_PATIENCE {
                bail!("{} does not start: {reason} {hold}", self.pod);
            }
            if !hold.is_empty() && hold != told {
                complain(format_args!("waiting for {}: {hold}", self.pod));
                told = hold.into();
            }
            thread::sleep(Duration::from_millis(300));
        }
    }
}

/// Hands `read` the tar archive of a folder or URI, as `pod` sees it.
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
    let complaint = explain(&String::from_utf8_lossy(&output.stderr));
    ensure!(
        !complaint.contains("unrecognized subcommand"),
        "the job's image is too old; name a later one with --image"
    );
    // When the reader gives up, kubectl dies of a broken pipe and says nothing.
    ensure!(output.status.success() || (unpacked.is_err() && complaint.is_empty()), complaint);
    unpacked.map(drop)
}

impl Drop for Courier<'_> {
    fn drop(&mut self) {
        recall(self.kubectl, &self.pod);
        // Ctrl-C ends kubectl too, which is then no failure to report.
        drop(self.ending.lock());
    }
}

/// Left behind, the pod would keep a ReadWriteOnce volume from the learners.
fn recall_at_a_signal(kubectl: Kubectl, pod: String) -> Result<Arc<Mutex<()>>> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
    let (mut signals, ending) = (runtime.block_on(async { Signals::listen() })?, Arc::new(Mutex::new(())));
    let shared = ending.clone();
    thread::spawn(move || {
        let signal = runtime.block_on(signals.next());
        let _held = shared.lock();
        recall(&kubectl, &pod);
        process::exit(signal.exit_code().into())
    });
    Ok(ending)
}

fn recall(kubectl: &Kubectl, pod: &str) {
    if let Err(error) = kubectl.run(&["delete", pod, "--wait=false", "--ignore-not-found"]) {
        complain(format_args!("warning: {pod} is left, and ends within an hour: {error:#}"));
    }
}

/// Where the storage is on a volume that may be within reach of only some nodes, this keeps the pod to them.
fn placement(storage: &Storage, template: &Value, workers: &[Worker]) -> Value {
    let is_own_volume = storage.uri.as_ref().is_some_and(|uri| uri.starts_with("file:"));
    let mut learners = workers.iter().rev().filter(|worker| worker.role == Role::Learner);
    let holder = match is_own_volume {
        true => learners.find(|learner| learner.index == 0 && learner.node().is_some()),
        false => learners.find(|learner| storage.claim_name.is_some() && learner.phase() == "Running"),
    };
    match holder.and_then(Worker::node) {
        Some(node) => json!({"nodeName": node}),
        None if is_own_volume => json!({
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
    let (storage, theirs) = (job.settings().storage, job.typed.spec.learners.template.clone().unwrap_or_default());
    let served = job.status.storage.as_ref().and_then(|it| it.claim_name.as_deref());
    pods::attach_storage(&mut pod["spec"], &storage, storage.claim_name.as_deref().or(served));

    let place = placement(&storage, &json!(theirs)["spec"], workers);
    place.as_object().into_iter().flatten().for_each(|(field, value)| pod["spec"][field] = value.clone());
    let mut template = template::excerpt(&theirs, &POD_FIELDS, &CONTAINER_FIELDS);
    image.into_iter().for_each(|image| template["spec"]["containers"][0]["image"] = json!(image));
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
