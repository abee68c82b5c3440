//! Tests of the bridge, with real Python workers and the real packages of `requirements/test.txt`.

mod atari;
mod faults;
mod lifetime;
mod masks;
mod multi_agent;
mod normalizers;
mod packages;
mod pinpad;
mod stepping;

use std::{path::Path, time::Duration};

use bytemuck::pod_collect_to_vec;
use rljob_core::{
    env::{Env, EnvError, Transitions},
    seed::Key,
};
use rljob_envs::bridge::{self, EnvConfig, Provider, Wrapper};
use serde_json::Value;

/// Returns a Gymnasium configuration. `name` is a factory if it has a module and no version, and otherwise an id.
fn env_config(name: &str, kwargs: Value) -> EnvConfig {
    let here = Path::new(env!("CARGO_MANIFEST_DIR"));
    let factory = name.contains(':') && !name.ends_with("-v0");
    EnvConfig {
        python: Some(here.join("../../.venv/bin/python").display().to_string()),
        provider: Provider::Gymnasium,
        id: (!factory).then(|| name.into()),
        factory: factory.then(|| name.into()),
        kwargs: kwargs.as_object().expect("a map").clone(),
        wrappers: Vec::new(),
        atari_preprocessing: true,
        expects_atari: false,
        normalizes_observations: true,
        uses_symlog: false,
        normalizes_returns: true,
        first_release: false,
        agent_package: None,
        keeps_terminal: false,
        env_steps: 0,
        pixels: None,
        info_keys: Vec::new(),
        video: None,
        paths: vec![here.join("tests/bridge")],
        step_timeout: Duration::from_secs(120),
        start_timeout: Duration::from_secs(300),
        max_restarts: 0,
    }
}

fn wrapper(name: &str, kwargs: Value) -> Wrapper {
    Wrapper { name: name.into(), kwargs: kwargs.as_object().expect("a map").clone() }
}

fn try_start(config: &EnvConfig, environments: u64, workers: usize) -> Result<Box<dyn Env>, EnvError> {
    bridge::start(config, &(0..environments).map(Key).collect::<Vec<_>>(), workers)
}

#[track_caller]
fn start(config: &EnvConfig, environments: u64, workers: usize) -> Box<dyn Env> {
    try_start(config, environments, workers).unwrap()
}

fn try_step(env: &mut dyn Env, actions: &[f32]) -> Result<Transitions, EnvError> {
    let mut transitions = Transitions::default();
    env.step(0..env.count(), actions, &mut transitions).map(|()| transitions)
}

#[track_caller]
fn step(env: &mut dyn Env, actions: &[f32]) -> Transitions {
    try_step(env, actions).unwrap()
}

fn observe(env: &dyn Env) -> Vec<u8> {
    let mut observations = Vec::new();
    env.observe(0..env.count(), &mut observations);
    observations
}

// The columns of a `Counter`'s observation.
const STEPS: usize = 0;
const SEED: usize = 1;
const PROCESS: usize = 2;

/// Returns one column of the observations of several `Counter` environments.
fn column(observations: &[u8], index: usize) -> Vec<f32> {
    pod_collect_to_vec::<u8, f32>(observations).into_iter().skip(index).step_by(3).collect()
}

#[track_caller]
fn assert_unusable(error: Option<EnvError>, fix: &str) {
    assert!(matches!(&error, Some(EnvError::Unusable(line)) if line.contains(fix)), "{fix}: {error:?}");
}
