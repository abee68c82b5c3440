//! Recurrent layers.

use rljob_config::settings::Memory;
use tch::Tensor;

use crate::{
    error::Result,
    parameters::{Init, Layout, Parameters, Slot},
};

/// Where `b` sequences of equal length start from. Their steps lie one sequence after another.
#[derive(Debug)]
pub struct Recall {
    /// `[b, state_size]`, before each sequence's first step.
    pub state: Tensor,
    /// For each step: 0 if it begins an episode within its sequence, else 1. `None` for sequences of one step.
    pub keep: Option<Tensor>,
    /// `[n]`: the step that each row of inputs belongs to. The other steps are padding. `None` if all have a row.
    pub places: Option<Tensor>,
}

impl Recall {
    /// For sequences of one step.
    pub fn new(state: Tensor) -> Self {
        Self { state, keep: None, places: None }
    }

    /// The same sequences, with some columns of the state.
    pub fn part(&self, first: usize, size: usize) -> Result<Self> {
        let [keep, places] = [&self.keep, &self.places].map(|tensor| tensor.as_ref().map(Tensor::shallow_clone));
        Ok(Self { state: self.state.f_narrow(1, first as i64, size as i64)?, keep, places })
    }
}

/// An LSTM, whose state is `h` and then `c`, or a GRU. Gates are in PyTorch's order.
#[derive(Debug)]
pub struct Recurrent {
    lstm: bool,
    pub size: usize,
    /// Those of the input, and then those of `h`.
    weights: [Slot; 2],
    biases: [Slot; 2],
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
        Some(Self { lstm: memory == Memory::Lstm, size, weights, biases })
    }

    pub fn state_size(&self) -> usize {
        if self.lstm { 2 * self.size } else { self.size }
    }

    /// The outputs `[n, size]`, and the state after each step `[n, state_size]`, before any reset.
    pub fn forward(&self, parameters: &Parameters, inputs: &Tensor, recall: &Recall) -> Result<(Tensor, Tensor)> {
        let (Some(places), Some(keep)) = (&recall.places, &recall.keep) else {
            return self.unroll(parameters, inputs, recall);
        };
        let padding = Tensor::f_zeros([keep.size1()?, inputs.size2()?.1], (inputs.f_kind()?, inputs.device()))?;
        let (outputs, states) = self.unroll(parameters, &padding.f_index_copy(0, places, inputs)?, recall)?;
        Ok((outputs.f_index_select(0, places)?, states.f_index_select(0, places)?))
    }

    fn unroll(&self, parameters: &Parameters, inputs: &Tensor, recall: &Recall) -> Result<(Tensor, Tensor)> {
        let (sequences, width) = (recall.state.size2()?.0, inputs.size2()?.1);
        let by_time = |steps: &Tensor, width: i64| steps.f_view([sequences, -1, width])?.f_unbind(1);
        let keep = recall.keep.as_ref().map(|keep| by_time(keep, 1)).transpose()?;
        let [w_ih, w_hh] = self.weights.map(|slot| &parameters[slot]);
        let [b_ih, b_hh] = self.biases.map(|slot| Some(&parameters[slot]));

        let mut state = recall.state.f_split(self.size as i64, 1)?;
        let mut history: Vec<Vec<Tensor>> = state.iter().map(|_| Vec::new()).collect();
        for (time, input) in by_time(inputs, width)?.iter().enumerate() {
            if let Some(keep) = &keep {
                state = state.iter().map(|part| part.f_mul(&keep[time])).collect::<Result<_, _>>()?;
            }
            state = if self.lstm {
                <[Tensor; 2]>::from(input.f_lstm_cell(&[&state[0], &state[1]], w_ih, w_hh, b_ih, b_hh)?).into()
            } else {
                vec![input.f_gru_cell(&state[0], w_ih, w_hh, b_ih, b_hh)?]
            };
            history.iter_mut().zip(&state).for_each(|(history, part)| history.push(part.shallow_clone()));
        }
        let by_step = |part: &Vec<Tensor>| Tensor::f_stack(part, 1)?.f_view([-1, self.size as i64]);
        let mut parts = history.iter().map(by_step).collect::<Result<Vec<_>, _>>()?;
        let states = tch::no_grad(|| Tensor::f_cat(&parts, 1))?;
        Ok((parts.swap_remove(0), states))
    }
}
