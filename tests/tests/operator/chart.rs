//! Installing, upgrading, publishing and uninstalling the Helm chart.

use std::{fs, process::Command};

use rljob_tests::{
    cluster::{Cluster, Job},
    operator::{ACCOUNT, cluster_with_chart},
    programs::{repository, succeed},
};
use serde_json::json;

#[test]
fn the_chart_grants_few_permissions_validates_its_values_and_keeps_jobs_when_uninstalled() {
    let Some(cluster) = cluster_with_chart() else { return };
    cluster.helm(&["lint", "--strict", "charts/rljob"]);
    let account = format!("--as=system:serviceaccount:default:{ACCOUNT}");
    let can = |verb, resource| cluster.try_kubectl(&["auth", "can-i", &account, verb, resource], "").is_ok();
    assert!(can("create", "pods") && can("get", "secrets/rljob-operator-key"));
    for (verb, resource) in [
        ("get", "secrets/another"),
        ("patch", "secrets"),
        ("list", "secrets"),
        ("watch", "secrets"),
        ("list", "configmaps"),
        ("update", "rljobs"),
        ("delete", "services"),
    ] {
        assert!(!can(verb, resource), "the operator can {verb} {resource}");
    }

    let misspelled = cluster.command("helm").args(["template", "charts/rljob", "--set=trainerImage.cudaTg=1"]).output();
    assert!(String::from_utf8_lossy(&misspelled.unwrap().stderr).contains("cudaTg"));

    let has_assigned_ids = |arguments: &[&str]| {
        cluster.helm(&[&["template", "charts/rljob"], arguments].concat()).contains("--assigned-ids")
    };
    assert!(has_assigned_ids(&["--api-versions=security.openshift.io/v1"]) && !has_assigned_ids(&[]));

    // The CRD is a template, so an upgrade brings it up to date.
    assert!(cluster.helm(&["get", "manifest", "rljob"]).contains("kind: CustomResourceDefinition"));
    let job = Job::named(&cluster, "kept").submit(json!({}));
    cluster.helm(&["uninstall", "rljob"]);
    assert!(!can("create", "pods"));
    assert!(cluster.kubectl(&["get", "crd/rljobs.rljob.dev", "-o=jsonpath={.metadata.deletionTimestamp}"]).is_empty());
    assert_eq!(job.namespace.get(&job.object())["kind"], "RLJob");
}

#[test]
fn an_upgrade_of_the_chart_brings_the_crd_up_to_date() {
    let Some(cluster) = Cluster::control_plane() else { return };
    let older = cluster.folder().join("older");
    succeed(Command::new("cp").arg("-r").arg(repository().join("charts/rljob")).arg(&older));
    let crd = fs::read_to_string(older.join("templates/crd.yaml")).unwrap();
    fs::write(older.join("templates/crd.yaml"), crd.replace("ttlSecondsAfterFinished:", "anOlderField:")).unwrap();
    let has_ttl = || cluster.kubectl(&["get", "crd/rljobs.rljob.dev", "-o=yaml"]).contains("ttlSecondsAfterFinished:");
    cluster.helm(&["install", "rljob", older.to_str().unwrap()]);
    assert!(!has_ttl());
    cluster.helm(&["upgrade", "rljob", "charts/rljob"]);
    assert!(has_ttl());
}

#[test]
fn the_published_chart_installs_and_names_the_images_that_were_pushed() {
    let Some(cluster) = Cluster::control_plane() else { return };
    let copy = cluster.folder().join("checkout");
    fs::create_dir_all(copy.join("target/images")).unwrap();
    succeed(cluster.command("cp").args(["-r", "charts", "scripts"]).arg(&copy));
    for image in ["operator", "trainer", "trainer-cuda"] {
        fs::write(copy.join(format!("target/images/{image}.tar")), "").unwrap();
    }
    let mut publish = cluster.command(copy.join("scripts/publish.sh"));
    let output = publish.args(["registry.example.com/team", "1.10"]).env("SKOPEO", "echo").output().unwrap();
    let chart = String::from_utf8(output.stdout).unwrap();
    let pushed = String::from_utf8(output.stderr).unwrap();
    cluster.helm(&["install", "rljob", copy.join(chart.trim()).to_str().unwrap()]);
    let deployment = cluster.kubectl(&["get", "deployment/rljob-operator", "-o=json"]);
    for (archive, image) in
        [("operator", "operator:1.10"), ("trainer", "trainer:1.10"), ("trainer-cuda", "trainer:1.10-cuda")]
    {
        let image = format!("registry.example.com/team/rljob-{image}");
        assert!(pushed.contains(&format!("/{archive}.tar docker://{image}\n")), "{pushed}");
        assert!(deployment.contains(&format!("{image}\"")), "{deployment}");
    }
}
