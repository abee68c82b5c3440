//! Fixtures for the tests and benchmarks that drive the built binaries.

pub mod cluster;
pub mod fake_cuda;
pub mod in_process_actors;
pub mod local;
pub mod manifests;
pub mod operator;
pub mod own_trainer;
pub mod programs;
pub mod proxy;
pub mod sandbox;
pub mod soak;
pub mod wait;
pub mod workers;

/// Returns the median. For an even number of values, returns the higher of the middle two.
pub fn median(values: &[f64]) -> f64 {
    let mut values = values.to_vec();
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}
