//! The weights and batches that both sides of a comparison start from, and our agent's updates on them.

use std::collections::BTreeMap;

use rljob_agent::{Agent, Backend};
use rljob_config::settings::{Algorithm, Optimizer, Settings};
use rljob_core::{
    arrays::Arrays,
    env::Ending,
    seed::{Key, Purpose, Rng},
    space::{ACTION_MASK, Dtype, Space, Spaces},
    unrolls::Unrolls,
};
use rljob_torch::SingleRank;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::episodes::{Episode, Place, episodes};
use crate::{
    collector::{Collector, Task},
    jobs::*,
    replay::Replay,
};

/// It spans two copies to the target network.
const UPDATES: usize = 7;
const RANDOM_ACTION_RATE: &str = "random_action_rate";

/// Stable-Baselines3 has neither action masks nor importance weights, so only the cases for rlax have them.
#[derive(Clone, Copy, PartialEq, Serialize)]
pub enum Oracle {
    Sb3,
    Rlax,
}

/// The results of one update, as flat arrays by name.
#[derive(Deserialize)]
pub struct Outcome {
    pub metrics: BTreeMap<String, Vec<f64>>,
    /// After clipping.
    pub gradients: BTreeMap<String, Vec<f64>>,
    /// After the update, with the target networks and the temperature.
    pub weights: BTreeMap<String, Vec<f64>>,
    /// The TD errors of the steps that have a loss, under `errors`, if the reference reports them.
    pub errors: BTreeMap<String, Vec<f64>>,
}

pub struct Case {
    oracle: Oracle,
    settings: Settings,
    spaces: Spaces,
    weights: Arrays,
    episodes: Vec<Episode>,
    batches: Vec<(Unrolls, Vec<Place>)>,
}

impl Case {
    pub fn new(oracle: Oracle, settings: Settings) -> Self {
        let seen = array(Dtype::F32, &[5]);
        let spaces = match (&settings.algorithm, oracle) {
            (Algorithm::Sac(_), _) => Spaces::new(seen, bounded(&[-1., 2.], &[3., 2.5])),
            (_, Oracle::Sb3) => Spaces::new(seen, Space::Discrete(4)),
            (_, Oracle::Rlax) => {
                Spaces::new(dict([("seen", seen), (ACTION_MASK, Space::MultiBinary(4))]), Space::Discrete(4))
            }
        };
        let mut agent = agent(&settings, &spaces);
        let weights = random_weights(&agent);
        agent.load_weights(&weights).unwrap();

        let noise = Task::noise(&spaces);
        let respond = move |env, action: &[f32], rng: &mut Rng| {
            let (reward, ending) = (noise.respond)(env, action, rng);
            ((16. * reward).round() / 16., ending)
        };
        let mut collector = Collector::new(Task { respond: Box::new(respond), ..Task::noise(&spaces) }, &settings);
        let collected = [(); 3].map(|()| collector.collect(&agent));
        let (episodes, mut replay) = (episodes(&collected), Replay::new(&settings, &spaces, &agent));
        collected.iter().for_each(|unrolls| replay.insert(unrolls));

        let burn_in = agent.replay_items().unwrap().burn_in();
        let draw = |_| {
            let items = if oracle == Oracle::Rlax { replay.draw_weighted() } else { replay.draw() };
            let places = Place::of_items(&items, burn_in, &episodes);
            (items, places)
        };
        let batches = (0..UPDATES).map(draw).collect();
        let case = Self { oracle, settings, spaces, weights, episodes, batches };
        case.assert_every_kind_of_item_is_drawn(burn_in);
        case
    }

    fn assert_every_kind_of_item_is_drawn(&self, burn_in: usize) {
        let places = || self.batches.iter().flat_map(|(_, places)| places);
        for ending in [Ending::Continues, Ending::Terminated, Ending::Truncated] {
            assert!(places().any(|place| place.ending(&self.episodes) == ending), "no item has {ending:?}");
        }
        assert!((1..=self.settings.item_length() as usize).all(|length| places().any(|place| place.length == length)));
        assert!((0..=burn_in).all(|length| places().any(|place| place.burn_in == length)));
    }

    pub fn shift_weights(&mut self, name: &str, shifts: &[f32]) {
        let values = self.weights.get_mut(name).unwrap().values.as_mut_slice::<f32>().unwrap();
        values.iter_mut().zip(shifts).for_each(|(value, shift)| *value += shift);
    }

    /// Returns what `cases.py` reads.
    pub fn to_json(&self) -> Value {
        let weights = self.weights.iter().filter(|(name, _)| *name != RANDOM_ACTION_RATE);
        let weights: BTreeMap<_, _> = weights.map(|(name, array)| (name, (&array.shape, floats(array)))).collect();
        // SAC draws the noise of each item's action, and then that of its next action.
        let noise = |update: u64| -> Vec<_> {
            let key = Key::new(self.settings.training.seed, Purpose::UpdateNoise).child(update);
            let rngs = (0..self.settings.batch_items() as u64).map(|item| key.child(item).rng());
            rngs.map(|mut rng| [(); 2].map(|()| [rng.normal(), rng.normal()])).collect()
        };
        json!({
            "oracle": self.oracle,
            "settings": self.settings,
            "weights": weights,
            "episodes": self.episodes,
            "batches": self.batches.iter().map(|(_, places)| places).collect::<Vec<_>>(),
            "noise": (0..UPDATES as u64).map(noise).collect::<Vec<_>>(),
        })
    }

    pub fn train(&self, backend: Backend) -> Vec<Outcome> {
        let Optimizer::Adam { beta1, .. } = self.settings.training.optimizer else { unreachable!() };
        let mut agent = Agent::uninitialized(&self.settings, &self.spaces, backend).unwrap();
        agent.load_weights(&self.weights).unwrap();
        let update = |(index, (items, _)): (usize, &(Unrolls, _))| {
            let before = first_moments(&agent);
            let update = agent.update(items, 0, counters(&self.settings, index), &mut SingleRank).unwrap();
            assert_eq!(update.skipped, None);
            assert!(update.errors.iter().map(|error| error.is_nan()).eq(has_no_loss(items, &agent)));

            // Adam moves its first moment the fraction `1 - beta1` of the way to the gradient.
            let mut gradients = first_moments(&agent);
            for (new, old) in gradients.values_mut().flatten().zip(before.values().flatten()) {
                *new = (*new - beta1 * old) / (1. - beta1);
            }
            let mut weights = state(&agent).weights;
            weights.remove(RANDOM_ACTION_RATE);
            let errors = widen(&update.errors).into_iter().filter(|error| !error.is_nan()).collect();
            Outcome {
                metrics: update.metrics.into_iter().map(|(name, value)| (name, vec![value])).collect(),
                gradients,
                weights: weights.iter().map(|(name, array)| (name.clone(), floats(array))).collect(),
                errors: [("errors".into(), errors)].into(),
            }
        };
        self.batches.iter().enumerate().map(update).collect()
    }
}

/// Returns weights with no zero bias, no small output layer and no target that equals its online network.
fn random_weights(agent: &Agent) -> Arrays {
    let (mut weights, mut rng) = (state(agent).weights, Key(3).rng());
    for array in weights.values_mut() {
        let bound = (2. / *array.shape.get(1).unwrap_or(&20) as f64).sqrt();
        // The temperature and the rate of random actions are f64, and keep their values.
        for value in array.values.as_mut_slice::<f32>().into_iter().flatten() {
            *value = rng.within(bound) as f32;
        }
    }
    weights
}

/// Returns, for each step of the items, whether it is burn-in or padding.
fn has_no_loss(items: &Unrolls, agent: &Agent) -> Vec<bool> {
    let (length, burn_in) = (items.schema.length, agent.replay_items().unwrap().burn_in());
    items.endings.iter().enumerate().map(|(at, &ending)| at % length < burn_in || ending == Ending::Absent).collect()
}

/// Returns Adam's first moment of each trained array.
fn first_moments(agent: &Agent) -> BTreeMap<String, Vec<f64>> {
    let mut moments = BTreeMap::new();
    for (name, moment) in state(agent).optimizer {
        let Some(group) = name.strip_suffix("optimizer.m") else { continue };
        let mut values = floats(&moment);
        for (name, array) in agent.named_parameters().unwrap().into_iter().filter(|(name, _)| name.starts_with(group)) {
            moments.insert(name, values.drain(..array.numel()).collect());
        }
        if group == "temperature." {
            moments.insert("temperature.logarithm".into(), values);
        }
    }
    moments
}
