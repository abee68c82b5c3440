//! The same weights on any number of ranks, over real Gloo with a thread for each rank.

use std::thread;

use rljob_agent::{Agent, AgentError, Backend, Update};
use rljob_config::settings::{Algorithm, Encoder, Memory, Settings};
use rljob_core::{
    arrays::StateDict,
    space::{Dtype, Spaces},
    unrolls::Unrolls,
};
use rljob_torch::{Collective, CollectiveError, loopback};
use tch::{Device, Kind, Tensor};

use crate::{
    collector::{batches, collected},
    jobs::*,
};

pub struct Rank {
    pub parameters: Vec<f64>,
    pub weights: Vec<f32>,
    pub checksum: u64,
    pub state: StateDict,
    /// The TD errors of each are those of all ranks, with 0 for a step that has no loss.
    pub updates: Vec<Update>,
}

/// Trains on `batches` with a rank for each of `shares`, checks that they all agree to the last bit, and returns one rank's result.
/// With replay, the ranks first observe their shares of some unrolls.
pub fn train(settings: &Settings, spaces: &Spaces, kind: Kind, batches: &[Unrolls], shares: &[usize]) -> Rank {
    let backend = Backend { kind, ..Backend::new(Device::Cpu) };
    one_thread();
    let seeded = Agent::new(settings, spaces, backend).unwrap().state_dict().unwrap().read().unwrap();
    let observed = collected(settings, spaces, settings.replay.iter().len());
    let run = |group: &mut dyn Collective| {
        let rank = group.rank();
        // Hosts may differ in their number of threads.
        use_threads(if rank == 1 { 2 } else { 1 });
        let mut agent = Agent::uninitialized(settings, spaces, backend).unwrap();
        agent.load_state_dict(&seeded).unwrap();
        let first = shares[..rank].iter().sum();
        let share = |batch: &Unrolls| batch.slice(first..first + shares[rank]);
        for unrolls in &observed {
            agent.observe(&share(unrolls), group).unwrap();
        }
        let update = |(index, batch): (usize, &Unrolls)| {
            agent.update(&share(batch), first, counters(settings, index), group).unwrap()
        };
        let updates = batches.iter().enumerate().map(update).collect();
        Rank {
            state: state(&agent),
            parameters: parameters(&agent),
            weights: agent.weights().unwrap(),
            checksum: agent.checksum().unwrap(),
            updates,
        }
    };
    let mut ranks: Vec<_> = thread::scope(|scope| {
        let threads: Vec<_> =
            loopback(shares.len()).into_iter().map(|mut group| scope.spawn(move || run(&mut group))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    });
    let mut errors = vec![Vec::new(); batches.len()];
    for rank in &mut ranks {
        for (errors, update) in errors.iter_mut().zip(&mut rank.updates) {
            errors.extend(update.errors.drain(..).map(|error| if error.is_nan() { 0. } else { error }));
        }
    }
    for other in &ranks[1..] {
        assert!(
            other.parameters == ranks[0].parameters && other.weights == ranks[0].weights,
            "ranks differ: {shares:?}"
        );
        assert_eq!((other.checksum, &other.updates), (ranks[0].checksum, &ranks[0].updates));
    }
    ranks[0].updates.iter_mut().zip(errors).for_each(|(update, errors)| update.errors = errors);
    ranks.swap_remove(0)
}

/// Ten updates with Adam, clipping and both normalizers, split in several ways. `--nocapture` shows the differences.
fn same_on_any_ranks(name: &str, spaces: Spaces, kind: Kind, tolerance: f64, adjust: impl Fn(&mut Settings)) {
    for (algorithm, lag) in [(IMPALA, 4), (PPO, 0), (PPO, 4), (A2C, 0)] {
        let mut settings = normalized(algorithm);
        (settings.training.max_policy_lag, settings.training.max_grad_norm) = (lag, 0.1);
        adjust(&mut settings);
        let batches = batches(&settings, &spaces, 10);
        let alone = train(&settings, &spaces, kind, &batches, &[7]);
        assert!(
            alone.updates.iter().all(|update| update.skipped.is_none() && metric(update, "losses/grad_norm") > 0.1)
        );
        assert!(distance(&alone.parameters, &parameters(&agent(&settings, &spaces))) > 1e-3);

        let splits: [(&[usize], _); 4] =
            [(&[7], Some(8)), (&[4, 3], None), (&[1, 4, 2], Some(12)), (&[0, 3, 1, 3], Some(4))];
        let mut largest = 0f64;
        for (shares, micro_batch_size) in splits {
            settings.training.micro_batch_size = micro_batch_size;
            let split = train(&settings, &spaces, kind, &batches, shares);
            let difference = distance(&split.parameters, &alone.parameters);
            assert!(difference <= tolerance, "{:?} on {shares:?} differs by {difference}", settings.algorithm);
            largest = largest.max(difference);
            let [ours, theirs] = [&split, &alone].map(|rank| {
                let scales = rank.weights[rank.parameters.len()..].iter().map(|&scale| scale.into());
                scales.chain(rank.updates[9].metrics.iter().map(|metric| metric.1)).collect::<Vec<_>>()
            });
            assert!(distance(&ours, &theirs) < 1e-4, "normalizers and metrics: {ours:?} against {theirs:?}");
        }
        println!("{name}, {} with lag {lag}: {largest:.1e}", settings.algorithm.name());
    }
}

#[test]
fn the_mlp_is_the_same_in_f32() {
    same_on_any_ranks("MLP", mixed(array(Dtype::F32, &[4])), Kind::Float, 1e-5, |_| ());
}

#[test]
fn the_nature_cnn_is_the_same_in_f64() {
    same_on_any_ranks("Nature CNN", mixed(array(Dtype::U8, &[2, 36, 36])), Kind::Double, 1e-8, |_| ());
}

#[test]
fn the_resnet_with_a_gru_is_the_same_in_f64() {
    same_on_any_ranks("ResNet and GRU", mixed(array(Dtype::U8, &[4, 4, 3])), Kind::Double, 1e-8, |settings| {
        (settings.model.encoder, settings.model.memory) = (Encoder::ImpalaResnet, Memory::Gru);
    });
}

#[test]
fn the_causal_encoder_with_two_lstms_is_the_same_in_f64() {
    same_on_any_ranks("causal and LSTM", mixed(array(Dtype::F32, &[33, 2])), Kind::Double, 1e-8, |settings| {
        (settings.model.memory, settings.model.separate_value) = (Memory::Lstm, true);
    });
}

/// Seven updates with Adam, clipping and the normalizer, which span two copies to a target network.
pub fn same_from_replay_on_any_ranks(mut settings: Settings, spaces: &Spaces, kind: Kind, tolerance: f64) {
    settings.training.max_grad_norm = 0.01;
    let batches = batches(&settings, spaces, 7);
    // They include the target networks and the temperature. The normalizer's arrays are compared with the metrics.
    let arrays = |rank: &Rank, of_normalizer: bool| -> Vec<_> {
        let arrays = rank.state.weights.iter().filter(|(name, _)| name.starts_with("normalizer") == of_normalizer);
        // An encoder may have a constant buffer of negative infinity.
        arrays.flat_map(|(_, array)| floats(array)).filter(|&value| value != f64::NEG_INFINITY).collect()
    };
    let reports = |rank: &Rank| -> Vec<_> {
        let metrics = rank.updates.iter().flat_map(|update| &update.metrics).map(|metric| metric.1);
        let errors = rank.updates.iter().flat_map(|update| widen(&update.errors));
        metrics.chain(errors).chain(arrays(rank, true)).collect()
    };
    let alone = train(&settings, spaces, kind, &batches, &[7]);
    for (update, batch) in alone.updates.iter().zip(&batches) {
        assert!(update.skipped.is_none() && metric(update, "losses/grad_norm") > 0.01, "{update:?}");
        let has_priorities = settings.world_model().is_none();
        assert_eq!(update.errors.len(), if has_priorities { batch.steps() } else { 0 });
    }
    assert!(distance(&alone.parameters, &parameters(&agent(&settings, spaces))) > 1e-3);

    let splits: [(&[usize], _); 4] =
        [(&[7], Some(2)), (&[4, 3], None), (&[1, 4, 2], Some(3)), (&[0, 3, 1, 3], Some(1))];
    let mut largest = 0f64;
    for (shares, micro_batch_items) in splits {
        settings.training.micro_batch_size = micro_batch_items.map(|items| items * settings.item_length());
        let split = train(&settings, spaces, kind, &batches, shares);
        let difference = distance(&arrays(&split, false), &arrays(&alone, false));
        assert!(difference <= tolerance, "{:?} on {shares:?} differs by {difference}", settings.algorithm);
        largest = largest.max(difference);
        let [ours, theirs] = [&split, &alone].map(reports);
        assert!(distance(&ours, &theirs) < 1e-4, "metrics, TD errors and normalizers: {ours:?} against {theirs:?}");
    }
    println!("{} in {kind:?}: {largest:.1e}", settings.algorithm.name());
}

#[test]
fn the_agents_with_replay_have_the_same_weights_and_td_errors() {
    for algorithm in OFF_POLICY {
        let (settings, spaces) = (normalized(algorithm.clone()), spaces_for(&algorithm, array(Dtype::F32, &[4])));
        same_from_replay_on_any_ranks(settings.clone(), &spaces, Kind::Float, 1e-5);
        same_from_replay_on_any_ranks(settings, &spaces, Kind::Double, 1e-12);
    }
}

/// One rank, whose all-reduces fail once it has made this many.
struct Failing(usize);

impl Collective for Failing {
    fn rank(&self) -> usize {
        0
    }

    fn size(&self) -> usize {
        2
    }

    fn all_reduce(&mut self, _: &mut Tensor) -> Result<(), CollectiveError> {
        self.0 = self.0.checked_sub(1).ok_or(CollectiveError("a peer has gone".into()))?;
        Ok(())
    }

    fn broadcast(&mut self, _: &mut Tensor, _: usize) -> Result<(), CollectiveError> {
        unreachable!("updates never broadcast")
    }

    fn confirm(&mut self) -> Result<(), CollectiveError> {
        unreachable!("the caller confirms an update")
    }
}

#[test]
fn an_update_makes_one_all_reduce_a_step_and_one_for_each_set_of_moments() {
    type Job = fn(Algorithm) -> Settings;
    let cases: [(Job, _, _); 7] = [
        (settings, IMPALA, 1),
        (settings, A2C, 1),
        (normalized, IMPALA, 2),
        (settings, PPO, 1 + 2 * 3),
        (normalized, DQN, 1),
        (normalized, R2D2, 1),
        (normalized, SAC, 2),
    ];
    for (settings, algorithm, needed) in cases {
        let spaces = spaces_for(&algorithm, array(Dtype::F32, &[4]));
        let settings = settings(algorithm);
        let batch = &batches(&settings, &spaces, 1)[0];
        let update =
            |allowed| agent(&settings, &spaces).update(batch, 0, counters(&settings, 0), &mut Failing(allowed));
        update(needed).unwrap();
        assert!(matches!(update(needed - 1), Err(AgentError::Collective(_))));
    }
}
