//! The crate's integration tests, in one binary to save link time.

mod placement;
mod plan;
mod settings;
