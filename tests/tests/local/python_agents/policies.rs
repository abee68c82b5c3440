//! `rljob eval`, `rljob export` and `load_policy`.

use std::fs;

use rljob_tests::{
    local::rljob,
    programs::{output, succeed},
};

use super::{script, start};

/// Trains and exports a recurrent agent, and compares the export with `rljob eval`. Returns what the export printed.
fn export_and_compare(kwargs: &str, kind: &str) -> String {
    let settings = ["environment.id=Pendulum-v1", "training.rewardScale=0.25", "evaluation={environments: 1}"];
    let mut run = start("agents:Recurrent", kwargs, &settings);
    assert_eq!(run.complete()["evaluation"]["episodes"], 1);
    let (log, export) = (run.folder().join("actions"), run.folder().join("export"));
    succeed(rljob().arg("eval").arg(run.folder()).arg("--episodes=1").env("ACTION_LOG", &log));
    let (exported, printed) = output(rljob().arg("export").arg(run.folder()));
    assert!(exported, "{printed}");
    assert_eq!(script("exported", &[export.as_os_str(), log.as_os_str(), "0.25".as_ref()]).trim(), kind);
    assert!(!fs::read_to_string(export.join("policy.json")).unwrap().contains("hunter2"));
    printed
}

#[test]
fn a_recurrent_agent_is_exported_as_graphs_that_act_as_it_does() {
    assert!(export_and_compare("{}", "graph").contains("policy.onnx"));
}

#[test]
fn an_agent_that_branches_on_its_data_is_exported_as_code() {
    let printed = export_and_compare("{branches: true, token: hunter2}", "code");
    assert!(printed.contains("agents.py:") && printed.contains("policy.safetensors") && !printed.contains("policy.pt"));
}

#[test]
fn a_sampling_export_keeps_exploration_that_python_draws() {
    let mut run = start("agents:Explores", "{}", &[]);
    run.complete();
    // TorchScript traces the sum of a tensor and a bool, and then cannot run it.
    assert!(output(rljob().arg("export").arg(run.folder())).1.contains("since tracing fails"));
    let (exported, printed) = output(rljob().arg("export").arg(run.folder()).arg("--sample"));
    assert!(exported && printed.contains("draws random numbers"), "{printed}");
    script("explores", &[run.folder().join("export")]);
}
