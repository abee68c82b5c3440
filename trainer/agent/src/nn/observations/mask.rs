//! The action mask: the leaves under [`ACTION_MASK`].

use rljob_core::space::{ACTION_MASK, Leaf, Space};
use tch::Tensor;

use super::{field::Field, kind::StreamKind, stream::Stream};
use crate::{error::Result, export::constant, nn::heads::Heads};

#[derive(Debug)]
pub struct Mask {
    values: Stream,
    /// For each value of the mask, the index of the network's output that it allows or forbids.
    outputs: Vec<usize>,
}

impl Mask {
    /// `leaves` has the mask's leaves with their indices in the observation.
    pub fn new(leaves: &[(usize, &Leaf<'_>)], heads: &Heads) -> Result<Self, String> {
        let fields = leaves.iter().map(|&(index, leaf)| Field::new(index, leaf, StreamKind::Flat, None)).collect();
        let values = Stream { kind: StreamKind::Flat, fields };
        let outputs = heads.logits();
        let are_arrays = leaves.iter().all(|(_, leaf)| matches!(leaf.space, Space::Box { .. } | Space::MultiBinary(_)));
        if !are_arrays || values.width() != outputs.len() {
            return Err(format!(
                "{ACTION_MASK} must be a Box or MultiBinary with one value for each of the {} discrete choices; \
                 change its space, or rename the key if it is not a mask",
                outputs.len()
            ));
        }
        Ok(Self { values, outputs })
    }

    /// Writes `fill` over each forbidden output in `row`. `scratch` saves an allocation for each call.
    pub fn apply<T: Copy>(&self, observation: &[u8], scratch: &mut Vec<f32>, row: &mut [T], fill: T) {
        scratch.resize(self.outputs.len(), 0.);
        self.values.read(observation, &[], scratch);
        for (&output, _) in self.outputs.iter().zip(scratch).filter(|(_, allowed)| **allowed == 0.) {
            row[output] = fill;
        }
    }

    /// Returns the forbidden outputs as `[n, outputs]` booleans, for a trace.
    pub fn forbidden_traced(&self, leaves: &[Tensor], outputs: usize) -> Result<Tensor> {
        let allowed = self.values.prepare_traced(leaves, &[])?;
        // An extra column of ones allows the outputs that are not logits.
        let allowed = Tensor::f_cat(&[&allowed, &allowed.f_narrow(1, 0, 1)?.f_ones_like()?], 1)?;
        let mut columns = vec![self.outputs.len() as i64; outputs];
        (0..).zip(&self.outputs).for_each(|(column, &output)| columns[output] = column);
        Ok(allowed.f_index_select(1, &constant(&columns)?)?.f_eq(0.)?)
    }
}
