//! Handlers for the requests of `rljob eval` and `rljob export`, which use a checkpoint after training.

mod evaluate;
mod export;
mod python;
mod trained;

pub use self::{evaluate::evaluate, export::export};
