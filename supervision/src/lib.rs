//! Supervision that the operator and `rljob run` share. The poller asks learners for their state, and the retry, stall
//! and autoscaling policies are pure functions of the result.

mod actor_health;
pub mod autoscale;
pub mod poll_result;
pub mod poller;
pub mod rates;
pub mod retry;
pub mod stall;
