//! A model's parameters: one flat buffer, and named views of it.

use std::ops::{Index, Range};

use rljob_core::seed::Key;
use tch::{Device, Kind, Tensor};

use crate::{buffers::Buffers, error::Result};

/// Names one array of a [`Layout`].
#[derive(Clone, Copy, Debug)]
pub struct Slot(usize);

#[derive(Debug)]
pub enum Init {
    Zeros,
    /// A random matrix with orthonormal rows or columns, times this gain (Saxe et al., 2014).
    Orthogonal(f64),
    Given(Tensor),
}

#[derive(Debug)]
struct Entry {
    name: String,
    shape: Vec<i64>,
    range: Range<usize>,
    init: Init,
}

/// Where each array lies in the flat buffer. Gradients and optimiser state have the same layout.
#[derive(Debug, Default)]
pub struct Layout {
    entries: Vec<Entry>,
    /// The first values of [`Buffers`], which lie elsewhere.
    buffers: Vec<Tensor>,
}

impl Layout {
    pub fn add(&mut self, name: String, shape: &[usize], init: Init) -> Slot {
        let start = self.size();
        let end = shape.iter().fold(1usize, |size, &side| size.saturating_mul(side)).saturating_add(start);
        let shape = shape.iter().map(|&side| side as i64).collect();
        self.entries.push(Entry { name, shape, range: start..end, init });
        Slot(self.entries.len() - 1)
    }

    pub fn add_buffers(&mut self, first: &[Tensor]) -> Range<usize> {
        self.buffers.extend(first.iter().map(Tensor::shallow_clone));
        self.buffers.len() - first.len()..self.buffers.len()
    }

    /// The values in all buffers.
    pub fn buffer_size(&self) -> usize {
        self.buffers.iter().map(Tensor::numel).sum()
    }

    pub fn size(&self) -> usize {
        self.entries.last().map_or(0, |entry| entry.range.end)
    }

    pub fn range(&self, slot: Slot) -> Range<usize> {
        self.entries[slot.0].range.clone()
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.entries.iter().map(|entry| entry.name.as_str())
    }

    /// A view of `flat` for each array.
    pub fn views(&self, flat: &Tensor) -> Result<Vec<Tensor>> {
        let view = |Entry { range, shape, .. }: &Entry| {
            Ok(flat.f_narrow(0, range.start as i64, range.len() as i64)?.f_view(shape.as_slice())?)
        };
        self.entries.iter().map(view).collect()
    }
}

#[derive(Debug)]
pub struct Parameters {
    pub flat: Tensor,
    /// What autograd differentiates by. They share `flat`'s memory.
    pub leaves: Vec<Tensor>,
    pub buffers: Buffers,
}

impl Parameters {
    pub fn zeros(layout: &Layout, kind: Kind, device: Device) -> Result<Self> {
        let flat = Tensor::f_zeros([layout.size() as i64], (kind, device))?;
        let leaf = |view: &Tensor| Ok(view.f_detach()?.f_set_requires_grad(true)?);
        let leaves = layout.views(&flat)?.iter().map(leaf).collect::<Result<_>>()?;
        Ok(Self { flat, leaves, buffers: Buffers::new(&layout.buffers, kind)? })
    }

    /// Gives each array its first values, from its own child of `key`.
    pub fn initialise(&mut self, layout: &Layout, key: Key) -> Result<()> {
        for (index, (entry, mut view)) in layout.entries.iter().zip(layout.views(&self.flat)?).enumerate() {
            match &entry.init {
                Init::Zeros => {}
                Init::Given(values) => view.f_copy_(values)?,
                Init::Orthogonal(gain) => {
                    let rows = entry.shape[0] as usize;
                    let matrix = orthogonal(rows, entry.range.len() / rows, key.child(index as u64))?;
                    view.f_copy_(&matrix.f_mul_scalar(*gain)?.f_reshape(entry.shape.as_slice())?)?;
                }
            }
        }
        Ok(())
    }
}

impl Index<Slot> for Parameters {
    type Output = Tensor;

    fn index(&self, slot: Slot) -> &Tensor {
        &self.leaves[slot.0]
    }
}

/// In f64 and on the host, so that a seed means the same on every device.
fn orthogonal(rows: usize, columns: usize, key: Key) -> Result<Tensor> {
    let mut rng = key.rng();
    let noise: Vec<f64> = (0..rows * columns).map(|_| rng.normal()).collect();
    let tall = Tensor::f_from_slice(&noise)?.f_view([rows.min(columns) as i64, -1])?.f_tr()?;
    let (q, r) = Tensor::f_linalg_qr(&tall, "reduced")?;
    // LAPACK's choice of signs is not uniform.
    let q = q.f_mul(&r.f_diagonal(0, 0, 1)?.f_sign()?)?;
    Ok(if rows < columns { q.f_tr()? } else { q })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn first_weights_are_orthonormal_along_the_shorter_side() {
        for (rows, columns) in [(3, 7), (7, 3), (4, 4)] {
            let matrix = orthogonal(rows, columns, Key(1)).unwrap();
            assert_eq!(matrix.size(), [rows as i64, columns as i64]);
            let gram = if rows < columns { matrix.mm(&matrix.tr()) } else { matrix.tr().mm(&matrix) };
            let identity = Tensor::eye(rows.min(columns) as i64, (Kind::Double, Device::Cpu));
            assert!(gram.allclose(&identity, 0., 1e-12, false));
        }
    }
}
