//! Tests the autoscaler against simulated jobs with noisy measurements and actors that are slow to start.

use proptest::{prelude::*, test_runner::TestRng};
use rljob_config::outcome::{ActorTime, LearnerTime, Progress};
use rljob_crds::{
    RLJobSpec,
    spec::{ActorsSpec, Autoscaling},
    status::Autoscaler,
};
use rljob_supervision::{
    autoscale::{self, ScalingLimit},
    rates::RateWindow,
};

/// The operator's default interval between polls, in seconds.
const POLL_SECONDS: f64 = 5.;

/// A simulated job and cluster. The unit of each rate is the supply of one actor.
#[derive(Clone, Copy, Debug)]
struct Scenario {
    /// The rate at which the learners can train.
    learner_rate: f64,
    /// The rate that inference or the network can carry.
    transport_rate: f64,
    synchronous: bool,
    /// The number of actors that the cluster can schedule.
    capacity: u32,
    start_seconds: f64,
    lag_bound: Option<f64>,
}

const BASELINE: Scenario = Scenario {
    learner_rate: 100.,
    transport_rate: f64::INFINITY,
    synchronous: false,
    capacity: 1000,
    start_seconds: 30.,
    lag_bound: None,
};

impl Scenario {
    /// Returns the throughput, the share of time that learners wait, and the share of time that actors work.
    fn at(&self, actors: u32) -> [f64; 3] {
        let supply = self.transport_rate.min(actors.into());
        let rate =
            if self.synchronous { 1. / (1. / supply + 1. / self.learner_rate) } else { supply.min(self.learner_rate) };
        [rate, 1. - rate / self.learner_rate, rate / supply]
    }

    /// Returns the fewest actors that reach this share of the best throughput.
    fn needed(&self, share: f64) -> u32 {
        (1..=1000).find(|&actors| self.at(actors)[0] >= share * self.at(1000)[0]).unwrap()
    }
}

struct Simulation {
    spec: ActorsSpec,
    scaler: Autoscaler,
    window: RateWindow,
    rng: TestRng,
    actors: u32,
    seconds: f64,
    steps: f64,
    /// The most actors that can contribute to a synchronous batch.
    batch_actors: u32,
    /// The steps that are collected for replay before the first update.
    min_size: f64,
}

impl Simulation {
    fn new(replicas: u32, seed: u32) -> Self {
        let autoscaling = Some(Autoscaling { min_replicas: None, max_replicas: 1000, max_policy_lag: None });
        let spec = ActorsSpec { replicas, autoscaling, ..ActorsSpec::default() };
        let scaler = autoscale::sync_with_spec(None, &spec, None).unwrap();
        let rng = TestRng::from_seed(prop::test_runner::RngAlgorithm::ChaCha, &seed.to_le_bytes().repeat(8));
        Self {
            spec,
            scaler,
            window: RateWindow::default(),
            rng,
            actors: replicas,
            seconds: 0.,
            steps: 0.,
            batch_actors: 1000,
            min_size: 0.,
        }
    }

    /// Returns a random factor within 10% of 1.
    fn noise(&mut self) -> f64 {
        0.9 + 0.2 * f64::from(self.rng.next_u32()) / f64::from(u32::MAX)
    }

    /// Simulates fifty minutes. Returns each decision's reason and target.
    fn run(&mut self, scenario: Scenario) -> Vec<(&'static str, u32)> {
        self.spec.autoscaling.as_mut().unwrap().max_policy_lag = scenario.lag_bound;
        // A learner that never waits makes five updates a second.
        let batch_size = (200. * scenario.learner_rate) as u32;
        let limit = ScalingLimit { synchronous: scenario.synchronous.then_some(self.batch_actors) };
        let (mut decisions, mut ready_at) = (Vec::new(), 0.);
        for _ in 0..600 {
            self.seconds += POLL_SECONDS;
            if self.seconds >= ready_at || self.scaler.target < self.actors {
                self.actors = self.scaler.target.min(scenario.capacity);
            }
            let noisy = Scenario {
                // While replay fills, learners only insert, which takes them almost no time.
                learner_rate: scenario.learner_rate * self.noise() * if self.steps < self.min_size { 1e3 } else { 1. },
                transport_rate: scenario.transport_rate * self.noise(),
                ..scenario
            };
            let ([rate, waiting, busy], speed) = (noisy.at(self.actors), self.noise());
            self.steps += 1000. * rate * speed * POLL_SECONDS;
            let updates = ((self.steps - self.min_size) / f64::from(batch_size)) as u64;
            let progress = Progress {
                seconds: self.seconds,
                updates,
                policy_lag: 1. + f64::from(self.actors) / 10. * self.noise(),
                learner_time: Some(LearnerTime { waiting, ..LearnerTime::default() }),
                actor_time: Some(ActorTime { idle: 1. - busy, ..ActorTime::default() }),
                ..Progress::default()
            };
            let rates = self.window.add(Some(&progress), self.actors, self.steps as u64);
            if let Some(decision) =
                rates.and_then(|rates| autoscale::decide(&mut self.scaler, &self.spec, limit, &rates))
            {
                decisions.push((decision.reason, self.scaler.target));
                ready_at = self.seconds + scenario.start_seconds * self.noise();
            }
        }
        decisions
    }

    /// Asserts that the autoscaler converges, and returns the number of its decisions.
    #[track_caller]
    fn settle(&mut self, scenario: Scenario) -> usize {
        let (start, decisions) = (self.actors, self.run(scenario));
        let context = format!("{scenario:?} from {start}: {decisions:?}");
        // The bound on the actors is rounded up, since at least one whole actor is added.
        let needed = if scenario.synchronous { scenario.needed(0.96) } else { scenario.needed(1.) };
        assert!(decisions.len() <= 5, "{context}");
        assert!(scenario.at(self.actors)[0] >= 0.95 * scenario.at(1000)[0], "too slow: {context}");
        assert!(self.actors <= (1.2 * f64::from(needed)).ceil() as u32, "{needed} would do: {context}");
        decisions.len()
    }
}

#[test]
fn from_any_count_it_settles_within_five_decisions_near_the_best_throughput_with_few_to_spare() {
    let mut seed = 0;
    for learner_rate in [0.5, 1.5, 3., 7.3, 20., 64., 150., 400., 800., 990., 5000.] {
        for start in [1, 2, 10, 100, 1000] {
            for start_seconds in [2., 30., 180.] {
                seed += 1;
                Simulation::new(start, seed).settle(Scenario { learner_rate, start_seconds, ..BASELINE });
            }
        }
    }
}

#[test]
fn a_synchronous_job_gets_actors_until_collecting_is_a_small_part_of_its_time() {
    for (seed, (learner_rate, start)) in (0..).zip([(0.2, 1), (0.2, 100), (1., 1), (2., 2), (1., 1000)]) {
        let (mut job, scenario) =
            (Simulation::new(start, seed), Scenario { learner_rate, synchronous: true, ..BASELINE });
        job.settle(scenario);
    }
}

#[test]
fn growth_beyond_another_limit_is_undone_and_not_tried_again() {
    for (seed, transport_rate) in (0..).zip([1., 3., 30., 40.]) {
        let (mut job, scenario) = (Simulation::new(1, seed), Scenario { transport_rate, ..BASELINE });
        job.settle(scenario);
        assert!(job.scaler.last_decision.unwrap().contains("something else is the limit"));
    }
}

#[test]
fn it_follows_a_job_whose_needs_change() {
    let mut job = Simulation::new(1, 0);
    for learner_rate in [50., 200., 10., 30.] {
        assert!(job.settle(Scenario { learner_rate, ..BASELINE }) > 0);
    }
}

#[test]
fn it_asks_for_no_more_while_actors_cannot_be_scheduled_and_withdraws_those_that_it_does_not_need() {
    let mut job = Simulation::new(1, 0);
    assert_eq!(job.run(Scenario { capacity: 8, ..BASELINE }), [("ScaledUp", 12)]);
    let decisions = job.run(Scenario { capacity: 8, learner_rate: 3.2, ..BASELINE });
    assert!(job.actors == 4 && decisions.iter().all(|(reason, _)| *reason == "ScaledDown"), "{decisions:?}");
}

#[test]
fn policy_lag_bounds_the_count_from_either_side() {
    for start in [1, 500] {
        let mut job = Simulation::new(start, 0);
        let decisions = job.run(Scenario { lag_bound: Some(5.), ..BASELINE });
        assert!((30..=40).contains(&job.actors) && decisions.len() <= 6, "{decisions:?}");
    }
}

#[test]
fn a_starved_synchronous_job_sheds_the_actors_that_its_batch_has_no_room_for() {
    let mut job = Simulation { batch_actors: 8, ..Simulation::new(64, 0) };
    assert_eq!(job.run(Scenario { synchronous: true, ..BASELINE }), [("ScaledDown", 8)]);
}

#[test]
fn filling_replay_adds_no_actors_and_the_count_then_follows_what_the_limiter_admits() {
    // The higher `samplesPerInsert` is, the fewer collected steps the learners can take.
    for (seed, learner_rate) in (0..).zip([0.1, 3., 50.]) {
        let scenario = Scenario { learner_rate, ..BASELINE };
        // Eight actors collect about 24 million steps in one run.
        let mut job = Simulation { min_size: 25e6, ..Simulation::new(8, seed) };
        assert_eq!(job.run(scenario), []);
        assert!(job.settle(scenario) > 0);
    }
}

#[test]
fn replay_limits_the_actors_only_without_lag_and_then_by_the_collected_batch() {
    let limit = |lag: u32, samples_per_insert: f64| {
        let mut spec = RLJobSpec::default();
        spec.algorithm.get_or_insert_default().dqn.get_or_insert_default().shared.max_policy_lag = Some(lag);
        spec.replay.get_or_insert_default().samples_per_insert = Some(samples_per_insert);
        (spec.training.unroll_length, spec.training.batch_size, spec.actors.groups) = (Some(8), Some(128), Some(2));
        ScalingLimit::of(&spec.resolve()).synchronous
    };
    assert_eq!([0.5, 4., 1000.].map(|ratio| limit(0, ratio)), [Some(16), Some(2), Some(1)]);
    // At the highest ratio, one collected batch allows 62.5 updates.
    assert_eq!([0.5, 4., 1000.].map(|ratio| limit(1, ratio)), [None, None, Some(1)]);
    assert_eq!(limit(63, 1000.), None);
}

#[test]
fn edits_of_the_count_and_of_the_bounds_take_effect() {
    let Simulation { mut spec, mut scaler, .. } = Simulation::new(2, 0);
    scaler.target = 50;
    let target =
        |spec: &ActorsSpec| autoscale::sync_with_spec(Some(scaler.clone()), spec, Some(50)).map(|state| state.target);
    assert_eq!(target(&spec), Some(50));
    spec.autoscaling.as_mut().unwrap().max_replicas = 20;
    assert_eq!(target(&spec), Some(20));
    spec.replicas = 7;
    assert_eq!(target(&spec), Some(7));
    spec.autoscaling = None;
    assert_eq!(target(&spec), None);
}
