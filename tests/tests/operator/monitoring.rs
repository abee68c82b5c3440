//! A real Prometheus scrapes the operator and real workers, and answers the dashboard's queries.

use std::{fs, net::TcpListener, process::Command};

use rljob_tests::{
    cluster::Job,
    local::{Run, rljob},
    programs::{repository, skip, succeed},
    sandbox::Daemon,
    wait::eventually,
};
use serde_json::{Value, json};

use crate::shared;

fn address(log: impl Fn() -> String) -> String {
    let parse = |log: String| Some(log.split_once("serving metrics at ")?.1.split(['"', '\n']).next()?.to_owned());
    eventually("the metrics address to be logged", || parse(log()))
}

#[test]
fn prometheus_has_an_answer_for_every_panel_of_the_dashboard() {
    let Some(cluster) = shared() else { return };
    if cluster.command("promtool").arg("--version").output().is_err() {
        return skip("the test of metrics needs Prometheus; run scripts/cluster-tools.sh");
    }
    Job::named(cluster, "counted").submit(json!({"actors": {"replicas": 0}})).await_pods(&["learner-0-0"]);
    let mut rljob = rljob();
    rljob.env("RLJOB_METRICS_PORT", "0").env("RLJOB_LOG_FORMAT", "json");
    let slow = "environment={id: Synthetic-v0, kwargs: {stepMillis: 0.2, episodeSteps: 5}}";
    let run = Run::start_with(rljob, "examples/cartpole.yaml", &[slow, "actors.replicas=1"]);
    let workers = ["learner-0", "actor-0"].map(|worker| address(|| run.log(worker)));
    let operator = address(|| fs::read_to_string(cluster.folder().join("trainer.log")).unwrap());
    assert!(
        run.log("learner-0").lines().all(|line| serde_json::from_str::<Value>(line).unwrap()["message"].is_string())
    );

    let folder = tempfile::tempdir().unwrap();
    // These are the labels that the chart's PodMonitor adds.
    let targets = json!([{"targets": workers, "labels": {"namespace": "team", "rljob_dev_job": "cartpole"}}, {"targets": [operator]}]);
    let config = json!({"scrape_configs": [{"job_name": "rljob", "scrape_interval": "1s", "static_configs": targets}]});
    fs::write(folder.path().join("config"), config.to_string()).unwrap();
    let server = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let args = [
        format!("--config.file={}/config", folder.path().display()),
        format!("--storage.tsdb.path={}/data", folder.path().display()),
        format!("--web.listen-address={server}"),
    ];
    let _prometheus = Daemon::start(cluster.command("setpriv"), "prometheus", &args, &folder.path().join("log"));
    let query = |expression: &str| {
        let mut promtool = cluster.command("promtool");
        promtool.args(["query", "instant", "-o", "json", &format!("http://{server}"), expression]).env("NO_PROXY", "*");
        serde_json::from_slice::<Vec<Value>>(&promtool.output().unwrap().stdout).unwrap_or_default()
    };

    let read = |file| fs::read_to_string(repository().join(file)).unwrap();
    let dashboard: Value = serde_json::from_str(&read("charts/rljob/dashboard.json")).unwrap();
    let keda = read("examples/scaling/keda.yaml");
    let panels = dashboard["panels"].as_array().unwrap().iter().flat_map(|panel| panel["targets"].as_array().unwrap());
    let keda_query = keda.split_once("query: ").unwrap().1.lines().next();
    for expression in panels.map(|target| target["expr"].as_str().unwrap()).chain(keda_query) {
        let expression =
            expression.replace("$namespace", "team").replace("$job", "cartpole").replace("$__rate_interval", "1m");
        eventually(&expression, || query(&expression).pop());
    }
    assert!(query("up == 1").len() == 3 && query("scrape_samples_scraped > 40").is_empty());
    for target in workers.iter().chain([&operator]) {
        let url = format!("http://{target}/metrics");
        let text = succeed(Command::new("curl").args(["--silent", "--max-time", "60", "--noproxy", "*", &url]));
        assert!(text.ends_with("# EOF\n") && !text.contains("counted"), "{text}");
    }
}
