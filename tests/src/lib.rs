//! What the tests that drive the built binaries share.

pub mod cluster;
pub mod crew;
pub mod crowd;
pub mod local;
pub mod manifests;
pub mod operator;
pub mod own_trainer;
pub mod sandbox;
pub mod soak;
