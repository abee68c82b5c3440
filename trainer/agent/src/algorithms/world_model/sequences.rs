//! Replayed sequences on the device, and the latent states that the model finds for them.
//!
//! A sequence of `L` steps has `L + 1` *positions*, one for each observation. The reward and the end of an episode belong
//! to the position that they lead to. Most tensors have one *row* for each position that is not padding, in order of
//! time. A *grid* is `[positions, sequences, ...]`, with zeros for padding.

use rljob_core::{
    env::Ending,
    seed::{Key, Rng},
    unrolls::Unrolls,
};
use tch::Tensor;

use super::perception::{Latent, Perception};
use crate::{backend::Backend, error::Result, host, parameters::ParameterGroup};

/// The key of each row's random numbers. It depends only on the row's place in the job's batch.
#[derive(Debug)]
pub struct RowKeys(Vec<Key>, Backend);

impl RowKeys {
    pub fn rows(&self) -> usize {
        self.0.len()
    }

    /// Returns `[rows, ...]`, with the numbers that `draw` appends for each row from the `stream` of its key.
    pub fn noise(&self, stream: u64, draw: impl Fn(&mut Rng, &mut Vec<f64>)) -> Result<Tensor> {
        let (Self(keys, backend), mut values) = (self, Vec::new());
        keys.iter().for_each(|key| draw(&mut key.child(stream).rng(), &mut values));
        let values: Vec<_> = values.into_iter().map(|value| value as f32).collect();
        Ok(host::vector(&values, backend.device)?.f_to_kind(backend.kind)?.f_view([keys.len() as i64, -1])?)
    }
}

/// The replayed states from which imagination starts, with no gradient.
pub struct Starts {
    pub latent: Latent,
    pub keys: RowKeys,
    /// `[starts]`: the number of rows that each stands for.
    pub shares: Tensor,
}

#[derive(Debug)]
pub struct Sequences {
    /// The [prepared](crate::nn::InputLayout::prepare) streams of the observations.
    pub inputs: Vec<Tensor>,
    /// `[rows, outputs]`: the logits that each observation's mask forbids.
    pub forbidden: Option<Tensor>,
    /// `[rows]`.
    pub rewards: Tensor,
    /// `[rows]`: 0 at a terminal state, and otherwise 1.
    pub continues: Tensor,
    pub keys: RowKeys,
    /// Each row's position, and the number of positions of its sequence.
    positions: Vec<(usize, usize)>,
    /// `[rows, action_width]`: the action that led to each position but the first.
    pub actions: Tensor,
    /// `[sequences, state_size]`: the policy's state before the first position, which holds the action that led to it.
    state: Tensor,
    /// The place of each row in a flattened grid, and the grid's shape.
    places: Tensor,
    shape: [i64; 2],
    backend: Backend,
}

/// The latent state of each row, after its observation.
pub struct Observed {
    pub latent: Latent,
    /// The probabilities from which `z` was drawn.
    pub posterior: Tensor,
}

impl Sequences {
    /// `items` must not be empty. Item `i` draws its numbers from `key.child(first_item + i)`.
    pub fn upload(
        perception: &Perception,
        items: &Unrolls,
        key: Key,
        first_item: usize,
        backend: Backend,
    ) -> Result<Self> {
        let (length, bytes, width) = (items.schema.length, items.schema.observation_bytes, items.schema.action_width);
        let count_steps = |endings: &[Ending]| endings.iter().take_while(|&&it| it != Ending::Absent).count();
        let steps: Vec<_> = items.endings.chunks(length).map(count_steps).collect();
        let positions = steps.iter().max().map_or(0, |steps| steps + 1);
        let grid = (0..positions).flat_map(|position| (0..steps.len()).map(move |item| (position, item)));
        let rows: Vec<_> = grid.filter(|&(position, item)| position <= steps[item]).collect();

        let (mut observations, mut rewards, mut continues, mut actions) =
            (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        for &(position, item) in &rows {
            let step = position.checked_sub(1).map(|step| item * length + step);
            observations.push(&items.observations[(item * (length + 1) + position) * bytes..][..bytes]);
            rewards.push(step.map_or(items.context.previous_rewards[item], |step| items.rewards[step]));
            continues.push(f32::from(!step.is_some_and(|step| items.endings[step].is_terminal())));
            actions.extend((0..width).map(|index| step.map_or(0., |step| items.actions[step * width + index])));
        }
        let upload =
            |values: &[f32]| -> Result<Tensor> { Ok(host::vector(values, backend.device)?.f_to_kind(backend.kind)?) };
        let observations = perception.inputs.upload(&observations, &[], backend.device)?;
        let keys = rows.iter().map(|&(position, item)| key.child((first_item + item) as u64).child(position as u64));
        Ok(Self {
            inputs: perception.inputs.prepare(&observations, backend)?,
            forbidden: observations.forbidden,
            rewards: upload(&rewards)?,
            continues: upload(&continues)?,
            keys: RowKeys(keys.collect(), backend),
            positions: rows.iter().map(|&(position, item)| (position, steps[item] + 1)).collect(),
            actions: upload(&actions)?.f_view([-1, width as i64])?,
            state: upload(&items.state)?.f_view([steps.len() as i64, -1])?,
            places: host::index(rows.iter().map(|&(position, item)| position * steps.len() + item), backend.device)?,
            shape: [positions as i64, steps.len() as i64],
            backend,
        })
    }

    pub fn rows(&self) -> usize {
        self.keys.rows()
    }

    /// Returns the last of every `stride` positions of each sequence, or the very last of a sequence that has fewer.
    pub fn starts(&self, latent: &Latent, stride: usize) -> Result<Starts> {
        let Backend { device, kind, .. } = self.backend;
        let is_start = |&(_, &(position, length)): &(usize, &(usize, usize))| (position + 1) % stride.min(length) == 0;
        let share = |length: usize| length as f64 / (length / stride).max(1) as f64;
        let starts = self.positions.iter().enumerate().filter(is_start);
        let (rows, shares): (Vec<_>, Vec<_>) = starts.map(|(row, &(_, length))| (row, share(length))).unzip();
        let index = host::index(rows.iter().copied(), device)?;
        let select = |values: &Tensor| values.f_detach()?.f_index_select(0, &index);
        Ok(Starts {
            latent: Latent { h: select(&latent.h)?, z: select(&latent.z)? },
            keys: RowKeys(rows.iter().map(|&row| self.keys.0[row]).collect(), self.backend),
            shares: host::vector(&shares, device)?.f_to_kind(kind)?,
        })
    }

    pub fn to_grid(&self, rows: &Tensor) -> Result<Tensor> {
        let shape = [&self.shape[..], &rows.size()[1..]].concat();
        let zeros = Tensor::f_zeros(shape.as_slice(), (rows.f_kind()?, rows.device()))?;
        Ok(zeros.f_flatten(0, 1)?.f_index_copy(0, &self.places, rows)?.f_view(shape.as_slice())?)
    }

    pub fn to_rows(&self, grid: &Tensor) -> Result<Tensor> {
        Ok(grid.f_flatten(0, 1)?.f_index_select(0, &self.places)?)
    }

    /// Runs the model along the sequences. It draws from stream 0 of each row's key.
    pub fn observe(&self, perception: &Perception, parameters: &ParameterGroup) -> Result<Observed> {
        let by_position = |rows: &Tensor| -> Result<Vec<Tensor>> { Ok(self.to_grid(rows)?.f_unbind(0)?) };
        let encoded = by_position(&perception.encoder.forward(parameters, &self.inputs)?)?;
        let latents = perception.dimensions.latents;
        let noise =
            by_position(&self.keys.noise(0, |rng, values| values.extend((0..latents).map(|_| rng.uniform())))?)?;
        let mut actions = by_position(&perception.actions.features(&self.actions)?)?;
        let mut latent;
        (latent, actions[0], _) = perception.unpack_state(&self.state)?;

        let mut columns: [Vec<Tensor>; 3] = Default::default();
        for ((encoded, action), noise) in encoded.iter().zip(&actions).zip(&noise) {
            let h = perception.advance(parameters, &latent, action)?;
            let posterior = perception.posterior(parameters, &h, encoded)?;
            latent = Latent { h, z: perception.latents.sample(&posterior, Some(noise))? };
            columns
                .iter_mut()
                .zip([&latent.h, &latent.z, &posterior])
                .for_each(|(all, it)| all.push(it.shallow_clone()));
        }
        let [h, z, posterior] = columns.map(|column| self.to_rows(&Tensor::f_stack(&column, 0)?));
        Ok(Observed { latent: Latent { h: h?, z: z? }, posterior: posterior? })
    }
}
