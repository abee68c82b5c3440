//! The RLJob API: its spec and status, their validation, and the resolution of a spec into settings.
//!
//! ```text
//! file ─manifest─► RLJob ─validate─► RLJobSpec ─resolve─► rljob_config::Settings
//!                    ▲
//!        crd: schema, help and rules
//! ```

pub mod crd;
mod job_defaults;
pub mod manifest;
pub mod pods;
mod resolve;
pub mod spec;
pub mod status;
pub mod validation;

pub use job_defaults::{ClusterDefaults, JobDefaults};
pub use spec::{RLJob, RLJobSpec};
pub use status::RLJobStatus;
pub use validation::{Problem, Problems, validate};
