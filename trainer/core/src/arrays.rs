//! Named arrays on the host: how a model's state travels between learners and into checkpoints.

use std::collections::BTreeMap;

#[derive(Clone, Debug, PartialEq)]
pub struct Array {
    pub shape: Vec<usize>,
    /// In row-major order.
    pub values: Values,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Values {
    F32(Vec<f32>),
    F64(Vec<f64>),
}

pub type Arrays = BTreeMap<String, Array>;

/// All that an agent has learnt.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct StateDict {
    /// What acting needs: the parameters, the normalisers and any buffers.
    pub weights: Arrays,
    /// What only training needs: the optimisers, and whatever else the algorithm keeps.
    pub optimizer: Arrays,
}
