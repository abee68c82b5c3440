//! Seeds the random numbers that a user's encoder draws in training mode. Nothing else in training uses libtorch's generator.

use rljob_config::Settings;
use rljob_core::seed::{Key, Purpose};

/// Holds a key only if the job has a user's encoder.
#[derive(Clone, Copy, Debug)]
pub struct DropoutSeed(Option<Key>);

impl DropoutSeed {
    pub fn new(settings: &Settings) -> Self {
        // The other children of this key are numbered by update.
        let key = Key::new(settings.training.seed, Purpose::Minibatches).child(u64::MAX);
        Self(settings.model.encoder_file.as_ref().map(|_| key))
    }

    /// Seeds the process's generator for one shard of one batch.
    pub fn seed(self, batch: u64, shard: u64) {
        if let Some(key) = self.0 {
            tch::manual_seed(key.child(batch).child(shard).0.cast_signed());
        }
    }
}
