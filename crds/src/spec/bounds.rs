//! The bounds that several fields of the spec share.

/// The most GPUs on one host.
pub const MAX_GPUS: u32 = 64;

pub const MAX_ACTORS: u32 = 10_000;

/// The longest job name: a DNS label's 63 characters, less the longest suffix of a pod's name.
pub const MAX_NAME_LENGTH: usize = 63 - "-learner-999-99999".len();

/// The largest count of steps. Tools that hold JSON numbers as doubles keep it exact.
pub const MAX_STEPS: u64 = 1_000_000_000_000_000;

pub const MAX_SECONDS: u32 = 1_000_000_000;

/// A lower bound of this value is published as "above 0".
pub const ABOVE_ZERO: f64 = f64::MIN_POSITIVE;

/// An upper bound of this value is published as "below 1".
pub const BELOW_ONE: f64 = 1f64.next_down();
