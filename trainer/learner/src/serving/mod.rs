//! The serving thread, which asks actors for unrolls, runs inference for them and collects their unrolls into batches.
//!
//! Each connected actor has a *session*. The learner sends a session a *grant*, which asks for a number of unrolls and
//! is identified by a *ticket*. The actor fills a grant with one *group* of its environments.
//!
//! The [`Dispatcher`] receives every [`Event`], and passes those that concern grants to the `Pipeline`.

mod actor_registry;
mod batcher;
mod credits;
mod dispatcher;
mod event;
mod grant_scheduler;
mod inference_workers;
mod lockstep;
mod pipeline;
mod queue;
mod reorder_buffer;

pub use self::{
    actor_registry::{Outbox, SessionId},
    dispatcher::Dispatcher,
    event::{EVENT_QUEUE_CAPACITY, Event, ModelSizes},
    inference_workers::max_batch_rows,
};
