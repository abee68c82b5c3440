//! Runs an LSTM or a GRU over whole sequences with cuDNN, in place of one cell for each step.
//!
//! cuDNN cannot reset the state within a sequence. Each episode that begins within a sequence therefore gets a column of
//! its own, in a grid of fixed size, which starts from a state of zeros.

use rljob_torch::Optimization;
use tch::{Device, Tensor};

use crate::{error::Result, host, tensors};

/// The values of `cudnnRNNMode_t`.
const LSTM: i64 = 2;
const GRU: i64 = 3;

#[derive(Debug)]
pub struct EpisodeGrid {
    /// `[length, columns]`: the step in each cell. The cells after an episode's end hold any step, and are not read.
    steps: Tensor,
    /// The cell of each step.
    cells: Tensor,
}

tensors!(EpisodeGrid { steps, cells });

impl EpisodeGrid {
    /// `keep` is false for each step that begins an episode within its sequence of `length` steps. Returns `None` without
    /// cuDNN, or if there are more such steps than `spare_columns`.
    pub fn new(keep: &[bool], length: usize, spare_columns: usize, device: Device) -> Result<Option<Self>> {
        let resets = keep.iter().filter(|&&keeps| !keeps).count();
        if !device.is_cuda() || !Optimization::CudnnRnn.is_enabled() || resets > spare_columns {
            return Ok(None);
        }
        let count = keep.len() / length;
        let (columns, mut spare) = (count + spare_columns, count..);
        let mut steps: Vec<_> = (0..keep.len()).cycle().take(length * columns).collect();
        let (mut cells, mut cell) = (Vec::with_capacity(keep.len()), 0);
        for (step, &keeps) in keep.iter().enumerate() {
            cell = match step % length {
                0 => step / length,
                _ if keeps => cell + columns,
                _ => spare.next().expect("the range has no end"),
            };
            steps[cell] = step;
            cells.push(cell);
        }
        let steps = host::index(steps.into_iter(), device)?.f_view([length as i64, -1])?;
        Ok(Some(Self { steps, cells: host::index(cells.into_iter(), device)? }))
    }

    /// Returns the output and the state after each step. `parameters` are the weights for the input and for `h`, and then
    /// the two biases. `initial` is `[h]` for a GRU and `[h, c]` for an LSTM, and gets no gradient.
    pub fn unroll(&self, parameters: [&Tensor; 4], inputs: &Tensor, initial: &[Tensor]) -> Result<(Tensor, Tensor)> {
        let ((length, columns), (count, size)) = (self.steps.size2()?, initial[0].size2()?);
        let grid = inputs.f_index_select(0, &self.steps.f_view([-1])?)?.f_view([length, columns, -1])?;
        let pad = |state: &Tensor| state.f_constant_pad_nd([0, 0, 0, columns - count])?.f_contiguous()?.f_unsqueeze(0);
        let (h, c) = (pad(&initial[0])?, initial.get(1).map(pad).transpose()?);
        // cuDNN reads one buffer, which has the parameters in this order.
        let buffer = Tensor::f_cat(&parameters.map(|parameter| parameter.view([-1])), 0)?;
        let (mode, is_training) = (if c.is_some() { LSTM } else { GRU }, buffer.requires_grad());
        let (outputs, ..) = grid.f_internal_cudnn_rnn(
            &parameters,
            parameters.len() as i64,
            Some(&buffer.f_detach()?),
            &h,
            c.as_ref(),
            mode,
            size,
            0,
            1,
            false,
            0.,
            is_training,
            false,
            &[] as &[i64],
            None,
        )?;
        let by_step = |values: &Tensor| values.f_view([length * columns, -1])?.f_index_select(0, &self.cells);
        let features = by_step(&outputs)?;
        let _guard = tch::no_grad_guard();
        let Some(c) = c else { return Ok((features.shallow_clone(), features.f_detach()?)) };
        let previous = Tensor::f_cat(&[h, outputs.f_narrow(0, 0, length - 1)?], 0)?;
        let states = Tensor::f_cat(&[&features, &by_step(&cell_states(parameters, &grid, &previous, &c)?)?], 1)?;
        Ok((features, states))
    }
}

/// Returns an LSTM's `c` after each step, which cuDNN keeps to itself. With each `previous` output known, all gates are
/// two products, and `c[t] = forget[t] c[t - 1] + new[t]` takes `log₂ length` passes.
fn cell_states(
    [w_ih, w_hh, b_ih, b_hh]: [&Tensor; 4],
    inputs: &Tensor,
    previous: &Tensor,
    initial: &Tensor,
) -> Result<Tensor> {
    let gates = inputs.f_linear(w_ih, Some(b_ih))?.f_add_(&previous.f_linear(w_hh, Some(b_hh))?)?.f_chunk(4, 2)?;
    let (forget, c) = (gates[1].f_sigmoid()?, gates[0].f_sigmoid()?.f_mul(&gates[2].f_tanh()?)?.f_contiguous()?);
    drop(c.f_narrow(0, 0, 1)?.f_addcmul_(&forget.f_narrow(0, 0, 1)?, initial)?);
    let length = c.size()[0];
    for span in (0..).map(|pass| 1 << pass).take_while(|&span| span < length) {
        let [earlier, later] = [0, span].map(|start| move |values: &Tensor| values.f_narrow(0, start, length - span));
        drop(later(&c)?.f_add_(&later(&forget)?.f_mul(&earlier(&c)?)?)?);
        later(&forget)?.f_copy_(&later(&forget)?.f_mul(&earlier(&forget)?)?)?;
    }
    Ok(c)
}
