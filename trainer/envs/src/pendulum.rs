//! A rod of unit mass and length, swung upright by a weak motor.

use std::f64::consts::{PI, TAU};

use rljob_core::{
    seed::Rng,
    space::{Space, Spaces},
};

use crate::group::Task;

const GRAVITY: f64 = 10.;
const DT: f64 = 0.05;
const MAX_VELOCITY: f64 = 8.;
const MAX_TORQUE: f64 = 2.;

/// The state: the angle from upright, and the angular velocity.
pub struct Pendulum(pub [f64; 2]);

impl Task for Pendulum {
    const TIME_LIMIT: u32 = 200;

    fn spaces() -> Spaces {
        Spaces::new(Space::symmetric(&[1., 1., MAX_VELOCITY]), Space::symmetric(&[MAX_TORQUE]))
    }

    fn reset(rng: &mut Rng) -> Self {
        Self([PI, 1.].map(|bound| rng.within(bound)))
    }

    fn step(&mut self, action: f32) -> (f64, bool) {
        let [angle, angular_velocity] = self.0;
        let torque = f64::from(action).clamp(-MAX_TORQUE, MAX_TORQUE);
        let cost =
            ((angle + PI).rem_euclid(TAU) - PI).powi(2) + 0.1 * angular_velocity.powi(2) + 0.001 * torque.powi(2);
        let angular_velocity =
            (angular_velocity + (1.5 * GRAVITY * angle.sin() + 3. * torque) * DT).clamp(-MAX_VELOCITY, MAX_VELOCITY);
        self.0 = [angle + angular_velocity * DT, angular_velocity];
        (-cost, false)
    }

    fn observation(&self) -> impl IntoIterator<Item = f64> {
        let [angle, angular_velocity] = self.0;
        [angle.cos(), angle.sin(), angular_velocity]
    }
}
