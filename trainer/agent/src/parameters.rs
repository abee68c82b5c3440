//! Groups of parameters. Each group is one flat buffer with named views, so that a step is one all-reduce.

use std::{
    cell::RefCell,
    ops::{Index, Range},
};

use rljob_core::{error::WrongSize, seed::Key};
use tch::Tensor;

use crate::{
    backend::Backend,
    buffers::Buffers,
    error::Result,
    state_dict::{NamedTensors, StateLoader, deep_copy, numbers},
    tape::TapeEntry,
};

/// The name of a group's [`Buffers`] in a state dict.
const BUFFERS: &str = "encoder.buffers";
/// The deviation of a standard normal distribution that is cut off at plus and minus 2.
const TRUNCATED_DEVIATION: f64 = 0.879_625_661;

/// Identifies one parameter of a [`Layout`]. Layers hold slots in place of tensors, so that one network can run with
/// its own parameters or with those of its target.
#[derive(Clone, Copy, Debug)]
pub struct Slot {
    index: usize,
    start: usize,
    end: usize,
}

impl Slot {
    /// Returns the parameter's position in the flat buffer.
    pub fn range(self) -> Range<usize> {
        self.start..self.end
    }
}

#[derive(Debug)]
pub enum Init {
    Zeros,
    /// A random matrix with orthonormal rows or columns, times this gain (Saxe et al., 2014).
    Orthogonal(f64),
    Given(Tensor),
    /// Normal values of this deviation, without those beyond two deviations of the distribution that they are drawn from.
    TruncatedNormal(f64),
}

#[derive(Debug)]
struct Entry {
    name: String,
    shape: Vec<i64>,
    range: Range<usize>,
    init: Init,
}

/// The names, shapes and positions of a group's parameters. Its gradient and its optimizer's state have the same layout.
#[derive(Debug, Default)]
pub struct Layout {
    entries: Vec<Entry>,
    /// The initial values of the [`Buffers`], which are not part of the flat buffer.
    buffers: Vec<Tensor>,
}

impl Layout {
    pub fn add(&mut self, name: String, shape: &[usize], init: Init) -> Slot {
        let start = self.size();
        let end = shape.iter().fold(1usize, |size, &side| size.saturating_mul(side)).saturating_add(start);
        let shape = shape.iter().map(|&side| side as i64).collect();
        self.entries.push(Entry { name, shape, range: start..end, init });
        Slot { index: self.entries.len() - 1, start, end }
    }

    /// Adds buffers with these initial values, and returns their indices.
    pub fn add_buffers(&mut self, initial: &[Tensor]) -> Range<usize> {
        self.buffers.extend(initial.iter().map(Tensor::shallow_clone));
        self.buffers.len() - initial.len()..self.buffers.len()
    }

    /// Returns the number of values in all buffers.
    pub fn buffer_size(&self) -> usize {
        self.buffers.iter().map(Tensor::numel).sum()
    }

    /// Returns the number of values in all parameters.
    pub fn size(&self) -> usize {
        self.entries.last().map_or(0, |entry| entry.range.end)
    }

    /// Returns a view of `flat` for each parameter.
    pub fn views(&self, flat: &Tensor) -> Result<Vec<Tensor>> {
        let view = |Entry { range, shape, .. }: &Entry| {
            Ok(flat.f_narrow(0, range.start as i64, range.len() as i64)?.f_view(shape.as_slice())?)
        };
        self.entries.iter().map(view).collect()
    }

    fn copy_without_init(&self) -> Self {
        let copy = |Entry { name, shape, range, .. }: &Entry| Entry {
            name: name.clone(),
            shape: shape.clone(),
            range: range.clone(),
            init: Init::Zeros,
        };
        let buffers = self.buffers.iter().map(Tensor::shallow_clone).collect();
        Self { entries: self.entries.iter().map(copy).collect(), buffers }
    }
}

/// Parameters that are differentiated and optimized together.
#[derive(Debug)]
pub struct ParameterGroup {
    name: String,
    pub layout: Layout,
    pub backend: Backend,
    pub flat: Tensor,
    /// The tensors that autograd differentiates by. They share the memory of `flat`.
    pub(crate) leaves: Vec<Tensor>,
    pub(crate) buffers: Buffers,
    /// The forward passes that kernels have made with these parameters since the last backward pass.
    pub(crate) tape: RefCell<Vec<TapeEntry>>,
}

impl ParameterGroup {
    /// Allocates the parameters, all at zero. In a state dict their names follow `name` and a dot, unless it is empty.
    pub fn zeros(name: &str, layout: Layout, backend: Backend) -> Result<Self> {
        let flat = Tensor::f_zeros([layout.size() as i64], (backend.kind, backend.device))?;
        let leaf = |view: &Tensor| Ok(view.f_detach()?.f_set_requires_grad(true)?);
        let leaves = layout.views(&flat)?.iter().map(leaf).collect::<Result<_>>()?;
        let buffers = Buffers::new(&layout.buffers, backend.kind)?;
        Ok(Self { name: name.into(), layout, backend, flat, leaves, buffers, tape: RefCell::default() })
    }

    /// Allocates a second group of the same layout, at zero, for a target network. It gets no gradients.
    pub fn new_target(&self, name: &str) -> Result<Self> {
        let mut target = Self::zeros(name, self.layout.copy_without_init(), self.backend)?;
        target.leaves = target.layout.views(&target.flat)?;
        Ok(target)
    }

    /// Moves the parameters the fraction `tau` of the way to `online` (Polyak averaging). With 1 it copies them. Buffers
    /// are always copied.
    pub fn move_towards(&mut self, online: &Self, tau: f64) -> Result<()> {
        // Each operation rounds once, so the result is the same on every processor. `lerp` may use a fused multiply-add.
        drop(self.flat.f_mul_scalar_(1. - tau)?.f_add_(&online.flat.f_mul_scalar(tau)?)?);
        self.buffers.load_exact(online.buffers.synchronized().into())
    }

    pub fn size(&self) -> usize {
        self.layout.size()
    }

    /// Draws each parameter's first values from its own child of `key`.
    pub fn initialize(&mut self, key: Key) -> Result<()> {
        for (index, (entry, mut view)) in self.layout.entries.iter().zip(self.layout.views(&self.flat)?).enumerate() {
            match &entry.init {
                Init::Zeros => {}
                Init::Given(values) => view.f_copy_(values)?,
                Init::TruncatedNormal(deviation) => {
                    let mut rng = key.child(index as u64).rng();
                    let draws = std::iter::repeat_with(|| rng.normal()).filter(|value| value.abs() <= 2.);
                    let scale = deviation / TRUNCATED_DEVIATION;
                    let values: Vec<_> = draws.map(|value| (value * scale) as f32).take(entry.range.len()).collect();
                    view.f_copy_(&Tensor::f_from_slice(&values)?.f_view(entry.shape.as_slice())?)?;
                }
                Init::Orthogonal(gain) => {
                    let rows = entry.shape[0] as usize;
                    let matrix = orthogonal(rows, entry.range.len() / rows, key.child(index as u64))?;
                    view.f_copy_(&matrix.f_mul_scalar(*gain)?.f_reshape(entry.shape.as_slice())?)?;
                }
            }
        }
        Ok(())
    }

    /// Replaces each parameter by a constant copy, which a trace can hold. Later changes to `flat` have no effect.
    pub fn freeze(&mut self) -> Result<()> {
        self.leaves = self.layout.views(&self.flat)?.iter().map(deep_copy).collect::<Result<_>>()?;
        Ok(())
    }

    /// Returns the name under which a state dict holds an array of this group.
    pub fn qualified(&self, name: &str) -> String {
        if self.name.is_empty() { name.into() } else { format!("{}.{name}", self.name) }
    }

    /// Returns the parameters as views of the group's memory.
    pub fn named_parameters(&self) -> Result<NamedTensors> {
        self.named_views(&self.flat)
    }

    /// Loads the flat values of all parameters, as a [`Snapshot`](crate::Snapshot) holds them.
    pub fn load_values(&mut self, values: &[f32]) -> Result<()> {
        WrongSize::check("weights", values.len(), self.size())?;
        Ok(self.flat.f_copy_(&Tensor::f_from_slice(values)?)?)
    }

    /// Returns a copy of the parameters and the buffers.
    pub fn state_dict(&self) -> Result<NamedTensors> {
        let mut state = self.named_views(&deep_copy(&self.flat)?)?;
        state.extend(numbers(&self.qualified(BUFFERS), self.buffers.synchronized()));
        Ok(state)
    }

    pub fn load_state_dict(&mut self, loader: &mut StateLoader<'_>) -> Result<()> {
        self.named_parameters()?.into_iter().try_for_each(|(name, mut view)| loader.load(&name, &mut view))?;
        self.buffers.load_exact(loader.numbers(&self.qualified(BUFFERS), self.layout.buffer_size())?)
    }

    fn named_views(&self, flat: &Tensor) -> Result<NamedTensors> {
        let names = self.layout.entries.iter().map(|entry| self.qualified(&entry.name));
        Ok(names.zip(self.layout.views(flat)?).collect())
    }
}

impl Index<Slot> for ParameterGroup {
    type Output = Tensor;

    fn index(&self, slot: Slot) -> &Tensor {
        &self.leaves[slot.index]
    }
}

/// Returns a random orthogonal matrix. It is made in f64 on the host, so that a seed means the same on every device.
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
    use tch::{Device, Kind};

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
