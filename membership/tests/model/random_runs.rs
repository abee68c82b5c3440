//! Seeded random runs of scenarios that have too many states to visit.
//!
//! The simulator of stateright 0.31 cannot replay a run in which it tried an action that had no effect, so it is not used.

use rljob_core::seed::{Key, Rng};
use stateright::{Expectation, Model};

use crate::system::{Action, Scenario, System};

/// The chance that a fault is taken when it is drawn. It is low, so that faults fall all over a run.
const FAULT_CHANCE: f64 = 0.02;

/// Takes this many steps along random runs, and fails with a trace unless all properties hold.
pub fn simulate(scenario: Scenario, steps: usize) {
    let (mut unseen, invariants): (Vec<_>, Vec<_>) =
        scenario.properties().into_iter().partition(|property| property.expectation == Expectation::Sometimes);
    let start = scenario.init_states().remove(0);
    let (mut system, mut trace, mut rng, mut runs) = (start.clone(), Vec::new(), Key(1).rng(), 0);
    for _ in 0..steps {
        for invariant in &invariants {
            assert!((invariant.condition)(&scenario, &system), "{:?} is broken by {trace:?}", invariant.name);
        }
        unseen.retain(|property| !(property.condition)(&scenario, &system));
        if let Some((action, next)) = random_step(&scenario, &system, &mut rng) {
            trace.push(action);
            system = next;
        } else {
            trace.clear();
            system = start.clone();
            runs += 1;
        }
    }
    println!("{scenario:?}: {runs} whole runs");
    let unseen: Vec<_> = unseen.iter().map(|property| property.name).collect();
    assert!(unseen.is_empty(), "no run came to these states: {unseen:?}");
}

/// Returns `None` if no action has an effect.
fn random_step(scenario: &Scenario, system: &System, rng: &mut Rng) -> Option<(Action, System)> {
    let mut actions = Vec::new();
    scenario.actions(system, &mut actions);
    while !actions.is_empty() {
        let index = rng.bits() as usize % actions.len();
        if !matches!(actions[index], Action::Fault(_)) || rng.uniform() < FAULT_CHANCE {
            let action = actions.swap_remove(index);
            if let Some(next) = scenario.next_state(system, action) {
                return Some((action, next));
            }
        }
    }
    None
}
