//! The data that a runner (the operator or `rljob run`) exchanges with workers: settings, configuration, progress and
//! outcomes. This crate does not depend on Kubernetes.
//!
//! ```text
//! Settings ─Plan::new─► Plan ─► WorkerConfig ─► worker ─► Progress, Outcome
//! ```

mod choices;
mod compact_view;
pub mod defaults;
pub mod folder;
pub mod local_gpus;
pub mod machine;
pub mod outcome;
pub mod plan;
mod progress;
pub mod redact;
pub mod request;
pub mod settings;
pub mod wait;
pub mod worker;

pub use plan::Plan;
pub use settings::Settings;
