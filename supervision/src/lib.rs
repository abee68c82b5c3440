//! The supervision of workers, which the operator and `rljob run` share. The poller asks learners for their state, and
//! the retry, stall and autoscaling policies decide what to do without any I/O.
//!
//! ```text
//! learners ─Poller::poll──► PollResult ─► stall, autoscale
//! learners ◄─HealthWatcher─► Healths ───► rljob_membership::view_change
//! ```

mod actor_health;
pub mod autoscale;
pub mod health_watcher;
pub mod poll_result;
pub mod poller;
pub mod rates;
pub mod retry;
pub mod stall;
