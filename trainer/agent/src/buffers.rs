//! The state of a user's encoder that is not trained, such as BatchNorm's statistics. PyTorch calls it buffers.
//!
//! Forward passes in training mode change a rank's local buffers. After the update, all ranks replace theirs by the
//! mean over ranks, weighted by each rank's steps.

use std::{cell::RefCell, ops::Range};

use tch::{Kind, Tensor};

use crate::{error::Result, host};

/// Converts a floating-point tensor to `kind`. Integers and booleans keep their type.
pub fn cast(tensor: &Tensor, kind: Kind) -> Result<Tensor> {
    Ok(if tensor.f_is_floating_point()? { tensor.f_to_kind(kind)? } else { tensor.shallow_clone() })
}

#[derive(Debug)]
pub struct Buffers {
    /// The values of all buffers, which are the same on every rank.
    synchronized: Vec<f64>,
    local: RefCell<Vec<Tensor>>,
}

impl Buffers {
    /// `initial` must be on the model's device.
    pub fn new(initial: &[Tensor], kind: Kind) -> Result<Self> {
        let local = initial.iter().map(|tensor| cast(tensor, kind)).collect::<Result<Vec<_>>>()?;
        let synchronized = flatten(&local)?.iter().map(host::read).collect::<Result<Vec<_>>>()?.concat();
        let mut buffers = Self { synchronized, local: local.into() };
        buffers.reset_local()?;
        Ok(buffers)
    }

    pub fn synchronized(&self) -> &[f64] {
        &self.synchronized
    }

    pub fn local(&self, range: Range<usize>) -> Vec<Tensor> {
        self.local.borrow()[range].iter().map(Tensor::shallow_clone).collect()
    }

    /// Stores the values that a forward pass has left in some of the local buffers.
    pub fn set_local(&self, range: Range<usize>, values: &[Tensor]) -> Result<()> {
        for (local, value) in self.local.borrow_mut()[range].iter_mut().zip(values) {
            *local = value.f_detach()?.f_to_kind(local.f_kind()?)?;
        }
        Ok(())
    }

    /// Resets the local buffers to the synchronized values. Each has its own memory, since autograd would take a
    /// change to one view for a change to all.
    pub fn reset_local(&mut self) -> Result<()> {
        let mut rest = self.synchronized.as_slice();
        for local in self.local.get_mut() {
            let values;
            (values, rest) = rest.split_at(local.numel());
            *local =
                host::vector(values, local.device())?.f_to_kind(local.f_kind()?)?.f_view(local.size().as_slice())?;
        }
        Ok(())
    }

    /// Loads values that [`synchronized`](Self::synchronized) returned.
    pub fn load_exact(&mut self, synchronized: Vec<f64>) -> Result<()> {
        self.synchronized = synchronized;
        self.reset_local()
    }

    /// Loads published values. A value that has not changed keeps the digits that f32 lacks.
    pub fn load(&mut self, values: &[f32]) -> Result<()> {
        let changed = self.synchronized.iter_mut().zip(values).filter(|(old, new)| **old as f32 != **new);
        changed.for_each(|(old, &new)| *old = new.into());
        self.reset_local()
    }

    /// Returns the length of the [`weighted_sums`](Self::weighted_sums).
    pub fn sum_count(&self) -> usize {
        if self.synchronized.is_empty() { 0 } else { 1 + self.synchronized.len() }
    }

    /// Returns the local values, each buffer as a vector of f64.
    pub fn flat(&self) -> Result<Vec<Tensor>> {
        flatten(&self.local.borrow())
    }

    /// Returns what ranks all-reduce: `steps`, and then each of the [`flat`](Self::flat) values times `steps`.
    pub fn weighted_sums(&self, steps: usize, local: &[f64]) -> Vec<f64> {
        if steps == 0 || self.synchronized.is_empty() {
            return vec![0.; self.sum_count()];
        }
        [1.].iter().chain(local).map(|value| value * steps as f64).collect()
    }

    /// Sets the synchronized values to the mean over ranks, unless that holds a new infinity or NaN.
    pub fn merge(&mut self, sums: &[f64]) -> Result<()> {
        let Some((steps, mut rest)) = sums.split_first() else { return Ok(()) };
        let mut means = Vec::with_capacity(rest.len());
        for local in self.local.get_mut() {
            let kind = local.f_kind()?;
            let sums;
            (sums, rest) = rest.split_at(local.numel());
            means.extend(sums.iter().map(|sum| match kind {
                Kind::Double => sum / steps,
                Kind::Float => f64::from((sum / steps) as f32),
                _ => (sum / steps).round(),
            }));
        }
        if means.iter().zip(&self.synchronized).all(|(new, old)| new.is_finite() || new == old) {
            self.synchronized = means;
        }
        Ok(())
    }
}

fn flatten(tensors: &[Tensor]) -> Result<Vec<Tensor>> {
    tensors.iter().map(|tensor| Ok(tensor.f_to_kind(Kind::Double)?.f_reshape([-1])?)).collect()
}
