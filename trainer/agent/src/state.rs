//! All that an agent has learnt, for healing and checkpoints.

use rljob_core::arrays::{Array, Arrays, StateDict, Values};
use rljob_torch::device::Fence;
use tch::{Device, Kind, Tensor};

use crate::{
    error::{AgentError, Result},
    host,
};

/// Tensors by name. They need not be copies.
pub type Named = Vec<(String, Tensor)>;

/// A copy of an agent between two updates. It stays on the device until it is [read](Self::read).
#[derive(Debug)]
pub struct State {
    pub(crate) weights: Named,
    pub(crate) optimizer: Named,
    pub(crate) taken: Fence,
}

impl State {
    /// Any thread may call it.
    pub fn read(&self) -> Result<StateDict> {
        self.taken.follow()?;
        let array = |(name, tensor): &(String, Tensor)| {
            let values = match tensor.f_kind()? {
                Kind::Double => Values::F64(host::read(tensor)?),
                _ => Values::F32(host::read(tensor)?),
            };
            Ok((name.clone(), Array { shape: shape(tensor), values }))
        };
        let all = |named: &Named| named.iter().map(array).collect::<Result<Arrays>>();
        Ok(StateDict { weights: all(&self.weights)?, optimizer: all(&self.optimizer)? })
    }
}

fn shape(tensor: &Tensor) -> Vec<usize> {
    tensor.size().into_iter().map(|side| side as usize).collect()
}

pub fn copy(tensor: &Tensor) -> Result<Tensor> {
    Ok(tensor.f_to_dtype(tensor.f_kind()?, false, true)?)
}

/// Hands out saved arrays, each checked against the shape that its place has.
pub struct Saved<'a> {
    arrays: &'a Arrays,
    taken: Vec<&'a str>,
}

impl<'a> Saved<'a> {
    pub fn new(arrays: &'a Arrays) -> Self {
        Self { arrays, taken: Vec::new() }
    }

    fn take(&mut self, name: &str, shape: &[usize]) -> Result<&'a Values> {
        let (name, array) =
            self.arrays.get_key_value(name).ok_or_else(|| AgentError::Model(format!("it has no array {name}")))?;
        if array.shape != shape {
            return Err(AgentError::Model(format!("{name} is {:?} there, and {shape:?} here", array.shape)));
        }
        self.taken.push(name);
        Ok(&array.values)
    }

    pub fn load(&mut self, name: &str, target: &mut Tensor) -> Result<()> {
        let values = match self.take(name, &shape(target))? {
            Values::F32(values) => host::vector(values, Device::Cpu),
            Values::F64(values) => host::vector(values, Device::Cpu),
        };
        Ok(target.f_copy_(&values?.f_view(target.size().as_slice())?)?)
    }

    /// An array of no numbers is not stored.
    pub fn numbers(&mut self, name: &str, count: usize) -> Result<Vec<f64>> {
        if count == 0 {
            return Ok(Vec::new());
        }
        Ok(match self.take(name, &[count])? {
            Values::F32(values) => values.iter().map(|&value| value.into()).collect(),
            Values::F64(values) => values.clone(),
        })
    }

    pub fn has(&self, name: &str) -> bool {
        self.arrays.contains_key(name)
    }

    /// Fails if an array has found no place.
    pub fn finish(self) -> Result<()> {
        match self.arrays.keys().find(|name| !self.taken.contains(&name.as_str())) {
            Some(name) => Err(AgentError::Model(format!("this model has no place for its array {name}"))),
            None => Ok(()),
        }
    }
}

/// What [`Saved::numbers`] reads back.
pub fn numbers(name: &str, values: &[f64]) -> Option<(String, Tensor)> {
    (!values.is_empty()).then(|| (name.into(), Tensor::from_slice(values)))
}
