//! The RLJob API: types, validation and the worker plan.

pub mod outcome;
pub mod settings;
pub mod worker;
