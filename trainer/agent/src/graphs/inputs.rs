//! The fixed addresses from which graphs read their inputs.

use std::collections::{HashMap, hash_map::Entry};

use tch::{Kind, Tensor};

use super::tensors::{Tensors, map_defined};
use crate::error::Result;

struct Buffer {
    values: Tensor,
    /// The input that was last copied here. Holding it keeps its address from being given to another tensor.
    source: Option<Tensor>,
}

/// The graphs of one piece of work share a buffer for each input, as long as their sizes round up to the same power of 2.
#[derive(Default)]
pub struct InputBuffers(HashMap<(&'static str, usize, Kind, usize), Buffer>);

fn is_same(one: &Tensor, other: &Tensor) -> bool {
    one.data_ptr() == other.data_ptr() && one.size() == other.size() && one.stride() == other.stride()
}

impl InputBuffers {
    pub fn release(&mut self) {
        self.0.values_mut().for_each(|buffer| buffer.source = None);
    }

    /// Copies the inputs that have changed since the last call, and returns their copies.
    pub fn load<I: Tensors>(&mut self, name: &'static str, inputs: &I) -> Result<I> {
        let mut position = 0;
        map_defined(inputs, |input| {
            position += 1;
            let (kind, capacity) = (input.f_kind()?, input.numel().next_power_of_two());
            let buffer = match self.0.entry((name, position, kind, capacity)) {
                Entry::Occupied(entry) => entry.into_mut(),
                Entry::Vacant(entry) => entry.insert(Buffer {
                    values: Tensor::f_empty([capacity as i64], (kind, input.device()))?,
                    source: None,
                }),
            };
            let mut copy = buffer.values.f_narrow(0, 0, input.numel() as i64)?.f_view(input.size().as_slice())?;
            if !buffer.source.as_ref().is_some_and(|source| is_same(source, input)) {
                copy.f_copy_(input)?;
                buffer.source = Some(input.shallow_clone());
            }
            Ok(copy)
        })
    }
}
