//! Carries out a decision. Every request that the operator makes to change a job's objects is in this module.

mod applier;
mod budget;
mod claim;
mod create;
mod kueue;
mod provision;
mod retry;
mod token;

pub use self::{
    applier::{Applier, Error},
    provision::Provisioner,
};
