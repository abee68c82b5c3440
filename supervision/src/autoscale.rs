//! Computes how many actors a job needs from the utilization of its learners and actors.
//!
//! Learners that wait for a share `w` of their time could train on `1 / (1 - w)` times the data. If actors work for a
//! share `u` of their time, `u` times as many would be enough. Each scale-up is then checked against the throughput
//! that it gained.

use rljob_config::{Settings, settings::Collection};
use rljob_crds::{
    spec::ActorsSpec,
    status::{Autoscaler, Baseline, Bound},
};

use crate::rates::Rates;

/// Learners that wait for more than this share of their time are starved.
const STARVED_SHARE: f64 = 0.04;
/// Actors that work for more than this share of their time limit the job.
const HIGH_UTILIZATION: f64 = 0.9;
/// If actors work for less than this share of their time, there are too many.
const LOW_UTILIZATION: f64 = 0.85;
/// The margin on an estimated number of actors.
const HEADROOM: f64 = 1.1;
/// The largest factor of one scale-up. An estimate from a nearly idle learner is only good for its order of magnitude.
const MAX_GROWTH: f64 = 12.;
/// The shortest window for any decision. It is enough to scale up a job that mostly waits.
const MIN_WINDOW_SECONDS: f64 = 8.;
/// The shortest window for a change of a third or more.
const LARGE_CHANGE_WINDOW_SECONDS: f64 = 15.;
/// The shortest window for a smaller change, which noise could otherwise cause.
const SMALL_CHANGE_WINDOW_SECONDS: f64 = 60.;
/// The fewest updates in a reliable window.
const MIN_UPDATES: u64 = 10;
/// A scale-up is kept if the supply of data rose by this fraction of what the added actors should have supplied.
const MIN_SCALING_EFFICIENCY: f64 = 0.5;
/// How long a number of actors that proved too low is a lower bound.
const FLOOR_SECONDS: f64 = 600.;
/// How long the highest useful number of actors is an upper bound.
const CEILING_SECONDS: f64 = 3600.;

#[derive(Clone, Debug, PartialEq)]
pub struct Decision {
    pub reason: &'static str,
    pub message: String,
}

/// The limit that a job's settings put on the number of useful actors.
#[derive(Clone, Copy, Debug)]
pub struct ScalingLimit {
    /// For a synchronous job, the most actors that can contribute to one batch.
    pub synchronous: Option<u32>,
}

impl ScalingLimit {
    pub fn of(settings: &Settings) -> Self {
        let Collection { unrolls, batches_ahead } = settings.collection();
        Self { synchronous: (batches_ahead == 0).then(|| (unrolls as u32).div_ceil(settings.actors.groups)) }
    }

    /// Returns the steps that actors supply per second of collection.
    fn supply(self, rates: &Rates) -> f64 {
        rates.steps_per_second / if self.synchronous.is_some() { rates.starved.max(1e-6) } else { 1. }
    }

    /// Returns the factor to multiply the number of actors by, if the number is far enough off to act on.
    fn factor(self, &Rates { starved, busy, .. }: &Rates) -> Option<f64> {
        let odds = |share: f64| share / (1. - share).max(1e-6);
        match self.synchronous {
            // Collection time never reaches zero, so the aim is to make it a small share of the total.
            Some(_) => {
                Some(odds(starved) / odds(STARVED_SHARE)).filter(|factor| !(LOW_UTILIZATION..1.15).contains(factor))
            }
            None if busy < LOW_UTILIZATION => Some(busy * HEADROOM),
            None if starved > STARVED_SHARE && busy > HIGH_UTILIZATION => Some(HEADROOM / (1. - starved).max(1e-6)),
            None => None,
        }
    }
}

/// Returns the autoscaler's state after any edits of the spec, or `None` if autoscaling is off. `current` is the number
/// of actors that the job has been assigned.
pub fn sync_with_spec(state: Option<Autoscaler>, spec: &ActorsSpec, current: Option<u32>) -> Option<Autoscaler> {
    let (bounds, replicas) = (spec.autoscaling?, spec.replicas);
    let mut state = match state {
        Some(state) if state.replicas == replicas => state,
        Some(_) => Autoscaler { target: replicas, replicas, ..Autoscaler::default() },
        None => Autoscaler { target: current.unwrap_or(replicas), replicas, ..Autoscaler::default() },
    };
    state.target = bounds.clamp(state.target);
    Some(state)
}

/// Updates `state` from a measurement. Returns a decision if the target has changed.
pub fn decide(state: &mut Autoscaler, spec: &ActorsSpec, limit: ScalingLimit, rates: &Rates) -> Option<Decision> {
    let bounds = spec.autoscaling?;
    let Rates { actors, at, seconds, updates, steps_per_second, starved, busy, policy_lag } = *rates;
    // With more actors than the target, removed actors are still draining.
    if actors > state.target || seconds < MIN_WINDOW_SECONDS {
        return None;
    }
    state.floor.take_if(|floor| at >= floor.until);
    state.ceiling.take_if(|ceiling| at >= ceiling.until);
    let is_reliable = |factor: f64| {
        updates >= MIN_UPDATES
            && seconds
                >= if (0.67..1.33).contains(&factor) {
                    SMALL_CHANGE_WINDOW_SECONDS
                } else {
                    LARGE_CHANGE_WINDOW_SECONDS
                }
    };
    let count = f64::from(actors);
    let all_connected = actors == state.target;
    let factor = limit.factor(rates);
    let lag_ratio = bounds.max_policy_lag.map_or(f64::INFINITY, |max_lag| max_lag / policy_lag.max(1e-6));
    let max_by_lag = (count * lag_ratio / HEADROOM) as u32;

    let (reason, wanted, explanation) = if lag_ratio < 1. && is_reliable(lag_ratio) {
        ("PolicyLag", max_by_lag, "the policy lag is above autoscaling.maxPolicyLag".into())
    } else if let Some(useful) = limit.synchronous.filter(|&useful| useful < actors) {
        ("ScaledDown", useful, "a batch has room for no more".into())
    } else if let Some(before) = state.before.filter(|_| all_connected && factor.is_some_and(|factor| factor > 1.)) {
        // The last scale-up has yet to be evaluated, and the learners are still starved.
        let gain = limit.supply(rates) / before.supply.max(1e-9);
        let growth = count / f64::from(before.actors);
        if gain >= 1. + MIN_SCALING_EFFICIENCY * (growth - 1.) {
            state.before = None;
            return decide(state, spec, limit, rates);
        }
        // A starved asynchronous job may make few updates, but its actors work throughout, so its rates are still
        // reliable.
        let is_conclusive =
            seconds >= SMALL_CHANGE_WINDOW_SECONDS && (updates >= MIN_UPDATES || limit.synchronous.is_none());
        if !is_conclusive {
            return None;
        }
        let useful = if gain < HEADROOM { 1. } else { gain * HEADROOM.sqrt() };
        let explanation = format!(
            "with {} it made {:.0} steps/s, so something else is the limit",
            before.actors, before.steps_per_second
        );
        ("GrowthUndone", actors.min((f64::from(before.actors) * useful).round() as u32), explanation)
    } else if let Some(factor) = factor.filter(|&factor| factor < 1. && is_reliable(factor)) {
        let wanted = ((count * factor).ceil() as u32).max(state.floor.map_or(0, |floor| floor.actors));
        if wanted >= actors {
            return None;
        }
        ("ScaledDown", wanted, "the learners need no more".into())
    } else if let Some(factor) =
        factor.filter(|&factor| factor > 1. && all_connected && (is_reliable(factor) || starved > 0.5))
    {
        let has_headroom = lag_ratio > HEADROOM * HEADROOM;
        if !has_headroom {
            return None;
        }
        let limits = [state.ceiling.map(|ceiling| ceiling.actors), limit.synchronous, Some(max_by_lag)];
        let wanted = limits.into_iter().flatten().fold((count * factor.min(MAX_GROWTH)).ceil() as u32, u32::min);
        ("ScaledUp", wanted.max(actors), "the learners are starved".into())
    } else {
        state.before.take_if(|_| all_connected && is_reliable(1.));
        return None;
    };

    let (from, to) = (state.target, bounds.clamp(wanted));
    if reason == "ScaledUp" && to > from {
        state.before = Some(Baseline { actors, steps_per_second, supply: limit.supply(rates) });
        state.floor = Some(Bound { actors: actors + 1, until: at + FLOOR_SECONDS });
    } else if to < from || reason == "GrowthUndone" {
        state.before = None;
        if reason != "ScaledDown" {
            state.ceiling = Some(Bound { actors: to, until: at + CEILING_SECONDS });
            state.floor = None;
        }
    }
    if to == from {
        return None;
    }
    let message = format!(
        "actors: from {from} to {to}; {explanation}. With {actors} it makes {steps_per_second:.0} steps/s at a lag of \
             {policy_lag:.1}; learners wait for {:.0}% of the time, and actors work for {:.0}%",
        100. * starved,
        100. * busy
    );
    state.target = to;
    state.last_decision = Some(message.clone());
    Some(Decision { reason, message })
}
