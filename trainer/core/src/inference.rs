//! Runs a policy on the rows of several groups of environments as one batch.

use crate::{
    columns::Columns,
    context::StepContext,
    error::{BoxError, WrongSize},
    policy::{Policy, PolicyInput, PolicyOutput},
    recorder::Recorder,
    seed::Key,
};

/// The buffers in which groups are gathered. They are reused from batch to batch.
#[derive(Debug, Default)]
pub struct BatchedInference {
    observations: Vec<u8>,
    keys: Vec<Key>,
    state: Vec<f32>,
    max_batch_size: Option<usize>,
}

impl BatchedInference {
    /// The policy gets at most `rows` observations in one call, however large a group is.
    pub fn with_max_batch_size(rows: usize) -> Self {
        Self { max_batch_size: Some(rows), ..Self::default() }
    }

    /// Chooses and records the next actions of each group. `version` is the version of the policy's weights.
    pub fn act(&mut self, policy: &mut dyn Policy, version: u64, groups: &mut [&mut Recorder]) -> Result<(), BoxError> {
        let Self { observations, keys, state, max_batch_size } = self;
        observations.clear();
        keys.clear();
        state.clear();
        let mut context = StepContext::default();
        let (has_stacks, mut stacks) = (groups.iter().all(|group| !group.latest_stacks().is_empty()), Vec::new());
        for group in groups.iter() {
            match has_stacks {
                true => stacks.extend_from_slice(group.latest_stacks()),
                false => group.pack_latest(observations),
            }
            keys.extend(group.step_keys());
            state.extend_from_slice(group.state());
            context.extend(&group.context, 0..group.count());
        }

        let schema = policy.schema().clone();
        let mut output = PolicyOutput { actions: Vec::new(), extras: Columns::zeros(&schema.extras, 0) };
        let batch_size = max_batch_size.unwrap_or(keys.len()).max(1);
        for start in (0..keys.len()).step_by(batch_size) {
            let end = keys.len().min(start + batch_size);
            let input = PolicyInput { observations: &[], context: &context.slice(start..end), keys: &keys[start..end] };
            let state = &mut state[start * schema.state_size..end * schema.state_size];
            let part = if has_stacks {
                policy.act_on_stacks(&stacks[start..end], input, state)?
            } else {
                let observations = &observations[start * schema.observation_bytes..end * schema.observation_bytes];
                policy.act(PolicyInput { observations, ..input }, state)?
            };
            WrongSize::check("the policy's actions", part.actions.len(), input.rows() * schema.action_width)?;
            part.extras.check(&schema.extras, input.rows())?;
            output.actions.extend_from_slice(&part.actions);
            output.extras.extend(&part.extras, 0..input.rows());
        }

        let mut first_row = 0;
        for group in groups {
            group.record_actions(&output, state, first_row, version);
            first_row += group.count();
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::sync::LazyLock;

    use super::*;
    use crate::{
        arrays::Values,
        columns::ColumnSpec,
        context::StepContext,
        env::{
            Ending::{self, Absent, Continues, Pending, Terminated, Truncated},
            Transitions,
        },
        episodes::Episode,
        error::WrongSize,
        frames::{FrameBlock, FrameStack},
        recorder::UnrollStart,
        turns::Move,
        unrolls::{Schema, Unrolls},
    };

    static SCHEMA: LazyLock<Schema> = LazyLock::new(|| Schema {
        length: 2,
        observation_bytes: 1,
        action_width: 1,
        state_size: 1,
        extras: [ColumnSpec::new::<f32>("count", 1), ColumnSpec::new::<f32>("context", 4)].into(),
    });

    /// Takes its observation as its action and counts steps in its state. It stores the count and its context as extras.
    struct Counter;

    impl Policy for Counter {
        fn schema(&self) -> &Schema {
            &SCHEMA
        }
        fn max_batch_size(&self) -> usize {
            1
        }
        fn load(&mut self, _: &[f32]) -> Result<(), BoxError> {
            Ok(())
        }
        fn act(&mut self, input: PolicyInput<'_>, state: &mut [f32]) -> Result<PolicyOutput, BoxError> {
            let StepContext { previous_actions, previous_rewards, is_first, env_ids, .. } = input.context;
            let context: Vec<_> = (0..input.rows())
                .flat_map(|row| {
                    [previous_actions[row], previous_rewards[row], is_first[row].into(), env_ids[row] as f32]
                })
                .collect();
            let extras = Columns::new(&SCHEMA.extras, vec![Values::from_slice(state), Values::from_slice(&context)]);
            state.iter_mut().for_each(|count| *count += 1.);
            Ok(PolicyOutput { actions: input.observations.iter().map(|&byte| byte.into()).collect(), extras })
        }
    }

    /// Environment ids count from 7.
    fn recorder(observations: &[u8], state: &[f32], pending: Option<Vec<Move>>) -> Recorder {
        let start = UnrollStart {
            keys: vec![Key(0); observations.len()],
            observations: observations.into(),
            context: StepContext::after_reset((7..).take(observations.len()), 1),
            state: state.into(),
            pending,
        };
        Recorder::new(&SCHEMA, start).unwrap()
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
        let mut other = recorder(&[99], &[], None);
        let mut group = recorder(&[10, 20], &[5., 7.], None);
        let mut inference = BatchedInference::default();
        inference.act(&mut Counter, 3, &mut [&mut other, &mut group]).unwrap();
        assert_eq!((other.actions(), group.actions()), (&[99.][..], &[10., 20.][..]));
        group.observe(&[11, 21], &transitions([Continues, Truncated], &[29], &[200.])).unwrap();
        inference.act(&mut Counter, 4, &mut [&mut group]).unwrap();
        group.observe(&[12, 22], &transitions([Truncated, Terminated], &[19], &[100., 201.])).unwrap();

        let unrolls = group.finish();
        assert_eq!(unrolls.observations, [10, 11, 12, 20, 21, 22]);
        assert_eq!(unrolls.actions, [10., 11., 20., 21.]);
        assert_eq!(unrolls.extras.get::<f32>("count"), [5., 6., 7., 0.]);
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
        let mut inference = BatchedInference::default();
        let mut step = |group: &mut Recorder, version, seen: [u8; 2], endings| {
            inference.act(&mut Counter, version, &mut [&mut *group]).unwrap();
            group.observe(&seen, &transitions(endings, &[], &[])).unwrap();
        };
        let mut first = recorder(&[10, 0], &[5., 0.], Some(vec![]));
        step(&mut first, 3, [10, 20], [Pending, Absent]);
        step(&mut first, 4, [11, 20], [Continues, Pending]);
        let (pending, state) = (first.moves()[1..].to_vec(), first.state().to_vec());
        let unrolls = first.finish();
        assert_eq!((unrolls.check(2), &unrolls.endings[..]), (Ok(()), &[Continues, Absent, Absent, Absent][..]));
        assert_eq!(unrolls.observations[..2], [10, 11]);
        assert_eq!((unrolls.actions[0], unrolls.extras.get::<f32>("count")[0], unrolls.versions[0]), (10., 5., 3));

        // Waiting has not advanced the recurrent state.
        assert_eq!(state, [6., 1.]);
        let mut second = recorder(&[11, 20], &state, Some(pending));
        step(&mut second, 5, [11, 21], [Pending, Continues]);
        step(&mut second, 5, [12, 0], [Terminated, Terminated]);
        let unrolls = second.finish();
        assert_eq!(unrolls.endings, [Terminated, Absent, Continues, Terminated]);
        assert_eq!((unrolls.state, &unrolls.observations[3..5]), (vec![6., 0.], &[20, 21][..]));
        assert_eq!(unrolls.actions, [11., 0., 20., 21.]);
        assert_eq!(unrolls.extras.get::<f32>("count"), [6., 0., 0., 1.]);
        // The second agent's second move follows the move that was pending, with the reward that came later.
        assert_eq!(unrolls.extras.get::<f32>("context")[12..], [20., 1.5, 0., 8.]);
        assert_eq!((unrolls.versions, unrolls.rewards), (vec![5, 0, 4, 5], vec![0.5, 0., 1.5, 1.5]));
    }

    #[test]
    fn a_group_that_is_inferred_in_parts_gets_the_same_actions_and_state() {
        let [whole, parts] =
            [BatchedInference::default(), BatchedInference::with_max_batch_size(2)].map(|mut inference| {
                let mut group = recorder(&[10, 20, 30], &[5., 7., 9.], None);
                inference.act(&mut Counter, 0, &mut [&mut group]).unwrap();
                (group.actions().to_vec(), group.state().to_vec())
            });
        assert_eq!(whole, parts);
    }

    #[test]
    fn a_policy_is_told_the_previous_action_and_reward_until_its_episode_ends() {
        let (mut inference, mut group) = (BatchedInference::with_max_batch_size(1), recorder(&[10, 20], &[], None));
        for observations in [[11, 21], [12, 22]] {
            inference.act(&mut Counter, 0, &mut [&mut group]).unwrap();
            group.observe(&observations, &transitions([Continues, Terminated], &[], &[])).unwrap();
        }
        let expected = [[0., 0., 1., 7.], [10., 0.5, 0., 7.], [0., 0., 1., 8.], [0., 0., 1., 8.]];
        assert_eq!(group.finish().extras.get::<f32>("context"), expected.as_flattened());
    }

    #[test]
    fn stacks_of_frames_give_the_same_unrolls_as_packed_observations_and_can_join_those() {
        let stacks = |bytes: &[u8]| FrameStack::split(&FrameBlock::new(bytes.to_vec().into(), 1), 1);
        let context = StepContext::after_reset(7..9, 1);
        let start = UnrollStart { keys: vec![Key(0); 2], context, ..UnrollStart::default() };
        let (mut shared, mut packed) =
            (Recorder::with_stacks(&SCHEMA, start, stacks(&[10, 20])).unwrap(), recorder(&[10, 20], &[], None));
        let (mut inference, results) = (BatchedInference::default(), transitions([Continues, Truncated], &[29], &[1.]));
        inference.act(&mut Counter, 0, &mut [&mut shared, &mut packed]).unwrap();
        assert!(shared.observe(&[], &results).is_err() && shared.observe_stacks(stacks(&[11]), &results).is_err());
        shared.observe_stacks(stacks(&[11, 21]), &results).unwrap();
        packed.observe_stacks(stacks(&[11, 21]), &results).unwrap();
        for group in [&mut shared, &mut packed] {
            inference.act(&mut Counter, 0, &mut [&mut *group]).unwrap();
            group.observe_stacks(stacks(&[12, 22]), &results).unwrap();
        }
        let (shared, packed) = (shared.finish(), packed.finish());
        assert_eq!((shared.check(2), shared.slice(1..2).stacks), (Ok(()), stacks(&[20, 21, 22])));
        let join = |first: &Unrolls, second: &Unrolls| {
            let mut joined = first.slice(0..1);
            joined.extend(second, 1..2);
            joined.pack();
            joined
        };
        for (first, second) in [(&shared, &shared), (&shared, &packed), (&packed, &shared)] {
            assert_eq!(join(first, second), join(&packed, &packed));
        }
    }

    #[test]
    fn rejects_a_truncation_without_its_final_observation() {
        let mut group = recorder(&[10, 20], &[], None);
        let error = group.observe(&[11, 21], &transitions([Truncated, Continues], &[], &[1.])).unwrap_err();
        assert_eq!(error, WrongSize { what: "final_observations".into(), found: 0, expected: 1 });
    }
}
