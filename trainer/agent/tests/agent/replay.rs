//! A real shard of replay between the collected unrolls and the updates of an off-policy agent.

use rljob_agent::Agent;
use rljob_config::Settings;
use rljob_core::{
    seed::{Key, Rng},
    space::Spaces,
    unrolls::Unrolls,
};
use rljob_replay::{Draw, ReplayLayout, ReplayShard};

/// It draws uniformly, so that the batches do not depend on the updates.
pub struct Replay {
    shard: ReplayShard,
    batch_items: usize,
    rng: Rng,
}

impl Replay {
    pub fn new(settings: &Settings, spaces: &Spaces, agent: &Agent) -> Self {
        let layout = ReplayLayout::new(settings, spaces, agent.schema(), agent.replay_items().unwrap());
        let shard = ReplayShard::new(layout, settings.replay.unwrap().capacity, 0.);
        Self { shard, batch_items: settings.batch_items(), rng: Key(5).rng() }
    }

    pub fn insert(&mut self, unrolls: &Unrolls) {
        self.shard.insert(unrolls, &[], 1.);
    }

    /// Returns a batch whose importance weights are all 1.
    pub fn draw(&mut self) -> Unrolls {
        self.draw_items().unrolls
    }

    /// Returns a batch with random importance weights.
    pub fn draw_weighted(&mut self) -> Unrolls {
        let mut draw = self.draw_items();
        draw.set_weights((0..self.batch_items).map(|_| 0.1 + 0.9 * self.rng.uniform()));
        draw.unrolls
    }

    fn draw_items(&mut self) -> Draw {
        let mass = self.shard.summary().mass;
        let positions: Vec<_> = (0..self.batch_items).map(|_| mass * self.rng.uniform()).collect();
        self.shard.draw(&positions)
    }
}
