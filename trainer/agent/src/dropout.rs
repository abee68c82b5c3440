//! The random numbers that a user's encoder draws in training mode. Nothing else uses libtorch's generator.

use rljob_config::Settings;
use rljob_core::seed::{Key, Purpose};

/// The stream of such numbers, if the job has an encoder that may draw any.
#[derive(Clone, Copy, Debug)]
pub struct Dropout(Option<Key>);

impl Dropout {
    pub fn new(settings: &Settings) -> Self {
        // The other children of this key are numbered by update.
        let key = Key::new(settings.training.seed, Purpose::Minibatches).child(u64::MAX);
        Self(settings.model.encoder_file.as_ref().map(|_| key))
    }

    /// Seeds the process's generator for one share of one batch.
    pub fn seed(self, batch: u64, share: u64) {
        if let Some(key) = self.0 {
            tch::manual_seed(key.child(batch).child(share).0.cast_signed());
        }
    }
}
