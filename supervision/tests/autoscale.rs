//! Tests the autoscaler against simulated jobs with noisy measurements and actors that are slow to start.

use proptest::{prelude::*, test_runner::TestRng};
use rljob_config::outcome::{ActorTime, LearnerTime, Progress};
use rljob_crds::{
    spec::{ActorsSpec, Autoscaling},
    status::Autoscaler,
};
use rljob_supervision::autoscale;
use rljob_supervision::{autoscale::ScalingLimit, rates::RateWindow};

/// The operator's default interval between polls, in seconds.
const POLL: f64 = 5.;

/// A simulated job and cluster. The unit of each rate is the supply of one actor.
#[derive(Clone, Copy, Debug)]
struct World {
    /// The rate at which the learners can train.
    appetite: f64,
    /// The rate that inference or the network can carry.
    pipe: f64,
    synchronous: bool,
    /// The number of actors that the cluster can schedule.
    room: u32,
    start_seconds: f64,
    lag_bound: Option<f64>,
}

const PLAIN: World =
    World { appetite: 100., pipe: f64::INFINITY, synchronous: false, room: 1000, start_seconds: 30., lag_bound: None };

impl World {
    /// Returns the throughput, the share of time that learners wait, and the share of time that actors work.
    fn at(&self, actors: u32) -> [f64; 3] {
        let supply = self.pipe.min(actors.into());
        let rate = if self.synchronous { 1. / (1. / supply + 1. / self.appetite) } else { supply.min(self.appetite) };
        [rate, 1. - rate / self.appetite, rate / supply]
    }

    /// Returns the fewest actors that reach this share of the best throughput.
    fn needed(&self, share: f64) -> u32 {
        (1..=1000).find(|&actors| self.at(actors)[0] >= share * self.at(1000)[0]).unwrap()
    }
}

struct Simulation {
    spec: ActorsSpec,
    scaler: Autoscaler,
    gauge: RateWindow,
    rng: TestRng,
    actors: u32,
    seconds: f64,
    steps: f64,
    /// The most actors that can contribute to a synchronous batch.
    places: u32,
}

impl Simulation {
    fn new(replicas: u32, seed: u32) -> Self {
        let autoscaling = Some(Autoscaling { min_replicas: None, max_replicas: 1000, max_policy_lag: None });
        let spec = ActorsSpec { replicas, autoscaling, ..ActorsSpec::default() };
        let scaler = autoscale::follow(None, &spec, None).unwrap();
        let rng = TestRng::from_seed(prop::test_runner::RngAlgorithm::ChaCha, &seed.to_le_bytes().repeat(8));
        Self { spec, scaler, gauge: RateWindow::default(), rng, actors: replicas, seconds: 0., steps: 0., places: 1000 }
    }

    /// Returns a random factor within 10% of 1.
    fn noise(&mut self) -> f64 {
        0.9 + 0.2 * f64::from(self.rng.next_u32()) / f64::from(u32::MAX)
    }

    /// Simulates fifty minutes. Returns each decision's reason and target.
    fn run(&mut self, world: World) -> Vec<(&'static str, u32)> {
        self.spec.autoscaling.as_mut().unwrap().max_policy_lag = world.lag_bound;
        // A learner that never waits makes five updates a second.
        let batch_size = (200. * world.appetite) as u32;
        let demand = ScalingLimit { synchronous: world.synchronous.then_some(self.places) };
        let (mut decisions, mut ready_at) = (Vec::new(), 0.);
        for _ in 0..600 {
            self.seconds += POLL;
            if self.seconds >= ready_at || self.scaler.target < self.actors {
                self.actors = self.scaler.target.min(world.room);
            }
            let noisy = World { appetite: world.appetite * self.noise(), pipe: world.pipe * self.noise(), ..world };
            let ([rate, waiting, busy], speed) = (noisy.at(self.actors), self.noise());
            self.steps += 1000. * rate * speed * POLL;
            let updates = (self.steps / f64::from(batch_size)) as u64;
            let progress = Progress {
                seconds: self.seconds,
                updates,
                policy_lag: 1. + f64::from(self.actors) / 10. * self.noise(),
                learner_time: Some(LearnerTime { waiting, ..LearnerTime::default() }),
                actor_time: Some(ActorTime { idle: 1. - busy, ..ActorTime::default() }),
                ..Progress::default()
            };
            let measure = self.gauge.add(Some(&progress), self.actors, self.steps as u64);
            if let Some(decision) =
                measure.and_then(|measure| autoscale::decide(&mut self.scaler, &self.spec, demand, &measure))
            {
                decisions.push((decision.reason, self.scaler.target));
                ready_at = self.seconds + world.start_seconds * self.noise();
            }
        }
        decisions
    }

    /// Asserts that the autoscaler converges, and returns the number of its decisions.
    #[track_caller]
    fn settle(&mut self, world: World) -> usize {
        let (start, decisions) = (self.actors, self.run(world));
        let story = format!("{world:?} from {start}: {decisions:?}");
        // The bound on the actors is rounded up, since at least one whole actor is added.
        let needed = if world.synchronous { world.needed(0.96) } else { world.needed(1.) };
        assert!(decisions.len() <= 5, "{story}");
        assert!(world.at(self.actors)[0] >= 0.95 * world.at(1000)[0], "too slow: {story}");
        assert!(self.actors <= (1.2 * f64::from(needed)).ceil() as u32, "{needed} would do: {story}");
        decisions.len()
    }
}

#[test]
fn from_any_count_it_settles_within_five_decisions_near_the_best_throughput_with_few_to_spare() {
    let mut seed = 0;
    for appetite in [0.5, 1.5, 3., 7.3, 20., 64., 150., 400., 800., 990., 5000.] {
        for start in [1, 2, 10, 100, 1000] {
            for start_seconds in [2., 30., 180.] {
                seed += 1;
                Simulation::new(start, seed).settle(World { appetite, start_seconds, ..PLAIN });
            }
        }
    }
}

#[test]
fn a_synchronous_job_gets_actors_until_collecting_is_a_small_part_of_its_time() {
    for (seed, (appetite, start)) in (0..).zip([(0.2, 1), (0.2, 100), (1., 1), (2., 2), (1., 1000)]) {
        let (mut job, world) = (Simulation::new(start, seed), World { appetite, synchronous: true, ..PLAIN });
        job.settle(world);
    }
}

#[test]
fn growth_beyond_another_limit_is_undone_and_not_tried_again() {
    for (seed, pipe) in (0..).zip([1., 3., 30., 40.]) {
        let (mut job, world) = (Simulation::new(1, seed), World { pipe, ..PLAIN });
        job.settle(world);
        assert!(job.scaler.last_decision.unwrap().contains("something else is the limit"));
    }
}

#[test]
fn it_follows_a_job_whose_needs_change() {
    let mut job = Simulation::new(1, 0);
    for appetite in [50., 200., 10., 30.] {
        assert!(job.settle(World { appetite, ..PLAIN }) > 0);
    }
}

#[test]
fn it_asks_for_no_more_while_actors_cannot_be_scheduled_and_withdraws_those_that_it_does_not_need() {
    let mut job = Simulation::new(1, 0);
    assert_eq!(job.run(World { room: 8, ..PLAIN }), [("ScaledUp", 12)]);
    let decisions = job.run(World { room: 8, appetite: 3.2, ..PLAIN });
    assert!(job.actors == 4 && decisions.iter().all(|(reason, _)| *reason == "ScaledDown"), "{decisions:?}");
}

#[test]
fn policy_lag_bounds_the_count_from_either_side() {
    for start in [1, 500] {
        let mut job = Simulation::new(start, 0);
        let decisions = job.run(World { lag_bound: Some(5.), ..PLAIN });
        assert!((30..=40).contains(&job.actors) && decisions.len() <= 6, "{decisions:?}");
    }
}

#[test]
fn a_starved_synchronous_job_sheds_the_actors_that_its_batch_has_no_room_for() {
    let mut job = Simulation { places: 8, ..Simulation::new(64, 0) };
    assert_eq!(job.run(World { synchronous: true, ..PLAIN }), [("ScaledDown", 8)]);
}

#[test]
fn edits_of_the_count_and_of_the_bounds_take_effect() {
    let Simulation { mut spec, mut scaler, .. } = Simulation::new(2, 0);
    scaler.target = 50;
    let target = |spec: &ActorsSpec| autoscale::follow(Some(scaler.clone()), spec, Some(50)).map(|it| it.target);
    assert_eq!(target(&spec), Some(50));
    spec.autoscaling.as_mut().unwrap().max_replicas = 20;
    assert_eq!(target(&spec), Some(20));
    spec.replicas = 7;
    assert_eq!(target(&spec), Some(7));
    spec.autoscaling = None;
    assert_eq!(target(&spec), None);
}
