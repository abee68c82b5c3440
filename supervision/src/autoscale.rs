//! Computes how many actors a job needs from the utilization of its learners and actors.
//!
//! Learners that wait for a share `w` of their time could train on `1 / (1 - w)` times the data. If actors work for a
//! share `u` of their time, `u` times as many would be enough. Each scale-up is then checked against the throughput
//! that it gained.

use crate::rates::Rates;
use rljob_config::Settings;
use rljob_crds::spec::ActorsSpec;
use rljob_crds::status::{Autoscaler, Baseline, Bound};

/// Learners that wait for more than this share of their time are starved.
const STARVED: f64 = 0.04;
const BUSY: (f64, f64) = (0.9, 0.85);
const HEADROOM: f64 = 1.1;
/// The largest factor of one scale-up. An estimate from a nearly idle learner is only good for its order of magnitude.
const MOST_GROWTH: f64 = 12.;
const SECONDS: (f64, f64, f64) = (8., 15., 60.);
const UPDATES: u64 = 10;
/// A scale-up is kept if the supply of data rose by this fraction of what the added actors should have supplied.
const PAID: f64 = 0.5;
const MEMORY_SECONDS: (f64, f64) = (600., 3600.);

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
    pub fn of(Settings { training, actors, .. }: &Settings) -> Self {
        let useful = (training.unrolls() as u32).div_ceil(actors.groups);
        Self { synchronous: (training.max_policy_lag == 0).then_some(useful) }
    }

    /// Returns the steps that actors supply per second of collection.
    fn supply(self, measure: &Rates) -> f64 {
        measure.steps_per_second / if self.synchronous.is_some() { measure.starved.max(1e-6) } else { 1. }
    }

    /// Returns the factor to multiply the number of actors by, if the number is far enough off to act on.
    fn factor(self, &Rates { starved, busy, .. }: &Rates) -> Option<f64> {
        let odds = |share: f64| share / (1. - share).max(1e-6);
        match self.synchronous {
            // Collection time never reaches zero, so the aim is to make it a small share of the total.
            Some(_) => Some(odds(starved) / odds(STARVED)).filter(|factor| !(BUSY.1..1.15).contains(factor)),
            None if busy < BUSY.1 => Some(busy * HEADROOM),
            None if starved > STARVED && busy > BUSY.0 => Some(HEADROOM / (1. - starved).max(1e-6)),
            None => None,
        }
    }
}

/// Returns the autoscaler's state after any edits of the spec, or `None` if autoscaling is off. `current` is the number
/// of actors that the job has been assigned.
pub fn follow(state: Option<Autoscaler>, spec: &ActorsSpec, given: Option<u32>) -> Option<Autoscaler> {
    let (bounds, replicas) = (spec.autoscaling?, spec.replicas);
    let mut state = match state {
        Some(state) if state.replicas == replicas => state,
        Some(_) => Autoscaler { target: replicas, replicas, ..Autoscaler::default() },
        None => Autoscaler { target: given.unwrap_or(replicas), replicas, ..Autoscaler::default() },
    };
    state.target = bounds.clamp(state.target);
    Some(state)
}

/// Updates `state` from a measurement. Returns a decision if the target has changed.
pub fn decide(state: &mut Autoscaler, spec: &ActorsSpec, demand: ScalingLimit, measure: &Rates) -> Option<Decision> {
    let bounds = spec.autoscaling?;
    let Rates { actors, at, seconds, updates, steps_per_second, starved, busy, policy_lag } = *measure;
    // With more actors than the target, removed actors are still draining.
    if actors > state.target || seconds < SECONDS.0 {
        return None;
    }
    state.floor.take_if(|floor| at >= floor.until);
    state.ceiling.take_if(|ceiling| at >= ceiling.until);
    let is_sure_of = |factor: f64| {
        updates >= UPDATES && seconds >= if (0.67..1.33).contains(&factor) { SECONDS.2 } else { SECONDS.1 }
    };
    let (count, all_there, factor) = (f64::from(actors), actors == state.target, demand.factor(measure));
    let lag_room = bounds.max_policy_lag.map_or(f64::INFINITY, |most| most / policy_lag.max(1e-6));
    let lag_allows = (count * lag_room / HEADROOM) as u32;

    let (reason, wanted, why) = if lag_room < 1. && is_sure_of(lag_room) {
        ("PolicyLag", lag_allows, "the policy lag is above autoscaling.maxPolicyLag".into())
    } else if let Some(useful) = demand.synchronous.filter(|&useful| useful < actors) {
        ("ScaledDown", useful, "a batch has room for no more".into())
    } else if let Some(before) = state.before.filter(|_| all_there && factor.is_some_and(|factor| factor > 1.)) {
        let (gain, growth) = (demand.supply(measure) / before.supply.max(1e-9), count / f64::from(before.actors));
        if gain >= 1. + PAID * (growth - 1.) {
            state.before = None;
            return decide(state, spec, demand, measure);
        }
        // A starved asynchronous job may make few updates, but its actors work throughout, so its rates are still
        // reliable.
        (seconds >= SECONDS.2 && (updates >= UPDATES || demand.synchronous.is_none())).then_some(())?;
        let useful = if gain < HEADROOM { 1. } else { gain * HEADROOM.sqrt() };
        let why = format!(
            "with {} it made {:.0} steps/s, so something else is the limit",
            before.actors, before.steps_per_second
        );
        ("GrowthUndone", actors.min((f64::from(before.actors) * useful).round() as u32), why)
    } else if let Some(factor) = factor.filter(|&factor| factor < 1. && is_sure_of(factor)) {
        let wanted = ((count * factor).ceil() as u32).max(state.floor.map_or(0, |floor| floor.actors));
        if wanted >= actors {
            return None;
        }
        ("ScaledDown", wanted, "the learners need no more".into())
    } else if let Some(factor) =
        factor.filter(|&factor| factor > 1. && all_there && (is_sure_of(factor) || starved > 0.5))
    {
        (lag_room > HEADROOM * HEADROOM).then_some(())?;
        let limits = [state.ceiling.map(|ceiling| ceiling.actors), demand.synchronous, Some(lag_allows)];
        let wanted = limits.into_iter().flatten().fold((count * factor.min(MOST_GROWTH)).ceil() as u32, u32::min);
        ("ScaledUp", wanted.max(actors), "the learners are starved".into())
    } else {
        state.before.take_if(|_| all_there && is_sure_of(1.));
        return None;
    };

    let (from, to) = (state.target, bounds.clamp(wanted));
    if reason == "ScaledUp" && to > from {
        state.before = Some(Baseline { actors, steps_per_second, supply: demand.supply(measure) });
        state.floor = Some(Bound { actors: actors + 1, until: at + MEMORY_SECONDS.0 });
    } else if to < from || reason == "GrowthUndone" {
        state.before = None;
        if reason != "ScaledDown" {
            state.ceiling = Some(Bound { actors: to, until: at + MEMORY_SECONDS.1 });
            state.floor = None;
        }
    }
    if to == from {
        return None;
    }
    let message = format!(
        "actors: from {from} to {to}; {why}. With {actors} it makes {steps_per_second:.0} steps/s at a lag of \
             {policy_lag:.1}; learners wait for {:.0}% of the time, and actors work for {:.0}%",
        100. * starved,
        100. * busy
    );
    (state.target, state.last_decision) = (to, Some(message.clone()));
    Some(Decision { reason, message })
}
