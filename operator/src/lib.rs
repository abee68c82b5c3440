//! The Kubernetes operator for RLJobs.
//!
//! ```text
//!  RLJob ───────────────────────┐
//!  pods, Service ─► observe ─► plan(job, observed, now) ─► Decision ─► apply ─► status, Events, then pods
//!  learners' gRPC ─┘              └─ render: manifests
//! ```
//!
//! `plan` and `render` do no I/O. Whatever must outlive the operator's process is in the job's status, which is
//! written before the actions that depend on it.

mod apply;
mod cause;
mod controller;
mod health;
mod job;
mod key;
mod leader;
mod metrics;
mod names;
mod observe;
mod options;
mod plan;
mod reconcile;
mod render;
#[cfg(test)]
mod testing;

pub use controller::run;
pub use options::Options;
