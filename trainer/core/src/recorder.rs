//! Builds a group's unrolls step by step, wherever its inference runs.

use crate::{
    BoxError,
    env::{Ending, Transitions},
    episodes::Episode,
    policy::{Decisions, Policy},
    seed::Key,
    turns::{Move, Turns},
    unrolls::{Shape, Unrolls, WrongSize},
};

/// Zeroes the recurrent state of each environment whose episode has ended.
pub fn forget_ended(state: &mut [f32], endings: &[Ending]) {
    let size = state.len() / endings.len();
    for (row, _) in endings.iter().enumerate().filter(|(_, ending)| ending.ends()) {
        state[row * size..][..size].fill(0.);
    }
}

/// Copies row `i` of `rows` to place `step` of unroll `i`.
fn scatter<T: Copy>(unrolls: &mut [T], rows: &[T], count: usize, step: usize) {
    let size = rows.len() / count;
    for (unroll, row) in unrolls.chunks_exact_mut(unrolls.len() / count).zip(rows.chunks_exact(size)) {
        if let [value] = row {
            unroll[step] = *value;
        } else {
            unroll[step * size..][..size].copy_from_slice(row);
        }
    }
}

/// [`Inference::decide`] and [`observe`](Self::observe) alternate until it is complete.
#[derive(Debug)]
pub struct Recorder {
    unrolls: Unrolls,
    /// The steps whose results are in.
    step: usize,
    keys: Vec<Key>,
    observations: Vec<u8>,
    state: Vec<f32>,
    actions: Vec<f32>,
    /// Each final observation with its unroll, in order of time.
    finals: Vec<(usize, Vec<u8>)>,
    turns: Option<Turns>,
}

impl Recorder {
    /// One unroll for each key, of which there must be some. An empty `state` stands for zeros.
    pub fn new(shape: Shape, keys: Vec<Key>, observations: &[u8], state: &[f32]) -> Result<Self, WrongSize> {
        WrongSize::check("observations", observations.len(), keys.len() * shape.observation_bytes)?;
        let mut unrolls = Unrolls::zeroed(shape, keys.len());
        if !state.is_empty() {
            WrongSize::check("state", state.len(), unrolls.state.len())?;
            unrolls.state.copy_from_slice(state);
        }
        scatter(&mut unrolls.observations, observations, keys.len(), 0);
        let (state, observations) = (unrolls.state.clone(), observations.to_vec());
        Ok(Self { unrolls, step: 0, keys, observations, state, actions: Vec::new(), finals: Vec::new(), turns: None })
    }

    /// For a [turn-based game](crate::turns), with the moves whose results the last unrolls did not get.
    pub fn taking_turns(mut self, pending: Vec<Move>) -> Result<Self, WrongSize> {
        Ok(Self { turns: Some(Turns::new(&mut self.unrolls, pending)?), ..self })
    }

    /// Each row's latest move, in a turn-based game.
    pub fn moves(&self) -> &[Move] {
        self.turns.as_ref().map_or(&[], |turns| &turns.moves)
    }

    pub fn count(&self) -> usize {
        self.keys.len()
    }

    /// The steps whose results are still to come.
    pub fn remaining(&self) -> usize {
        self.unrolls.shape.length - self.step
    }

    /// The actions that were last decided.
    pub fn actions(&self) -> &[f32] {
        &self.actions
    }

    /// The recurrent state for the next decision.
    pub fn state(&self) -> &[f32] {
        &self.state
    }

    /// Records what the last actions led to.
    pub fn observe(&mut self, observations: &[u8], transitions: &Transitions) -> Result<(), WrongSize> {
        let (count, size) = (self.count(), self.unrolls.shape.observation_bytes);
        WrongSize::check("observations", observations.len(), count * size)?;
        transitions.check(count, size)?;
        if let Some(turns) = &mut self.turns {
            turns.observe(&mut self.unrolls, observations, transitions);
        } else {
            WrongSize::check("pending steps", transitions.endings.contains(&Ending::Pending).into(), 0)?;
            scatter(&mut self.unrolls.rewards, &transitions.rewards, count, self.step);
            scatter(&mut self.unrolls.endings, &transitions.endings, count, self.step);
            scatter(&mut self.unrolls.observations, observations, count, self.step + 1);
        }
        self.observations.copy_from_slice(observations);

        let truncated = transitions.endings.iter().enumerate().filter(|(_, ending)| **ending == Ending::Truncated);
        let finals = transitions.final_observations.chunks_exact(size);
        self.finals.extend(finals.zip(truncated).map(|(last, (unroll, _))| (unroll, last.to_vec())));
        let step = self.step as u32;
        self.unrolls.episodes.extend(transitions.episodes.iter().map(|episode| Episode { step, ..episode.clone() }));
        forget_ended(&mut self.state, &transitions.endings);
        self.step += 1;
        Ok(())
    }

    pub fn finish(mut self) -> Unrolls {
        assert_eq!(self.remaining(), 0, "the unrolls are complete");
        self.finals.sort_by_key(|(unroll, _)| *unroll);
        self.finals.into_iter().for_each(|(_, last)| self.unrolls.final_observations.extend(last));
        self.unrolls
    }

    /// Takes the policy's answer for each row: an action, its log-probability and the next recurrent state.
    fn decide(&mut self, actions: &[f32], log_probs: &[f32], state: &[f32], version: u64) {
        let (count, Shape { length, action_width, state_size, .. }) = (self.count(), self.unrolls.shape);
        actions.clone_into(&mut self.actions);
        let Some(turns) = &mut self.turns else {
            self.state.copy_from_slice(state);
            scatter(&mut self.unrolls.actions, actions, count, self.step);
            scatter(&mut self.unrolls.log_probs, log_probs, count, self.step);
            return self.unrolls.versions[self.step..].iter_mut().step_by(length).for_each(|slot| *slot = version);
        };
        for (row, (action, &log_prob)) in actions.chunks(action_width).zip(log_probs).enumerate() {
            let own = &mut self.state[row * state_size..][..state_size];
            if turns.decide(Move { row, state: own.to_vec(), action: action.to_vec(), log_prob, version }) {
                own.copy_from_slice(&state[row * state_size..][..state_size]);
            }
        }
    }
}

/// Runs a policy once for any number of groups. It keeps its buffers between batches.
#[derive(Debug, Default)]
pub struct Inference {
    observations: Vec<u8>,
    keys: Vec<Key>,
    state: Vec<f32>,
    decisions: Decisions,
    most_rows: Option<usize>,
}

impl Inference {
    /// It gives its policy at most `rows` observations in one call, however large a group is.
    pub fn in_parts_of(rows: usize) -> Self {
        Self { most_rows: Some(rows), ..Self::default() }
    }

    /// Chooses and records each group's next actions. `version` is that of the policy's weights.
    pub fn decide(
        &mut self,
        policy: &mut dyn Policy,
        version: u64,
        groups: &mut [&mut Recorder],
    ) -> Result<(), BoxError> {
        let Self { observations, keys, state, decisions, most_rows } = self;
        observations.clear();
        keys.clear();
        state.clear();
        decisions.actions.clear();
        decisions.log_probs.clear();
        for group in groups.iter() {
            observations.extend_from_slice(&group.observations);
            keys.extend(group.keys.iter().map(|key| key.child(group.step as u64)));
            state.extend_from_slice(&group.state);
        }
        let count = keys.len();
        let part = most_rows.unwrap_or(count).max(1);
        for first in (0..count).step_by(part) {
            let rows = |values: usize| first * (values / count)..count.min(first + part) * (values / count);
            let (bytes, numbers) = (rows(observations.len()), rows(state.len()));
            policy.act(&observations[bytes], &keys[rows(count)], &mut state[numbers], decisions)?;
        }

        let mut first = 0;
        for group in groups {
            let (count, Shape { action_width, state_size, .. }) = (group.count(), group.unrolls.shape);
            let rows = |size: usize| first * size..(first + count) * size;
            let (actions, log_probs) = (&decisions.actions[rows(action_width)], &decisions.log_probs[rows(1)]);
            group.decide(actions, log_probs, &state[rows(state_size)], version);
            first += count;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::env::Ending::{Absent, Continues, Pending, Terminated, Truncated};

    const SHAPE: Shape = Shape { length: 2, observation_bytes: 1, action_width: 1, state_size: 1 };

    /// Acts its observation, counts steps in its state, and gives the count before as the log-probability.
    struct Counter;

    impl Policy for Counter {
        fn state_size(&self) -> usize {
            1
        }
        fn most_rows(&self) -> usize {
            1
        }
        fn load(&mut self, _: &[f32]) -> Result<(), BoxError> {
            Ok(())
        }
        fn act(&mut self, seen: &[u8], _: &[Key], state: &mut [f32], out: &mut Decisions) -> Result<(), BoxError> {
            out.actions.extend(seen.iter().map(|&byte| f32::from(byte)));
            out.log_probs.extend_from_slice(state);
            state.iter_mut().for_each(|count| *count += 1.);
            Ok(())
        }
    }

    fn transitions(endings: [Ending; 2], finals: &[u8], returns: &[f64]) -> Transitions {
        let ended = (0..2).filter(|&row| endings[row].ends());
        let episodes = ended.zip(returns).map(|(row, &total)| Episode { row, total, ..Episode::default() }).collect();
        Transitions {
            rewards: vec![0.5, 1.5],
            endings: endings.to_vec(),
            final_observations: finals.to_vec(),
            episodes,
        }
    }

    #[test]
    fn steps_become_unrolls_with_state_reset_and_endings_in_unroll_order() {
        let mut other = Recorder::new(SHAPE, vec![Key(9)], &[99], &[]).unwrap();
        let mut group = Recorder::new(SHAPE, vec![Key(0), Key(1)], &[10, 20], &[5., 7.]).unwrap();
        let mut inference = Inference::default();
        inference.decide(&mut Counter, 3, &mut [&mut other, &mut group]).unwrap();
        assert_eq!((other.actions(), group.actions()), (&[99.][..], &[10., 20.][..]));
        group.observe(&[11, 21], &transitions([Continues, Truncated], &[29], &[200.])).unwrap();
        inference.decide(&mut Counter, 4, &mut [&mut group]).unwrap();
        group.observe(&[12, 22], &transitions([Truncated, Terminated], &[19], &[100., 201.])).unwrap();

        let unrolls = group.finish();
        assert_eq!(unrolls.observations, [10, 11, 12, 20, 21, 22]);
        assert_eq!(unrolls.actions, [10., 11., 20., 21.]);
        assert_eq!(unrolls.log_probs, [5., 6., 7., 0.]);
        assert_eq!(unrolls.rewards, [0.5, 0.5, 1.5, 1.5]);
        assert_eq!(unrolls.versions, [3, 4, 3, 4]);
        assert_eq!(unrolls.state, [5., 7.]);
        assert_eq!(unrolls.final_observations, [19, 29]);
        let ends =
            |unrolls: &Unrolls| unrolls.episodes.iter().map(|it| (it.row, it.step, it.total)).collect::<Vec<_>>();
        assert_eq!(ends(&unrolls), [(1, 0, 200.), (0, 1, 100.), (1, 1, 201.)]);
        assert_eq!(ends(&unrolls.slice(1..2)), [(0, 0, 200.), (0, 1, 201.)]);

        let mut joined = unrolls.slice(0..1);
        assert_eq!(joined.check(1), Ok(()));
        joined.extend(&unrolls, 1..2);
        joined.episodes.sort_by_key(|episode| episode.step);
        assert_eq!(joined, unrolls);
    }

    #[test]
    fn a_move_is_recorded_with_the_result_that_comes_later_even_in_the_next_unroll() {
        let (mut inference, keys) = (Inference::default(), vec![Key(0); 2]);
        let mut step = |group: &mut Recorder, version, seen: [u8; 2], endings| {
            inference.decide(&mut Counter, version, &mut [&mut *group]).unwrap();
            group.observe(&seen, &transitions(endings, &[], &[])).unwrap();
        };
        let mut first = Recorder::new(SHAPE, keys.clone(), &[10, 0], &[5., 0.]).unwrap().taking_turns(vec![]).unwrap();
        step(&mut first, 3, [10, 20], [Pending, Absent]);
        step(&mut first, 4, [11, 20], [Continues, Pending]);
        let (pending, state) = (first.moves()[1..].to_vec(), first.state().to_vec());
        let unrolls = first.finish();
        assert_eq!((unrolls.check(2), &unrolls.endings[..]), (Ok(()), &[Continues, Absent, Absent, Absent][..]));
        assert_eq!(unrolls.observations[..2], [10, 11]);
        assert_eq!((unrolls.actions[0], unrolls.log_probs[0], unrolls.versions[0]), (10., 5., 3));

        // Waiting has not advanced the recurrent state.
        assert_eq!(state, [6., 1.]);
        let mut second = Recorder::new(SHAPE, keys, &[11, 20], &state).unwrap().taking_turns(pending).unwrap();
        step(&mut second, 5, [11, 21], [Pending, Continues]);
        step(&mut second, 5, [12, 0], [Terminated, Terminated]);
        let unrolls = second.finish();
        assert_eq!(unrolls.endings, [Terminated, Absent, Continues, Terminated]);
        assert_eq!((unrolls.state, &unrolls.observations[3..5]), (vec![6., 0.], &[20, 21][..]));
        assert_eq!((unrolls.actions, unrolls.log_probs), (vec![11., 0., 20., 21.], vec![6., 0., 0., 1.]));
        assert_eq!((unrolls.versions, unrolls.rewards), (vec![5, 0, 4, 5], vec![0.5, 0., 1.5, 1.5]));
    }

    #[test]
    fn a_group_that_is_decided_in_parts_gets_the_same_actions_and_state() {
        let [whole, parts] = [Inference::default(), Inference::in_parts_of(2)].map(|mut inference| {
            let mut group = Recorder::new(SHAPE, vec![Key(0); 3], &[10, 20, 30], &[5., 7., 9.]).unwrap();
            inference.decide(&mut Counter, 0, &mut [&mut group]).unwrap();
            (group.actions().to_vec(), group.state().to_vec())
        });
        assert_eq!(whole, parts);
    }

    #[test]
    fn rejects_a_truncation_without_its_final_observation() {
        let mut group = Recorder::new(SHAPE, vec![Key(0), Key(1)], &[10, 20], &[]).unwrap();
        let error = group.observe(&[11, 21], &transitions([Truncated, Continues], &[], &[1.])).unwrap_err();
        assert_eq!(error, WrongSize { what: "final_observations", found: 0, expected: 1 });
    }
}
