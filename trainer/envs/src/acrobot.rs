//! A two-link arm that swings up by torque at its elbow, as in Sutton and Barto's book.

use std::f64::consts::{PI, TAU};

use rljob_core::{
    seed::Rng,
    space::{Space, Spaces},
};

use crate::group::Task;

const GRAVITY: f64 = 9.8;
const DT: f64 = 0.2;
const MAX_VELOCITIES: [f64; 2] = [4. * PI, 9. * PI];

/// The state: the shoulder's and the elbow's angles, then their angular velocities.
pub struct Acrobot(pub [f64; 4]);

/// Returns the state's time derivative, for links of unit mass, length and inertia with their centers of mass halfway.
fn derivative([shoulder, elbow, shoulder_velocity, elbow_velocity]: [f64; 4], torque: f64) -> [f64; 4] {
    let (sin, cos) = elbow.sin_cos();
    let (inertia, coupling) = (3.5 + cos, 1.25 + 0.5 * cos);
    let elbow_load = 0.5 * GRAVITY * (shoulder + elbow).sin();
    let shoulder_load = -sin * elbow_velocity * (0.5 * elbow_velocity + shoulder_velocity)
        + 1.5 * GRAVITY * shoulder.sin()
        + elbow_load;
    let elbow_acceleration =
        (torque + coupling / inertia * shoulder_load - 0.5 * shoulder_velocity.powi(2) * sin - elbow_load)
            / (1.25 - coupling * coupling / inertia);
    [shoulder_velocity, elbow_velocity, -(coupling * elbow_acceleration + shoulder_load) / inertia, elbow_acceleration]
}

impl Task for Acrobot {
    const TIME_LIMIT: u32 = 500;

    fn spaces() -> Spaces {
        let high = [1., 1., 1., 1., MAX_VELOCITIES[0], MAX_VELOCITIES[1]];
        Spaces::new(Space::symmetric(&high), Space::Discrete(3))
    }

    fn reset(rng: &mut Rng) -> Self {
        Self([0.1; 4].map(|bound| rng.within(bound)))
    }

    fn step(&mut self, action: f32) -> (f64, bool) {
        // One step of fourth-order Runge-Kutta.
        let (state, torque) = (self.0, f64::from(action) - 1.);
        let ahead = |slope: [f64; 4], time: f64| std::array::from_fn(|i| state[i] + time * slope[i]);
        let k1 = derivative(state, torque);
        let k2 = derivative(ahead(k1, DT / 2.), torque);
        let k3 = derivative(ahead(k2, DT / 2.), torque);
        let k4 = derivative(ahead(k3, DT), torque);
        let next: [f64; 4] = ahead(std::array::from_fn(|i| k1[i] + 2. * k2[i] + 2. * k3[i] + k4[i]), DT / 6.);

        let angle = |joint: usize| next[joint] - TAU * (next[joint] / TAU).round();
        let angular_velocity = |joint: usize| next[2 + joint].clamp(-MAX_VELOCITIES[joint], MAX_VELOCITIES[joint]);
        self.0 = [angle(0), angle(1), angular_velocity(0), angular_velocity(1)];
        let height = -self.0[0].cos() - (self.0[0] + self.0[1]).cos();
        if height > 1. { (0., true) } else { (-1., false) }
    }

    fn observation(&self) -> impl IntoIterator<Item = f64> {
        let [shoulder, elbow, shoulder_velocity, elbow_velocity] = self.0;
        [shoulder.cos(), shoulder.sin(), elbow.cos(), elbow.sin(), shoulder_velocity, elbow_velocity]
    }
}
