//! A batch of [sequences](rljob_replay::ItemKind::Sequence) on the device, and a network's pass over it.

use rljob_core::{env::Ending, unrolls::Unrolls};
use tch::Tensor;

use crate::{
    algorithms::q_learning::QNetwork,
    error::Result,
    host,
    nn::{Mode, Sequences},
    parameters::ParameterGroup,
};

/// Returns the number of steps in the burn-in of each item, and the number in the rest.
pub fn part_lengths(items: &Unrolls, burn_in: usize) -> impl Iterator<Item = [usize; 2]> {
    let present = |endings: &[Ending]| endings.iter().take_while(|&&ending| ending != Ending::Absent).count();
    items.endings.chunks(items.schema.length).map(move |it| [present(&it[..burn_in]), present(&it[burn_in..])])
}

/// One part of every item, without padding: one row for each observation.
struct Part {
    inputs: Vec<Tensor>,
    forbidden: Option<Tensor>,
    context: Tensor,
    keep: Tensor,
    positions: Tensor,
}

/// The rows of a [`Part`] on the host.
#[derive(Default)]
struct PartRows<'a> {
    observations: Vec<&'a [u8]>,
    previous: Vec<Option<(f32, f32)>>,
    /// Each row's item, and its index in that item's part.
    places: Vec<(usize, usize)>,
}

impl PartRows<'_> {
    fn upload(&self, network: &QNetwork, items: usize) -> Result<Part> {
        let preprocessor = &network.preprocessor;
        let (device, kind) = (preprocessor.backend.device, preprocessor.backend.kind);
        let length = self.places.iter().map(|(_, index)| index + 1).max().unwrap_or(1);
        let observations = preprocessor.upload(&self.observations)?;
        Ok(Part {
            inputs: preprocessor.prepare(&observations)?,
            forbidden: observations.forbidden,
            context: network.context(&self.previous)?,
            // An item lies within one episode, so the state is never reset.
            keep: Tensor::f_ones([(items * length) as i64], (kind, device))?,
            positions: host::index(self.places.iter().map(|(item, index)| item * length + index), device)?,
        })
    }
}

impl Part {
    /// Returns the recurrent layer's outputs, and its state after each row.
    fn unroll(
        &self,
        network: &QNetwork,
        parameters: &ParameterGroup,
        state: Tensor,
        mode: Mode,
    ) -> Result<(Tensor, Tensor)> {
        let (keep, positions) = (Some(self.keep.shallow_clone()), Some(self.positions.shallow_clone()));
        let features = network.encode(parameters, &self.inputs, mode)?;
        network.recur(parameters, &features, &self.context, &Sequences { state, keep, positions })
    }
}

pub struct SequenceBatch {
    stored_state: Tensor,
    /// The burn-in, if any item has one. The index selects each item's state after it, from the stored states followed by
    /// the states after the part's rows.
    burn_in: Option<(Part, Tensor)>,
    /// Each item's trained steps, and then the observation that follows them.
    trained: Part,
}

impl SequenceBatch {
    pub fn upload(network: &QNetwork, items: &Unrolls, burn_in: usize) -> Result<Self> {
        let (length, bytes, count) = (items.schema.length, items.schema.observation_bytes, items.count());
        let mut parts = [PartRows::default(), PartRows::default()];
        let mut state_rows = Vec::new();
        for (item, [burnt, trained]) in part_lengths(items, burn_in).enumerate() {
            let context = &items.context;
            let mut previous =
                (!context.is_first[item]).then(|| (context.previous_actions[item], context.previous_rewards[item]));
            for (part, (offset, rows)) in parts.iter_mut().zip([(0, burnt), (burn_in, trained + 1)]) {
                for index in 0..rows {
                    let step = item * length + offset + index;
                    part.observations.push(&items.observations[(step + item) * bytes..][..bytes]);
                    part.previous.push(previous);
                    part.places.push((item, index));
                    previous = items.actions.get(step).map(|&action| (action, items.rewards[step]));
                }
            }
            state_rows.push(if burnt == 0 { item } else { count + parts[0].places.len() - 1 });
        }
        let burn_in = match parts[0].places.is_empty() {
            true => None,
            false => Some((
                parts[0].upload(network, count)?,
                host::index(state_rows.into_iter(), network.preprocessor.backend.device)?,
            )),
        };
        let stored_state = network.preprocessor.tensor(&items.state)?.f_view([count as i64, -1])?;
        Ok(Self { stored_state, burn_in, trained: parts[1].upload(network, count)? })
    }

    /// Returns the actions that the mask forbids, for each row of [`values`](Self::values).
    pub fn forbidden(&self) -> Option<&Tensor> {
        self.trained.forbidden.as_ref()
    }

    /// Burns in without a gradient, and returns the action values of each trained step and of the observation after each
    /// item's last.
    pub fn values(&self, network: &QNetwork, parameters: &ParameterGroup, mode: Mode) -> Result<Tensor> {
        let mut state = self.stored_state.shallow_clone();
        if let Some((part, state_rows)) = &self.burn_in {
            let (_, states) =
                tch::no_grad(|| part.unroll(network, parameters, state.shallow_clone(), Mode::Evaluation))?;
            state = Tensor::f_cat(&[state, states], 0)?.f_index_select(0, state_rows)?;
        }
        network.heads(parameters, &self.trained.unroll(network, parameters, state, mode)?.0)
    }
}
