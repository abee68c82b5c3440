//! A disk that fills up, and a real S3 server with an outage.

use std::{fs, io::Write, path::Path, process::Command};

use rljob_config::worker::Role;
use rljob_tests::{
    local::{Process, Run, Signal, binary, checkpoints, read_checkpoint},
    programs::{repository, succeed},
    sandbox::{Daemon, Sandbox},
    wait::eventually,
    workers::TestWorkers,
};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{CARTPOLE, ENDLESS};

const SECRET: &str = "a-secret-for-tests";

#[test]
fn a_full_disk_is_reported_and_retried_and_costs_no_checkpoint() {
    let Some(sandbox) = Sandbox::new(&[]) else { return };
    let mount = TempDir::new().unwrap();
    let disk = sandbox.mount_disk(mount.path(), 4 << 20);
    let storage = format!("storage={{uri: 'file://{}', checkpointSeconds: 0.5, keepLast: 1}}", mount.path().display());
    let mut run =
        Run::start_with(sandbox.command(binary("rljob")), CARTPOLE, &[ENDLESS, "actors.replicas=1", &storage]);
    let saved = || checkpoints(&disk.join("cartpole"));
    eventually("a checkpoint", || saved().pop());

    // Keep filling the disk, since deleting an old checkpoint frees space.
    let mut filler = fs::File::create(disk.join("ballast")).unwrap();
    eventually("the full disk to be reported", || {
        while filler.write_all(&[0; 4096]).is_ok() {}
        run.console().contains("No space left on device").then_some(())
    });
    run.await_fresh_updates();
    let newest = saved().pop().unwrap();
    read_checkpoint(&newest);

    filler.set_len(0).unwrap();
    eventually("a newer checkpoint", || saved().pop().filter(|checkpoint| *checkpoint > newest));
}

#[test]
fn a_full_disk_leaves_no_partial_line_and_a_later_signal_reports_that_the_limit_was_reached() {
    let Some(sandbox) = Sandbox::new(&[]) else { return };
    let mount = TempDir::new().unwrap();
    let disk = sandbox.mount_disk(mount.path(), 4 << 20);
    let console = TempDir::new().unwrap();
    let metrics = disk.join("metrics.jsonl");
    let mut rljob = sandbox.command(binary("rljob"));
    rljob.arg("run").arg(repository().join(CARTPOLE)).args([
        "--set=actors.replicas=1",
        "--set=stop={seconds: 20}",
        "-o",
    ]);
    let file = fs::File::create(console.path().join("console")).unwrap();
    let mut child = rljob.arg(mount.path()).stdout(file.try_clone().unwrap()).stderr(file).spawn().unwrap();
    let printed = || fs::read_to_string(console.path().join("console")).unwrap();
    let lines = || fs::read_to_string(&metrics).unwrap_or_default();
    eventually("a line of metrics", || lines().contains('\n').then_some(()));

    let mut filler = fs::File::create(disk.join("ballast")).unwrap();
    eventually("the wait for the last checkpoint", || {
        while filler.write_all(&[0; 4096]).is_ok() {}
        printed().contains("waiting for the last checkpoint").then_some(())
    });
    let process = Process::find(child.id()).unwrap();
    eventually("rljob to exit", || {
        child.try_wait().unwrap().or_else(|| process.try_signal(Signal::TERM).then_some(None)?)
    });
    assert!(printed().contains("cannot write the metrics") && lines().ends_with('\n'), "{}", printed());
    assert!(lines().lines().all(|line| serde_json::from_str::<Value>(line).is_ok()));
    assert!(
        printed().contains("stopped by SIGTERM after reaching stop.seconds, before the last checkpoint"),
        "{}",
        printed()
    );
}

/// Starts SeaweedFS with one bucket, which accepts only the tests' credentials.
fn start_s3(sandbox: &Sandbox, folder: &Path) -> Daemon {
    let credentials = json!([{"accessKey": "tests", "secretKey": SECRET}]);
    let config = json!({"identities": [{"name": "tests", "credentials": credentials, "actions": ["Admin"]}]});
    fs::write(folder.join("s3.json"), config.to_string()).unwrap();
    // SeaweedFS uses sockets with fixed names in /tmp, so `folder` is mounted there. The program is opened first, since
    // the mount may hide it.
    let script = r#"exec 3<"$(command -v weed)" && mount --bind "$0" /tmp && exec /proc/self/fd/3 server -s3 \
        -ip=127.0.0.1 -volume.max=20 -master.volumeSizeLimitMB=64 -dir=/tmp -s3.config=/tmp/s3.json"#;
    let args = ["--mount", "sh", "-c", script, folder.to_str().unwrap()];
    let server = Daemon::start(sandbox.command("setpriv"), "unshare", &args, &folder.join("log"));
    eventually("the bucket", || {
        let mut curl = sandbox.command("curl");
        curl.args(["--fail", "--silent", "--aws-sigv4", "aws:amz:us-east-1:s3", "--user", &format!("tests:{SECRET}")]);
        curl.args(["-H", "x-amz-content-sha256: UNSIGNED-PAYLOAD", "-X", "PUT", "http://127.0.0.1:8333/runs"]);
        curl.args(["--max-time", "60"]).output().unwrap().status.success().then_some(())
    });
    server
}

fn client(sandbox: &Sandbox, program: &str, secret: &str) -> Command {
    let mut command = sandbox.command(binary(program));
    command.env("AWS_ACCESS_KEY_ID", "tests").env("AWS_SECRET_ACCESS_KEY", secret).env("AWS_REGION", "us-east-1");
    command.env("AWS_ENDPOINT", "http://127.0.0.1:8333").env("AWS_ALLOW_HTTP", "true");
    command
}

#[test]
fn a_job_on_s3_outlasts_an_outage_resumes_elsewhere_and_shows_no_secret() {
    let Some(sandbox) = Sandbox::new(&["weed", "curl", "iptables-restore"]) else { return };
    let folder = TempDir::new().unwrap();
    let server = start_s3(&sandbox, folder.path());
    // This model's optimizer state is large enough for a multipart upload.
    let job = ["storage={uri: 's3://runs/a team', checkpointSeconds: 1, keepLast: 1}", "model.hidden=[1100, 1100]"];
    let start = |secret: &str, settings: &[&str]| {
        Run::start_with(client(&sandbox, "rljob", secret), CARTPOLE, &[&job, settings, &["actors.replicas=1"]].concat())
    };

    let mut run = start(SECRET, &[ENDLESS]);
    eventually("a checkpoint", || run.log("learner-0").contains("the newest checkpoint is s3://").then_some(()));
    sandbox.refuse(8333);
    run.await_console("the storage is failing");
    run.await_fresh_updates();
    sandbox.drop_packets(&[]);
    run.process().signal(Signal::TERM);
    run.wait();
    let first = run.summary();
    assert!(first["checkpoint"]["updates"].as_u64() >= first["updates"].as_u64(), "{first}");

    assert_eq!(start(SECRET, &[]).fail()["reason"], "FolderOwned");
    // To resume elsewhere, a run needs only the owner's id from the old output folder.
    let mut moved = start(SECRET, &["actors.envsPerActor=0"]);
    moved.wait();
    fs::create_dir_all(moved.folder()).unwrap();
    fs::copy(run.folder().join("owner.json"), moved.folder().join("owner.json")).unwrap();
    let second =
        moved.resume_with(client(&sandbox, "rljob", SECRET), &[job[0], job[1], "stop={envSteps: 1}"]).complete();
    assert_eq!(second["checkpoint"]["resumedFrom"], first["checkpoint"]["latest"]);

    let mut unauthorized = start("another-secret", &[]);
    assert_eq!(unauthorized.fail()["reason"], "StorageRefused");
    for run in [run, unauthorized] {
        let printed = run.console() + &run.log("learner-0") + &run.summary().to_string();
        assert!(!printed.contains(SECRET) && !printed.contains("another-secret"));
    }
    drop(server);
}

#[test]
fn the_records_of_two_attempts_on_s3_are_archived_in_order() {
    let Some(sandbox) = Sandbox::new(&["weed", "curl"]) else { return };
    let folder = TempDir::new().unwrap();
    let _server = start_s3(&sandbox, folder.path());
    let mut workers = TestWorkers::new(&["storage={uri: 's3://runs/a team'}"]);
    workers.start("actor-0");
    let ends = [0, 1].map(|_| {
        workers.start_command(client(&sandbox, "rljob-trainer", SECRET), "learner-0", |config| {
            let Role::Learner(plan) = &mut config.role else { panic!("not a learner") };
            plan.keeps_records = true;
        });
        // Wait twice, since the first increase may be only the restored count.
        (0..2).for_each(|_| workers.await_updates(1));
        workers.process("learner-0").signal(Signal::TERM);
        workers.outcome("learner-0").progress.unwrap().updates
    });

    let archive = folder.path().join("run.tar");
    let mut trainer = client(&sandbox, "rljob-trainer", SECRET);
    trainer.args(["archive", "s3://runs/a team/workers"]).stdout(fs::File::create(&archive).unwrap());
    assert!(trainer.status().unwrap().success());
    let tar = |arguments: &[&str]| succeed(Command::new("tar").arg("-f").arg(&archive).args(arguments));
    let updates = |line| serde_json::from_str::<Value>(line).unwrap()["updates"].as_u64().unwrap();
    let lines = tar(&["-xO", "metrics.jsonl"]);
    let updates: Vec<_> = lines.lines().map(updates).collect();
    assert!(updates.is_sorted() && updates[0] <= ends[0] && updates.last() == Some(&ends[1]), "{updates:?} {ends:?}");
    assert_eq!(tar(&["-xO", "logs/learner-0.log"]).matches("listening").count(), 2);
    tar(&["-xC", workers.folder().to_str().unwrap()]);
    assert_eq!(fs::read_dir(workers.folder().join("tensorboard")).unwrap().count(), 2);
    assert!(read_checkpoint(checkpoints(workers.folder()).last().unwrap()).state.counters.updates > ends[0]);
}

#[test]
fn a_storage_that_briefly_refuses_a_restarted_learner_does_not_fail_the_job() {
    let parent = tempfile::tempdir().unwrap();
    let [root, moved] = ["root", "moved"].map(|name| parent.path().join(name));
    let storage = format!("storage={{uri: 'file://{}', checkpointSeconds: 1}}", root.display());
    let mut run = Run::start(CARTPOLE, &[ENDLESS, &storage, "actors.replicas=1"]);
    eventually("a checkpoint", || run.log("learner-0").contains("the newest checkpoint is").then_some(()));
    let learner = run.worker("learner", 0).unwrap();
    learner.signal(Signal::STOP);
    fs::rename(&root, &moved).unwrap();
    fs::write(&root, "").unwrap();
    learner.signal(Signal::KILL);
    run.await_console("Not a directory");
    fs::remove_file(&root).unwrap();
    fs::rename(&moved, &root).unwrap();
    run.await_fresh_updates();
}
