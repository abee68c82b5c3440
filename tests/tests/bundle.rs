//! The bundle of GPU checks, on the CPU, so that it is known to work when a GPU comes.

use std::{fs, process::Command};

use rljob_tests::programs::repository;

#[test]
fn the_bundle_is_small_and_passes_with_nothing_but_a_python_that_has_torch() {
    let folder = tempfile::tempdir().unwrap();
    let archive = folder.path().join("bundle.tar.gz");
    assert!(Command::new(repository().join("tests/gpu/bundle.sh")).arg(&archive).status().unwrap().success());
    assert!(fs::metadata(&archive).unwrap().len() < 60_000_000);
    assert!(Command::new("tar").arg("xf").arg(&archive).current_dir(&folder).status().unwrap().success());

    let mut check = Command::new(repository().join(".venv/bin/python"));
    check.args(["rljob-gpu/check.py", "--cpu"]).current_dir(&folder).env_clear();
    let output = check.output().unwrap();
    let (report, complaint) = (String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
    println!("{report}");
    assert!(output.status.success(), "{complaint}");
    assert_eq!(report.lines().filter(|line| line.starts_with("ok ")).count(), 7);
}
