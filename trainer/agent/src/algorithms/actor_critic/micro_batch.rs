//! Some whole unrolls on the device, with all that their returns need. Nothing here copies from the host.

use tch::{Kind, Tensor};

use super::{
    losses::Scalars,
    model::{DeviceSteps, Evaluation, Model},
    returns::Trajectory,
};
use crate::{
    error::Result,
    nn::{Mode, Observations, Sequences},
    tensors,
};

/// The observations that follow the rows whose next observation has no row.
pub struct Bootstrap {
    pub observations: Observations,
    /// With memory, the row that each observation follows.
    pub rows: Option<Tensor>,
}

tensors!(Bootstrap { observations, rows });

impl Bootstrap {
    /// Returns the value head's outputs. `states` has the recurrent state after each row.
    pub fn values(&self, model: &Model, states: Option<&Tensor>) -> Result<Tensor> {
        let states = states.zip(self.rows.as_ref()).map(|(states, rows)| states.f_index_select(0, rows)).transpose()?;
        Ok(model.forward(&self.observations, states.map(Sequences::single_steps).as_ref(), Mode::Evaluation)?.values)
    }
}

pub struct MicroBatch {
    pub steps: DeviceSteps,
    /// The [`step_table`](super::batch::Batch::step_table).
    pub table: Tensor,
    pub bootstrap: Option<Bootstrap>,
}

tensors!(MicroBatch { steps, table, bootstrap });

impl MicroBatch {
    /// Runs the model. Also returns the inputs of the returns.
    pub fn evaluate<'m>(
        &self,
        model: &'m Model,
        scalars: &Scalars,
        mode: Mode,
    ) -> Result<(Evaluation<'m>, Trajectory)> {
        let evaluation = model.evaluate(&self.steps, mode)?;
        let _guard = tch::no_grad_guard();
        let values = scalars.denormalize(&evaluation.values)?;
        let mut all_values = vec![Tensor::f_zeros([1], (Kind::Double, model.backend.device))?, values.shallow_clone()];
        if let Some(bootstrap) = &self.bootstrap {
            all_values.push(scalars.denormalize(&bootstrap.values(model, evaluation.states.as_ref())?)?);
        }
        let table = self.table.f_view([4, -1])?.f_unbind(0)?;
        let [rewards, continues, behavior_log_probs, next_indices] = table.try_into().expect("the table has four rows");
        let trajectory = Trajectory {
            rewards,
            values,
            next_values: Tensor::f_cat(&all_values, 0)?.f_take(&next_indices.f_to_kind(Kind::Int64)?)?,
            continues,
            log_ratios: evaluation.log_probs.f_sub(&behavior_log_probs)?,
            unroll_length: model.network.schema.length,
            backend: model.backend,
        };
        Ok((evaluation, trajectory))
    }
}
