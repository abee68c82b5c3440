//! Lays a rank's share of a batch out by time, as the tensors from which `rljob/host/training.py` makes a `Batch`.

use bytemuck::cast_slice;
use rljob_agent::{error::Result, host};
use rljob_config::Settings;
use rljob_core::{env::Ending, unrolls::Unrolls};
use rljob_replay::{TRUNCATED, WEIGHT, stored_column};
use tch::{Device, Tensor};

use crate::observations::ObservationUploader;

/// Returns the tensors by name. A step of padding has the example as its observation, and zeros otherwise.
pub fn upload(
    unrolls: &Unrolls,
    settings: &Settings,
    uploader: &ObservationUploader,
    device: Device,
) -> Result<Vec<(&'static str, Tensor)>> {
    let (length, count) = (unrolls.schema.length, unrolls.count());
    // Each step's index in `unrolls`, in order of time.
    let steps: Vec<usize> = (0..length).flat_map(|time| (0..count).map(move |row| row * length + time)).collect();
    let view = View { unrolls, settings };
    let shaped = |tensor: Tensor, columns: i64| tensor.f_view([columns, length as i64, count as i64]);

    let flags: [&dyn Fn(usize) -> bool; 4] = [
        &|step| view.is_present(step),
        &|step| unrolls.endings[step].is_terminal(),
        &|step| view.is_truncated(step),
        &|step| view.is_first(step),
    ];
    let flags: Vec<_> = flags.iter().flat_map(|flag| steps.iter().map(move |&step| flag(step))).collect();
    let numbers: [&dyn Fn(usize) -> f32; 3] =
        [&|step| view.reward(step), &|step| view.previous_reward(step), &|step| view.weight(step)];
    let numbers: Vec<_> = numbers.iter().flat_map(|number| steps.iter().map(move |&step| number(step))).collect();

    let width = unrolls.schema.action_width;
    let mut actions = vec![0f32; 2 * steps.len() * width];
    let chosen =
        steps.iter().map(|&step| view.action(step)).chain(steps.iter().map(|&step| view.previous_action(step)));
    for (target, action) in actions.chunks_mut(width).zip(chosen) {
        action.iter().for_each(|action| target.copy_from_slice(action));
    }

    let gather = |rows: &[&[u8]]| host::matrix(rows, rows[0].len(), device, |from, to| to.copy_from_slice(from));
    let column = stored_column(&unrolls.schema).expect("an agent in Python has one");
    let (extras, no_extras) = (unrolls.extras.get::<u8>(&column.name), vec![0; column.width]);
    let extras_of = |&step: &usize| match view.is_present(step) {
        true => &extras[step * column.width..][..column.width],
        false => &no_extras[..],
    };
    let (observations, next_rows) = observation_rows(unrolls, &steps, &uploader.example);
    let present: Vec<_> = (0..unrolls.steps()).map(|step| view.is_present(step)).collect();
    let mut tensors = vec![
        ("observations", uploader.upload(&observations, device)?),
        ("next_rows", host::index(next_rows.into_iter(), device)?),
        ("actions", host::vector(&actions, device)?.f_view([2, length as i64, count as i64, -1])?),
        ("flags", shaped(host::vector(&flags, device)?, 4)?),
        ("numbers", shaped(host::vector(&numbers, device)?, 3)?),
        ("extras", gather(&steps.iter().map(extras_of).collect::<Vec<_>>())?),
        ("present", Tensor::f_from_slice(&present)?.f_view([count as i64, -1])?),
    ];
    if !unrolls.state.is_empty() {
        tensors.push(("state", host::vector::<u8>(cast_slice(&unrolls.state), device)?.f_view([count as i64, -1])?));
    }
    Ok(tensors)
}

/// Returns the observation of each of `steps`, followed by the next observations that are not among those. Also returns
/// the row of each step's next observation.
fn observation_rows<'a>(unrolls: &'a Unrolls, steps: &[usize], example: &'a [u8]) -> (Vec<&'a [u8]>, Vec<usize>) {
    let (length, bytes) = (unrolls.schema.length, unrolls.schema.observation_bytes);
    let observation =
        |step: usize, ahead: usize| &unrolls.observations[(step + step / length + ahead) * bytes..][..bytes];
    let mut finals = unrolls.final_observations.chunks(bytes);
    let finals: Vec<_> =
        unrolls.endings.iter().map(|ending| ending.has_final_observation().then(|| finals.next()).flatten()).collect();

    let own = |&step: &usize| if unrolls.endings[step] == Ending::Absent { example } else { observation(step, 0) };
    let mut rows: Vec<_> = steps.iter().map(own).collect();
    // In an item of replay, the final observation follows its step. Elsewhere, the next episode's first one does.
    let is_replayed = unrolls.schema.extras.iter().any(|column| column.name == WEIGHT);
    let mut next_rows = Vec::with_capacity(steps.len());
    for (row, &step) in steps.iter().enumerate() {
        let is_followed = (step + 1) % length != 0 && unrolls.endings[step + 1] != Ending::Absent;
        next_rows.push(match (unrolls.endings[step], finals[step]) {
            (Ending::Absent, _) => row,
            (Ending::Terminated, _) if !is_replayed => row,
            (Ending::Continues, _) if is_followed => row + unrolls.count(),
            (_, last) => {
                rows.push(last.unwrap_or(observation(step, 1)));
                rows.len() - 1
            }
        });
    }
    (rows, next_rows)
}

/// Reads the steps of collected unrolls and of items from replay alike.
struct View<'a> {
    unrolls: &'a Unrolls,
    settings: &'a Settings,
}

impl View<'_> {
    fn is_present(&self, step: usize) -> bool {
        self.unrolls.endings[step] != Ending::Absent
    }

    /// Returns the step's unroll if the step is the first of it.
    fn starts_unroll(&self, step: usize) -> Option<usize> {
        let length = self.unrolls.schema.length;
        step.is_multiple_of(length).then_some(step / length)
    }

    fn is_first(&self, step: usize) -> bool {
        match self.starts_unroll(step) {
            Some(row) => self.unrolls.context.is_first[row],
            None => self.unrolls.endings[step - 1].ends() || !self.is_present(step),
        }
    }

    fn is_truncated(&self, step: usize) -> bool {
        match self.settings.replay {
            Some(_) => self.unrolls.extras.get::<u8>(TRUNCATED)[step] != 0,
            None => self.unrolls.endings[step] == Ending::Truncated,
        }
    }

    /// Clips and scales a reward, unless replay has done so.
    fn shape(&self, reward: f32) -> f32 {
        if self.settings.replay.is_some() { reward } else { self.settings.training.shape_reward(reward) as f32 }
    }

    fn reward(&self, step: usize) -> f32 {
        if self.is_present(step) { self.shape(self.unrolls.rewards[step]) } else { 0. }
    }

    fn previous_reward(&self, step: usize) -> f32 {
        match self.starts_unroll(step) {
            _ if self.is_first(step) => 0.,
            Some(row) => self.shape(self.unrolls.context.previous_rewards[row]),
            None => self.reward(step - 1),
        }
    }

    fn weight(&self, step: usize) -> f32 {
        match self.settings.replay {
            _ if !self.is_present(step) => 0.,
            Some(_) => self.unrolls.extras.get::<f32>(WEIGHT)[step],
            None => 1.,
        }
    }

    fn action(&self, step: usize) -> Option<&[f32]> {
        let width = self.unrolls.schema.action_width;
        self.is_present(step).then(|| &self.unrolls.actions[step * width..][..width])
    }

    fn previous_action(&self, step: usize) -> Option<&[f32]> {
        let width = self.unrolls.schema.action_width;
        match self.starts_unroll(step) {
            _ if self.is_first(step) => None,
            Some(row) => Some(&self.unrolls.context.previous_actions[row * width..][..width]),
            None => self.action(step - 1),
        }
    }
}
