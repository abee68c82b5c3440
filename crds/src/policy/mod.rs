//! Decisions that the operator and `rljob run` make alike. Each is a pure function.

pub mod autoscale;
pub mod back_off;
pub mod gauge;
pub mod stall;
