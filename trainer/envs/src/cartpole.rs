//! A pole balanced on a cart (Barto, Sutton and Anderson, 1983).

use rljob_core::{
    seed::Rng,
    space::{Space, Spaces},
};

use crate::group::Task;

const GRAVITY: f64 = 9.8;
const POLE_MASS: f64 = 0.1;
const TOTAL_MASS: f64 = 1.0 + POLE_MASS;
const HALF_LENGTH: f64 = 0.5;
const FORCE: f64 = 10.;
const DT: f64 = 0.02;
const MAX_POSITION: f64 = 2.4;
const MAX_ANGLE: f64 = 12f64.to_radians();

/// The state: position, velocity, angle and angular velocity.
pub struct CartPole(pub [f64; 4]);

impl Task for CartPole {
    const TIME_LIMIT: u32 = 500;

    fn spaces() -> Spaces {
        let high = [2. * MAX_POSITION, f64::INFINITY, 2. * MAX_ANGLE, f64::INFINITY];
        Spaces::new(Space::symmetric(&high), Space::Discrete(2))
    }

    fn reset(rng: &mut Rng) -> Self {
        Self([0.05; 4].map(|bound| rng.within(bound)))
    }

    fn step(&mut self, action: f32) -> (f64, bool) {
        let [position, velocity, angle, angular_velocity] = self.0;
        let (sin, cos) = angle.sin_cos();
        let force = if action == 1. { FORCE } else { -FORCE };
        let push = (force + POLE_MASS * HALF_LENGTH * (angular_velocity * angular_velocity) * sin) / TOTAL_MASS;
        let angular_acceleration =
            (GRAVITY * sin - cos * push) / (HALF_LENGTH * (4. / 3. - POLE_MASS * (cos * cos) / TOTAL_MASS));
        let acceleration = push - POLE_MASS * HALF_LENGTH * angular_acceleration * cos / TOTAL_MASS;
        self.0 = [
            position + DT * velocity,
            velocity + DT * acceleration,
            angle + DT * angular_velocity,
            angular_velocity + DT * angular_acceleration,
        ];
        (1., self.0[0].abs() > MAX_POSITION || self.0[2].abs() > MAX_ANGLE)
    }

    fn observation(&self) -> impl IntoIterator<Item = f64> {
        self.0
    }
}

/// CartPole that shows only position and angle, so that a policy needs memory to know which way things move.
pub struct CartPoleNoVelocity(pub CartPole);

impl Task for CartPoleNoVelocity {
    const TIME_LIMIT: u32 = CartPole::TIME_LIMIT;

    fn spaces() -> Spaces {
        Spaces { observation: Space::symmetric(&[2. * MAX_POSITION, 2. * MAX_ANGLE]), ..CartPole::spaces() }
    }

    fn reset(rng: &mut Rng) -> Self {
        Self(CartPole::reset(rng))
    }

    fn step(&mut self, action: f32) -> (f64, bool) {
        self.0.step(action)
    }

    fn observation(&self) -> impl IntoIterator<Item = f64> {
        self.0.observation().into_iter().step_by(2)
    }
}
