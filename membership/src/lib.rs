//! The rules by which a job's learners come and go, as state machines with no I/O, no threads and no clock.
//!
//! | Module | Runs in | Decides |
//! |---|---|---|
//! | [`view_change`] | The runner | Which learners belong to the next [`View`] |
//! | [`rendezvous`] | Every rank | When the ranks of a view form a generation of the collective, and when that ends |
//! | [`replication`] | Every rank | When an update may be kept and reported, and whose state a generation starts from |
//! | [`fencing`] | Every writer | Whether a learner may still write to the job's storage |
//!
//! An update needs every member of its view, and a view leaves a member out only if it keeps another that has the
//! newest state. The earlier group therefore stops as soon as the later one forms, however few learners that has. If all
//! who had the state are lost, the job starts from storage, and a claim there fences off any of them that still run.
//!
//! `tests/model` checks these modules together under crashes, partitions and resizing.

pub mod fencing;
pub mod rendezvous;
pub mod replication;
mod view;
pub mod view_change;

pub use view::View;

pub const MAX_LEARNERS: u32 = 1000;
