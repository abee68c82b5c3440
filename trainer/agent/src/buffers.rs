//! What a user's encoder keeps besides parameters, such as BatchNorm's statistics.
//!
//! Passes in training mode move a rank's live buffers. After the update all ranks agree on the mean of theirs,
//! weighted by their steps, and start again from that.

use std::{cell::RefCell, ops::Range};

use tch::{Kind, Tensor};

use crate::{error::Result, host};

/// Integers and booleans keep their type.
pub fn cast(tensor: &Tensor, kind: Kind) -> Result<Tensor> {
    Ok(if tensor.f_is_floating_point()? { tensor.f_to_kind(kind)? } else { tensor.shallow_clone() })
}

#[derive(Debug)]
pub struct Buffers {
    /// All their values, as on every other rank.
    agreed: Vec<f64>,
    live: RefCell<Vec<Tensor>>,
}

impl Buffers {
    /// `first` is on the model's device.
    pub fn new(first: &[Tensor], kind: Kind) -> Result<Self> {
        let live = first.iter().map(|tensor| cast(tensor, kind)).collect::<Result<Vec<_>>>()?;
        let agreed = flatten(&live)?.iter().map(host::read).collect::<Result<Vec<_>>>()?.concat();
        let mut buffers = Self { agreed, live: live.into() };
        buffers.restore()?;
        Ok(buffers)
    }

    pub fn agreed(&self) -> &[f64] {
        &self.agreed
    }

    pub fn live(&self, range: Range<usize>) -> Vec<Tensor> {
        self.live.borrow()[range].iter().map(Tensor::shallow_clone).collect()
    }

    /// Takes what a pass has left in some of them.
    pub fn advance(&self, range: Range<usize>, values: &[Tensor]) -> Result<()> {
        for (live, value) in self.live.borrow_mut()[range].iter_mut().zip(values) {
            *live = value.f_detach()?.f_to_kind(live.f_kind()?)?;
        }
        Ok(())
    }

    /// Makes the live buffers anew from the agreed values. Each has its own memory, since autograd would take a
    /// change to one view for a change to all.
    pub fn restore(&mut self) -> Result<()> {
        let mut rest = self.agreed.as_slice();
        for live in self.live.get_mut() {
            let own;
            (own, rest) = rest.split_at(live.numel());
            *live = host::vector(own, live.device())?.f_to_kind(live.f_kind()?)?.f_view(live.size().as_slice())?;
        }
        Ok(())
    }

    /// Takes what [`agreed`](Self::agreed) once gave.
    pub fn resume(&mut self, agreed: Vec<f64>) -> Result<()> {
        self.agreed = agreed;
        self.restore()
    }

    /// Takes published values. One that has not changed keeps the digits that f32 lacks.
    pub fn load(&mut self, values: &[f32]) -> Result<()> {
        let changed = self.agreed.iter_mut().zip(values).filter(|(own, new)| **own as f32 != **new);
        changed.for_each(|(own, &new)| *own = new.into());
        self.restore()
    }

    /// The length of what [`measure`](Self::measure) gives.
    pub fn sums(&self) -> usize {
        if self.agreed.is_empty() { 0 } else { 1 + self.agreed.len() }
    }

    /// The live values, each array as a vector of f64.
    pub fn flat(&self) -> Result<Vec<Tensor>> {
        flatten(&self.live.borrow())
    }

    /// What ranks add up: `steps`, and then each of the [`flat`](Self::flat) values times `steps`.
    pub fn measure(&self, steps: usize, live: &[f64]) -> Vec<f64> {
        if steps == 0 || self.agreed.is_empty() {
            return vec![0.; self.sums()];
        }
        [1.].iter().chain(live).map(|value| value * steps as f64).collect()
    }

    /// Agrees on the mean of what all ranks measured, unless it holds a new infinity or NaN.
    pub fn merge(&mut self, sums: &[f64]) -> Result<()> {
        let Some((steps, mut rest)) = sums.split_first() else { return Ok(()) };
        let mut means = Vec::with_capacity(rest.len());
        for live in self.live.get_mut() {
            let (own, kind);
            ((own, rest), kind) = (rest.split_at(live.numel()), live.f_kind()?);
            means.extend(own.iter().map(|sum| match kind {
                Kind::Double => sum / steps,
                Kind::Float => f64::from((sum / steps) as f32),
                _ => (sum / steps).round(),
            }));
        }
        if means.iter().zip(&self.agreed).all(|(new, old)| new.is_finite() || new == old) {
            self.agreed = means;
        }
        Ok(())
    }
}

fn flatten(tensors: &[Tensor]) -> Result<Vec<Tensor>> {
    tensors.iter().map(|tensor| Ok(tensor.f_to_kind(Kind::Double)?.f_reshape([-1])?)).collect()
}
