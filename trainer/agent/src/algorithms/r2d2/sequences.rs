//! A batch of [sequences](rljob_replay::ItemKind::Sequence) on the device, and a network's pass over it.

use rljob_core::{env::Ending, unrolls::Unrolls};
use tch::Tensor;

use crate::{
    algorithms::q_learning::QNetwork,
    error::Result,
    host,
    nn::{Mode, Observations, Sequences},
    parameters::ParameterGroup,
    tensors,
};

/// Returns the number of steps in the burn-in of each item, and the number in the rest.
pub fn part_lengths(items: &Unrolls, burn_in: usize) -> impl Iterator<Item = [usize; 2]> {
    let present = |endings: &[Ending]| endings.iter().take_while(|&&ending| ending != Ending::Absent).count();
    items.endings.chunks(items.schema.length).map(move |it| [present(&it[..burn_in]), present(&it[burn_in..])])
}

/// One part of every item, without padding: one row for each observation.
struct Part {
    observations: Observations,
    context: Tensor,
    /// Their state is the stored one.
    sequences: Sequences,
}

tensors!(Part { observations, context, sequences });

/// The rows of a [`Part`] on the host.
#[derive(Default)]
struct PartRows<'a> {
    observations: Vec<&'a [u8]>,
    previous: Vec<Option<(f32, f32)>>,
    /// Each row's item, and its index in that item's part.
    places: Vec<(usize, usize)>,
}

impl PartRows<'_> {
    fn upload(&self, network: &QNetwork, stored_state: &Tensor) -> Result<Part> {
        let (preprocessor, items) = (&network.preprocessor, stored_state.size2()?.0 as usize);
        let length = self.places.iter().map(|(_, index)| index + 1).max().unwrap_or(1);
        // An item lies within one episode, so the state is never reset.
        let mut sequences =
            Sequences::new(stored_state.shallow_clone(), &vec![true; items * length], 0, preprocessor.backend)?;
        let positions = self.places.iter().map(|(item, index)| item * length + index);
        sequences.positions = Some(host::index(positions, preprocessor.backend.device)?);
        let observations = preprocessor.upload(&self.observations)?;
        Ok(Part { observations, context: network.context(&self.previous)?, sequences })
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
        let features = network.encode(parameters, &network.preprocessor.prepare(&self.observations)?, mode)?;
        network.recur(parameters, &features, &self.context, &self.sequences.with_state(state)?)
    }
}

pub struct SequenceBatch {
    /// The burn-in, if any item has one. The index selects each item's state after it, from the stored states followed by
    /// the states after the part's rows.
    burn_in: Option<(Part, Tensor)>,
    /// Each item's trained steps, and then the observation that follows them.
    trained: Part,
}

tensors!(SequenceBatch { burn_in, trained });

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
        let stored_state = network.preprocessor.tensor(&items.state)?.f_view([count as i64, -1])?;
        let burn_in = match parts[0].places.is_empty() {
            true => None,
            false => Some((
                parts[0].upload(network, &stored_state)?,
                host::index(state_rows.into_iter(), network.preprocessor.backend.device)?,
            )),
        };
        Ok(Self { burn_in, trained: parts[1].upload(network, &stored_state)? })
    }

    /// Returns the actions that the mask forbids, for each row of [`values`](Self::values).
    pub fn forbidden(&self) -> Option<&Tensor> {
        self.trained.observations.forbidden.as_ref()
    }

    /// Burns in without a gradient, and returns the action values of each trained step and of the observation after each
    /// item's last.
    pub fn values(&self, network: &QNetwork, parameters: &ParameterGroup, mode: Mode) -> Result<Tensor> {
        let mut state = self.trained.sequences.state.shallow_clone();
        if let Some((part, state_rows)) = &self.burn_in {
            let (_, states) =
                tch::no_grad(|| part.unroll(network, parameters, state.shallow_clone(), Mode::Evaluation))?;
            state = Tensor::f_cat(&[state, states], 0)?.f_index_select(0, state_rows)?;
        }
        network.heads(parameters, &self.trained.unroll(network, parameters, state, mode)?.0)
    }
}
