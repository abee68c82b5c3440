//! The control messages as the API's own types.

use rljob_crds::{outcome::Progress, worker::Limits};

use crate::v1;

/// Converts both ways between two structs that have the same fields.
macro_rules! mirror {
    ($one:path, $other:path, $($field:ident),+) => {
        impl From<$one> for $other {
            fn from(value: $one) -> Self {
                Self { $($field: value.$field),+ }
            }
        }
        impl From<$other> for $one {
            fn from(value: $other) -> Self {
                Self { $($field: value.$field),+ }
            }
        }
    };
}

mirror!(Limits, v1::Limits, revision, env_steps, mean_return, seconds);
mirror!(
    Progress,
    v1::Progress,
    env_steps,
    updates,
    steps_per_second,
    mean_return,
    policy_lag,
    bottleneck,
    seconds,
    episodes,
    skipped_updates
);
