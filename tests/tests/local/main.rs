//! Tests that need no cluster: `rljob` and the trainer run as processes on this machine.
//!
//! They share one binary because Cargo links each test binary separately and runs them one after another.

mod custom_envs;
mod devices;
mod docs;
mod environments;
mod examples;
mod experiments;
mod install;
mod python_agents;
mod recovery;
mod replay;
mod results;
mod runs;
mod security;
mod supervision;
mod training;
mod validate;
mod workers;
