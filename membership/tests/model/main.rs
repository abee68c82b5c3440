//! Checks the crate's state machines with stateright, for three learners and their runner under faults.
//!
//! The model supplies what the crate leaves to its callers: a network, a collective, a storage and the order of calls. It
//! assumes that the runner stores each view before it sends it, that a heartbeat and its answer are one step, and that
//! storing a claim and listing the claims again are one step.

mod audit;
mod faults;
mod learner;
mod random_runs;
mod runner;
mod system;

use stateright::{Checker, HasDiscoveries, Model};

use crate::{
    random_runs::simulate,
    system::{Bug, Delay, Delay::*, Scenario},
};

const ALL_DELAYS: &[Delay] = &[Readiness, Views, Heartbeats, Completions, Checkpoints];
const ONE_FAULT: Scenario =
    Scenario { starts_trained: true, min_replicas: 1, faults: 1, updates: 1, delays: ALL_DELAYS, bug: None };
const TWO_FAULTS: Scenario = Scenario { faults: 2, delays: &[], ..ONE_FAULT };
const EIGHT_FAULTS: Scenario = Scenario { starts_trained: false, faults: 8, updates: 4, ..ONE_FAULT };

/// Visits every state, and fails with a trace unless all properties hold.
fn verify(scenario: Scenario) {
    let checker = scenario.checker().threads(2).spawn_dfs().join();
    println!("{scenario:?}: {} states", checker.unique_state_count());
    checker.assert_properties();
}

#[test]
fn any_fault_is_withstood_however_late_anything_happens() {
    verify(ONE_FAULT);
}

#[test]
fn any_two_faults_are_withstood() {
    verify(TWO_FAULTS);
}

#[test]
fn random_runs_from_the_start_withstand_eight_faults() {
    simulate(EIGHT_FAULTS, 500_000);
}

#[test]
#[should_panic(expected = "no earlier one of its epoch does\" is broken by")]
fn random_runs_find_a_planted_bug() {
    simulate(Scenario { bug: Some(Bug::SharesNewEpoch), ..EIGHT_FAULTS }, 500_000);
}

#[test]
#[ignore = "it takes minutes; `make soak` runs it"]
fn larger_scenarios() {
    verify(Scenario { min_replicas: 2, ..TWO_FAULTS });
    verify(Scenario { updates: 2, ..TWO_FAULTS });
    // A search of two faults from the job's start takes too long, so only the random runs below cover that.
    verify(Scenario { starts_trained: false, faults: 1, ..TWO_FAULTS });
    for min_replicas in [1, 2] {
        simulate(Scenario { starts_trained: false, min_replicas, faults: 12, updates: 6, ..ONE_FAULT }, 10_000_000);
    }
}

#[test]
fn each_planted_bug_is_found() {
    for (bug, property, scenario) in [
        (Bug::SkipsConfirmation, audit::NO_PARTIAL_SUM, ONE_FAULT),
        (Bug::ReportsBeforeCommit, audit::NO_UPDATE_LOST, ONE_FAULT),
        (Bug::TrustsAnyState, audit::NO_UPDATE_LOST, Scenario { faults: 3, ..TWO_FAULTS }),
        (Bug::IgnoresClaims, audit::ONE_WRITER, ONE_FAULT),
        (Bug::StaysInEndedGeneration, system::NO_DEADLOCK, Scenario { faults: 1, ..TWO_FAULTS }),
    ] {
        let checker = Scenario { bug: Some(bug), ..scenario }.checker();
        let checker = checker.finish_when(HasDiscoveries::AnyOf([property].into())).spawn_dfs().join();
        println!("{bug:?} breaks {property:?} by {:?}", checker.assert_any_discovery(property).into_actions());
    }
}
