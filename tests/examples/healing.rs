//! Part of `make bench`: measures how long the loss of a learner pauses training, locally and on a cluster.

use std::{
    fs::File,
    os::fd::AsFd,
    process::ExitCode,
    thread,
    time::{Duration, Instant},
};

use rljob_config::worker::TOKEN_VAR;
use rljob_proto::v1::{GetProgressRequest, Progress, control_client::ControlClient};
use rljob_tests::{
    cluster::{Cluster, Job, RELEASE},
    local::{Run, Signal},
    sandbox::Daemon,
    wait::{WAIT_TIMEOUT, eventually},
    workers::credentials,
};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
use serde_json::json;

/// The longest times between two updates, in seconds.
struct Pauses {
    loss: f64,
    /// When the group takes in the replacement.
    rejoin: f64,
}

/// Watches the learner at `address` while `fault` ends another. Panics if the count of updates ever falls.
fn measure(token: &str, address: &str, fault: impl FnOnce() + Send) -> Pauses {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().expect("a runtime");
    let _entered = runtime.enter();
    let mut survivor = ControlClient::new(credentials(token).connect(address).expect("an address"));
    let mut progress = || {
        let report = runtime.block_on(survivor.get_progress(GetProgressRequest {})).expect("the survivor answers");
        report.into_inner().progress.expect("the survivor has trained")
    };
    let before = progress();
    let mut last = (before.updates, Instant::now());
    let mut longest_gap_until = |is_reached: &dyn Fn(&Progress) -> bool| {
        let (start, mut longest, mut updates_since) = (Instant::now(), 0f64, 0);
        while updates_since < 2 {
            let now = progress();
            assert!(now.updates >= last.0, "a reported update was lost");
            if now.updates > last.0 {
                longest = longest.max(last.1.elapsed().as_secs_f64());
                last = (now.updates, Instant::now());
                updates_since += u32::from(is_reached(&now));
            }
            assert!(start.elapsed() < WAIT_TIMEOUT, "the job does not heal");
            thread::sleep(Duration::from_millis(10));
        }
        longest
    };
    thread::scope(|scope| {
        scope.spawn(fault);
        let has_restarted = |now: &Progress| now.learner_restarts > before.learner_restarts;
        let loss = longest_gap_until(&|now| now.learners < before.learners || has_restarted(now));
        Pauses { loss, rejoin: longest_gap_until(&|now| now.learners == before.learners && has_restarted(now)) }
    })
}

/// Sends `signal` to each of three learners in turn.
fn local(signal: Signal) -> Vec<Pauses> {
    let mut run = Run::start("examples/cartpole.yaml", &["learners.replicas=3", "stop={seconds: 1e6}"]);
    run.await_steps_beyond(0);
    let round = |round: u32| {
        run.await_healing(round.into());
        let victim = run.worker("learner", round % 3).expect("the learner is running");
        let address = &victim.config().expect("a configuration").learners.list()[(round as usize + 1) % 3];
        measure(&victim.variable(TOKEN_VAR).expect("a token"), address, || victim.signal(signal))
    };
    (0..9).map(round).collect()
}

/// Runs a job with a learner on each node and its actors on `spared`, and gives `fault` the other node's learner and name.
fn on_cluster(cluster: &Cluster, spared: &str, fault: impl Fn(&Job, &str, &str) + Sync) -> Pauses {
    let actors = json!({"template": {"spec": {"nodeSelector": {"kubernetes.io/hostname": spared}}}});
    let spec = json!({"learners": {"replicas": 2}, "actors": actors, "storage": {"ephemeral": true}});
    let job = Job::named(cluster, "healing").submit(spec);
    job.await_training(2);
    let mut learners = job.namespace.list("pods", "rljob.dev/role=learner");
    learners.sort_by_key(|pod| pod["spec"]["nodeName"] == spared);
    let text = |index: usize, pointer| learners[index].pointer(pointer).and_then(|it| it.as_str()).expect("text");
    let (victim, node) = (format!("pod/{}", text(0, "/metadata/name")), text(0, "/spec/nodeName"));
    assert!(node != spared && text(1, "/spec/nodeName") == spared, "the learners share a node");
    let (token, address) = (job.token(), format!("{}:7350", text(1, "/status/podIP")));
    let insider =
        Daemon::start(cluster.command("setpriv"), "sleep", &["infinity"], &cluster.folder().join("sleep.log"));
    thread::sleep(Duration::from_secs(1));
    let network = File::open(format!("/proc/{}/ns/net", insider.0.id())).expect("the cluster's network namespace");
    let watch = || {
        move_into_link_name_space(network.as_fd(), Some(LinkNameSpaceType::Network)).expect("this runs as root");
        measure(&token, &address, || fault(&job, &victim, node))
    };
    let pauses = thread::scope(|scope| scope.spawn(watch).join().expect("the job heals"));
    assert!(!job.event_reasons().contains("RolledBack"));
    cluster.set_link(node, true);
    eventually("the node to take pods again", || {
        cluster.kubectl(&["get", "node", node, "-o=jsonpath={.spec.taints}"]).is_empty().then_some(())
    });
    job.namespace.kubectl(&["delete", &job.object(), "--cascade=foreground"]);
    pauses
}

/// Returns the node of the operator's leading replica.
fn operator_node(cluster: &Cluster) -> String {
    let holder = cluster.kubectl(&["-n", RELEASE, "get", "leases", "-o=jsonpath={.items[0].spec.holderIdentity}"]);
    let pods = cluster.kubectl(&[
        "-n",
        RELEASE,
        "get",
        "pods",
        "--no-headers",
        "-o=custom-columns=:metadata.name,:spec.nodeName",
    ]);
    let mut pods = pods.lines().filter_map(|line| line.split_once(' '));
    pods.find(|(name, _)| holder.starts_with(name)).expect("a pod holds the lease").1.trim().to_owned()
}

fn report(fault: &str, pauses: &[Pauses], target: f64) -> bool {
    let [losses, rejoins] =
        [|it: &Pauses| it.loss, |it: &Pauses| it.rejoin].map(|part| pauses.iter().map(part).collect::<Vec<_>>());
    println!("{fault}: training pauses for {losses:.2?} s (target: {target}), and for {rejoins:.2?} s at the return");
    losses.iter().all(|&seconds| seconds <= target)
}

fn main() -> ExitCode {
    let mut met = report("kill -9", &local(Signal::KILL), 1.);
    met &= report("SIGTERM", &local(Signal::TERM), 1.);
    let cluster = &Cluster::with_operator().expect("a cluster");
    let thrice = |fault: &(dyn Fn(&Job, &str, &str) + Sync)| {
        [(); 3].map(|()| on_cluster(cluster, &operator_node(cluster), fault))
    };
    met &= report("a deleted pod", &thrice(&|job, pod, _| _ = job.namespace.kubectl(&["delete", pod])), 1.);
    let cut_off = |_: &Job, _: &str, node: &str| assert!(cluster.set_link(node, false));
    met &= report("a node that is cut off", &thrice(&cut_off), 10.);
    let other = if operator_node(cluster) == "node1" { "node2" } else { "node1" };
    met &= report("the same with the leading operator on it", &[on_cluster(cluster, other, cut_off)], 30.);
    if met { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
