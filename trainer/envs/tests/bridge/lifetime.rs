//! Tests that environments are closed, and that the processes which they start are ended.

use std::fs;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use super::*;

fn is_alive(id: impl std::fmt::Display) -> bool {
    Path::new(&format!("/proc/{id}")).exists()
}

#[test]
fn workers_end_with_their_group() {
    let env = start(&env_config("test_envs:Counter", json!({})), 2, 2);
    let processes = column(&observe(&*env), PROCESS);
    let alive = || processes.iter().filter(|&id| is_alive(id)).count();
    assert_eq!(alive(), 2);
    drop(env);
    assert_eq!(alive(), 0);
}

#[test]
fn every_environment_is_closed_and_its_daemons_end_however_its_worker_does() {
    let notes = tempfile::NamedTempFile::new().unwrap();
    let lines = || fs::read_to_string(notes.path()).unwrap().lines().map(String::from).collect::<Vec<_>>();
    let mut env = start(
        &EnvConfig { max_restarts: 1, ..env_config("test_envs:DaemonStarter", json!({"notes": notes.path()})) },
        2,
        1,
    );
    // The actions are SIGINT and SIGQUIT. Each must end a child, so neither may be ignored.
    assert_eq!(step(&mut *env, &[2., 3.]).rewards, [2., 3.]);
    assert_eq!(lines().into_iter().map(is_alive).collect::<Vec<_>>(), [true; 2]);

    kill_process(Pid::from_raw(column(&observe(&*env), PROCESS)[0] as i32).unwrap(), Signal::KILL).unwrap();
    assert!(matches!(try_step(&mut *env, &[2., 2.]), Err(EnvError::Restarted(_))));
    assert_eq!(lines().into_iter().map(is_alive).collect::<Vec<_>>(), [false, false, true, true]);

    drop(env);
    assert!(lines()[4..] == ["closed"; 2] && !lines().into_iter().any(is_alive), "{:?}", lines());
}
