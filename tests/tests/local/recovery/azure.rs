//! Azure's blob storage, as Microsoft's emulator Azurite serves it.

use rljob_tests::{
    local::{Run, Signal, binary},
    sandbox::{Daemon, Sandbox},
    wait::eventually,
};
use tempfile::TempDir;

use super::{CARTPOLE, ENDLESS};

/// Keys are in Base64.
const KEYS: [&str; 2] = ["YS1rZXktZm9yLXRlc3Rz", "YW5vdGhlci1rZXk="];
const ENDPOINT: &str = "http://127.0.0.1:10000/tests";
const CREATE_CONTAINER: &str = r#"
import base64, email.utils, hmac, sys, urllib.request
headers = {"x-ms-date": email.utils.formatdate(usegmt=True), "x-ms-version": "2023-11-03"}
signed = "PUT" + "\n" * 12 + "".join(f"{name}:{value}\n" for name, value in headers.items())
signed += "/tests/tests/runs\nrestype:container"
signature = base64.b64encode(hmac.digest(base64.b64decode(sys.argv[2]), signed.encode(), "sha256")).decode()
headers["Authorization"] = f"SharedKey tests:{signature}"
urllib.request.urlopen(urllib.request.Request(f"{sys.argv[1]}/runs?restype=container", None, headers, method="PUT"))
"#;

#[test]
fn a_job_on_azure_changes_its_writer_prunes_resumes_and_is_refused_to_others() {
    let Some(sandbox) = Sandbox::new(&["azurite-blob", "python3"]) else { return };
    let folder = TempDir::new().unwrap();
    let mut setpriv = sandbox.command("setpriv");
    setpriv.env("AZURITE_ACCOUNTS", format!("tests:{}", KEYS[0]));
    let log = folder.path().join("log");
    let _server = Daemon::start(setpriv, "azurite-blob", &["--inMemoryPersistence", "--disableTelemetry"], &log);
    eventually("the container", || {
        let created = sandbox.command("python3").args(["-c", CREATE_CONTAINER, ENDPOINT, KEYS[0]]).output();
        created.unwrap().status.success().then_some(())
    });
    let client = |key: &str| {
        let mut rljob = sandbox.command(binary("rljob"));
        rljob.env("AZURE_STORAGE_ACCOUNT_NAME", "tests").env("AZURE_STORAGE_ACCOUNT_KEY", key);
        rljob.env("AZURE_STORAGE_ENDPOINT", ENDPOINT).env("AZURE_ALLOW_HTTP", "true");
        rljob
    };
    // This model's optimizer state is large enough for an upload in blocks.
    let job = [
        "storage={uri: 'az://runs/a team', checkpointSeconds: 1, keepLast: 1}",
        "model.hidden=[1100, 1100]",
        "actors.replicas=1",
    ];

    let mut run = Run::start_with(client(KEYS[0]), CARTPOLE, &[&job[..], &[ENDLESS, "learners.replicas=2"]].concat());
    let has_saved = |run: &Run, learner| run.log(learner).contains("the newest checkpoint is az://").then_some(());
    eventually("a checkpoint", || has_saved(&run, "learner-0"));
    run.worker("learner", 0).unwrap().signal(Signal::STOP);
    eventually("a checkpoint of the other learner", || has_saved(&run, "learner-1"));
    run.worker("learner", 0).unwrap().signal(Signal::CONT);
    run.await_learners(2, 0);
    eventually("an old checkpoint's deletion", || {
        std::fs::read_to_string(&log).unwrap().contains("comp=batch HTTP/1.1\" 202").then_some(())
    });
    run.process().signal(Signal::TERM);
    run.wait();
    let first = run.summary();
    assert!(first["checkpoint"]["error"].is_null() && !run.console().contains("failing"), "{}", run.console());
    let second = run.resume_with(client(KEYS[0]), &[&job[..], &["stop={envSteps: 1}"]].concat()).complete();
    assert_eq!(second["checkpoint"]["resumedFrom"], first["checkpoint"]["latest"]);

    for (key, reason) in [(KEYS[0], "FolderOwned"), (KEYS[1], "StorageRefused")] {
        let mut other = Run::start_with(client(key), CARTPOLE, &job);
        assert_eq!(other.fail()["reason"], reason);
        assert!(!(other.console() + &other.log("learner-0")).contains(key));
    }
}
