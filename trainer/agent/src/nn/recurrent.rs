//! Recurrent layers.

use std::cell::OnceCell;

use rljob_config::settings::Memory;
use rljob_kernels::mlp::Cell;
use tch::{Kind, Tensor};

use super::cudnn::EpisodeGrid;
use crate::{
    backend::Backend,
    error::Result,
    fallbacks,
    graphs::{
        check::{self, Comparison},
        share,
    },
    host,
    parameters::{Init, Layout, ParameterGroup, Slot},
    tensors,
};

const CUDNN: &str = "cuDNN";

/// Describes how rows of inputs form `b` sequences of equal length, which lie one after another.
#[derive(Debug)]
pub struct Sequences {
    /// `[b, state_size]`: the state before each sequence's first step.
    pub state: Tensor,
    /// For each step: 0 if it begins an episode within its sequence, else 1. It is `None` for sequences of one step.
    pub keep: Option<Tensor>,
    /// `[n]`: the step that each row of inputs belongs to. The other steps are padding. It is `None` without padding.
    pub positions: Option<Tensor>,
    /// Without a grid, a GPU too runs one cell for each step.
    grid: Option<EpisodeGrid>,
}

tensors!(Sequences { state, keep, positions, grid });

impl Sequences {
    /// Describes sequences of one step.
    pub fn single_steps(state: Tensor) -> Self {
        Self { state, keep: None, positions: None, grid: None }
    }

    /// Describes sequences without padding. `keep` is false for each step that begins an episode within its sequence.
    /// cuDNN takes at most `max_resets` such steps.
    pub fn new(state: Tensor, keep: &[bool], max_resets: usize, backend: Backend) -> Result<Self> {
        let grid = EpisodeGrid::new(keep, keep.len() / state.size2()?.0 as usize, max_resets, backend.device)?;
        let keep = host::vector(&keep.iter().copied().map(f32::from).collect::<Vec<_>>(), backend.device)?;
        Ok(Self { state, keep: Some(keep.f_to_kind(backend.kind)?), positions: None, grid })
    }

    /// Returns the same sequences from another initial state.
    pub fn with_state(&self, state: Tensor) -> Result<Self> {
        Ok(Self { state, ..share(self)? })
    }

    /// Returns the same sequences with only some columns of the state.
    pub fn narrow_state(&self, first: usize, size: usize) -> Result<Self> {
        self.with_state(self.state.f_narrow(1, first as i64, size as i64)?)
    }
}

/// An LSTM, whose state is `h` and then `c`, or a GRU. Gates are in PyTorch's order.
#[derive(Debug)]
pub struct Recurrent {
    is_lstm: bool,
    pub size: usize,
    /// The parameters for the input come first, and then those for `h`.
    weights: [Slot; 2],
    biases: [Slot; 2],
    /// Whether cuDNN has matched the cells, once it has been tried.
    cudnn_works: OnceCell<bool>,
}

impl Recurrent {
    pub fn new(layout: &mut Layout, name: &str, memory: Memory, inputs: usize, size: usize) -> Option<Self> {
        let gates = match memory {
            Memory::None => return None,
            Memory::Lstm => 4 * size,
            Memory::Gru => 3 * size,
        };
        let weights = [("ih", inputs), ("hh", size)]
            .map(|(side, width)| layout.add(format!("{name}.weight_{side}"), &[gates, width], Init::Orthogonal(1.)));
        let biases = ["ih", "hh"].map(|side| layout.add(format!("{name}.bias_{side}"), &[gates], Init::Zeros));
        Some(Self { is_lstm: memory == Memory::Lstm, size, weights, biases, cudnn_works: OnceCell::new() })
    }

    pub fn state_size(&self) -> usize {
        if self.is_lstm { 2 * self.size } else { self.size }
    }

    /// Describes this layer to the recurrent kernel.
    pub(crate) fn slots(&self) -> (Cell, [[Slot; 2]; 2]) {
        (if self.is_lstm { Cell::Lstm } else { Cell::Gru }, [0, 1].map(|side| [self.weights[side], self.biases[side]]))
    }

    /// Returns the outputs `[n, size]`, and the state after each step `[n, state_size]`, before any reset.
    pub fn forward(
        &self,
        parameters: &ParameterGroup,
        inputs: &Tensor,
        sequences: &Sequences,
    ) -> Result<(Tensor, Tensor)> {
        let weights = [self.weights[0], self.weights[1], self.biases[0], self.biases[1]].map(|slot| &parameters[slot]);
        let initial = sequences.state.f_split(self.size as i64, 1)?;
        let Some(keep) = &sequences.keep else {
            let mut state = self.cell(weights, inputs, &initial)?;
            let next_state = tch::no_grad(|| Tensor::f_cat(&state, 1))?;
            return Ok((state.swap_remove(0), next_state));
        };
        let unroll = |inputs: &Tensor| match &sequences.grid {
            Some(grid) if *self.cudnn_works.get_or_init(|| self.try_cudnn(weights, parameters.backend)) => {
                grid.unroll(weights, inputs, &initial)
            }
            _ => self.unroll(weights, inputs, &initial, keep),
        };
        let Some(positions) = &sequences.positions else { return unroll(inputs) };
        let padding = Tensor::f_zeros([keep.size1()?, inputs.size2()?.1], (inputs.f_kind()?, inputs.device()))?;
        let (outputs, states) = unroll(&padding.f_index_copy(0, positions, inputs)?)?;
        Ok((outputs.f_index_select(0, positions)?, states.f_index_select(0, positions)?))
    }

    /// Returns whether cuDNN works for a layer with these shapes, and tells the user if it does not.
    fn try_cudnn(&self, weights: [&Tensor; 4], backend: Backend) -> bool {
        if fallbacks::is_reported(CUDNN) {
            return false;
        }
        let cause = match tch::with_grad(|| self.compare_with_cudnn(weights, backend)) {
            Ok(None) => return true,
            Ok(Some(error)) => format!("its results differed by {:.0}%", 100. * error),
            Err(error) => error.to_string(),
        };
        fallbacks::report(CUDNN, format!("recurrent layers go on without it, which is slower: {cause}"));
        false
    }

    /// Compares outputs, states and gradients on made-up numbers. Returns the error if it is too large.
    fn compare_with_cudnn(&self, weights: [&Tensor; 4], backend: Backend) -> Result<Option<f64>> {
        let mut phase = 0.;
        let mut made_up = |shape: &[i64]| -> Result<Tensor> {
            phase += 1.;
            let positions = Tensor::f_arange(shape.iter().product::<i64>(), (Kind::Double, backend.device))?;
            let values = positions
                .f_square()?
                .f_add_scalar(phase)?
                .f_sin()?
                .f_div_scalar((shape[shape.len() - 1] as f64).sqrt())?;
            Ok(values.f_to_kind(backend.kind)?.f_view(shape)?)
        };
        let keep = [true, true, false, true, true, true, true, true];
        let sequences = Sequences::new(made_up(&[2, self.state_size() as i64])?, &keep, 2, backend)?;
        let (initial, direction) = (sequences.state.f_split(self.size as i64, 1)?, made_up(&[8, self.size as i64])?);
        let shapes = weights.iter().map(|weight| weight.size()).chain([vec![8, weights[0].size2()?.1]]);
        let leaves = shapes.map(|shape| Ok(made_up(&shape)?.f_set_requires_grad(true)?)).collect::<Result<Vec<_>>>()?;
        let (weights, inputs) = ([0, 1, 2, 3].map(|index| &leaves[index]), &leaves[4]);
        let results = |(outputs, states): (Tensor, Tensor)| -> Result<Vec<Tensor>> {
            let mut all = Tensor::f_run_backward(&[outputs.f_mul(&direction)?.f_sum(None)?], &leaves, false, false)?;
            all.extend([outputs, states]);
            Ok(all)
        };
        let (Some(keep), Some(grid)) = (&sequences.keep, &sequences.grid) else { unreachable!("the device has cuDNN") };
        let expected = results(self.unroll(weights, inputs, &initial, keep)?)?;
        let found = results(grid.unroll(weights, inputs, &initial)?)?;
        check::mismatch(expected.iter().zip(&found).map(|(expected, found)| Comparison {
            expected,
            found,
            before: None,
        }))
    }

    /// Takes one step. The state is `[h]` for a GRU, and `[h, c]` for an LSTM.
    fn cell(&self, [w_ih, w_hh, b_ih, b_hh]: [&Tensor; 4], input: &Tensor, state: &[Tensor]) -> Result<Vec<Tensor>> {
        let [b_ih, b_hh] = [b_ih, b_hh].map(Some);
        if self.is_lstm {
            let (h, c) = input.f_lstm_cell(&[&state[0], &state[1]], w_ih, w_hh, b_ih, b_hh)?;
            Ok(vec![h, c])
        } else {
            Ok(vec![input.f_gru_cell(&state[0], w_ih, w_hh, b_ih, b_hh)?])
        }
    }

    fn unroll(
        &self,
        weights: [&Tensor; 4],
        inputs: &Tensor,
        initial: &[Tensor],
        keep: &Tensor,
    ) -> Result<(Tensor, Tensor)> {
        let count = initial[0].size2()?.0;
        let by_time = |steps: &Tensor, width: i64| steps.f_view([count, -1, width])?.f_unbind(1);
        let keep = by_time(keep, 1)?;
        let mut state: Vec<_> = initial.iter().map(Tensor::shallow_clone).collect();
        let mut history: Vec<Vec<Tensor>> = state.iter().map(|_| Vec::new()).collect();
        for (input, keep) in by_time(inputs, inputs.size2()?.1)?.iter().zip(&keep) {
            let kept = state.iter().map(|part| part.f_mul(keep)).collect::<Result<Vec<_>, _>>()?;
            state = self.cell(weights, input, &kept)?;
            history.iter_mut().zip(&state).for_each(|(history, part)| history.push(part.shallow_clone()));
        }
        let by_step = |part: &Vec<Tensor>| Tensor::f_stack(part, 1)?.f_view([-1, self.size as i64]);
        let mut parts = history.iter().map(by_step).collect::<Result<Vec<_>, _>>()?;
        let states = tch::no_grad(|| Tensor::f_cat(&parts, 1))?;
        Ok((parts.swap_remove(0), states))
    }
}
