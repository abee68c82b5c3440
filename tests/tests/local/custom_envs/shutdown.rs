//! Environments are closed, and the processes that they start are killed.

use std::fs;

use rljob_tests::{
    local::{Process, Signal},
    wait::eventually,
};

use super::start;

#[test]
fn environments_are_closed_and_their_daemons_end_however_the_job_does() {
    for signal in [None, Some(Signal::INT), Some(Signal::KILL)] {
        let log = tempfile::NamedTempFile::new().unwrap();
        let environment = format!("factory: 'tasks:DaemonStarter', kwargs: {{log: {}}}", log.path().display());
        let limit = if signal.is_some() { "stop.envSteps=1e12" } else { "stop.envSteps=2048" };
        let mut run = start(&environment, &[limit, "actors.groups=2", "evaluation={environments: 2}"]);
        if let Some(signal) = signal {
            run.await_steps_beyond(0);
            run.process().signal(signal);
        }
        run.wait();

        let log = fs::read_to_string(log.path()).unwrap();
        let daemons: Vec<u32> = log.lines().filter_map(|line| line.parse().ok()).collect();
        let closed = if signal == Some(Signal::KILL) { 0 } else { 10 };
        assert_eq!((daemons.len(), log.matches("closed").count()), (10, closed), "{signal:?}");
        let have_ended = || daemons.iter().all(|&id| Process::find(id).is_none_or(|daemon| !daemon.is_alive()));
        eventually("the daemons to end", || have_ended().then_some(()));
    }
}
