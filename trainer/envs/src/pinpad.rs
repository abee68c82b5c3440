//! Pin Pad (Hafner et al., 2022) on a small grid: the player must visit the pads in order, with no reward on the way.

use std::collections::VecDeque;

use rljob_core::{
    env::Env,
    seed::{Key, Rng},
    space::{Dtype, Space, Spaces},
};
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::group::{Group, Task};

/// The walkable cells on each side. Walls surround them.
const SIDE: usize = 7;
/// Stay, down, up, right and left, as changes of the column and the row.
const MOVES: [(isize, isize); 5] = [(0, 0), (0, 1), (0, -1), (1, 0), (-1, 0)];
const REWARD: f64 = 10.;
/// The steps from a reward until the history is cleared and the player respawns.
const WAIT: u32 = 10;

const IMAGE_SIDE: usize = 64;
const CELL_PIXELS: usize = 7;
type Color = [u8; 3];
const PAD_COLORS: [Color; 4] = [[255, 0, 0], [0, 160, 0], [0, 0, 255], [255, 200, 0]];
const WALL: Color = [192; 3];
const FLOOR: Color = [255; 3];
const FLOOR_WHILE_WAITING: Color = [223, 255, 223];
const PLAYER: Color = [0; 3];

#[derive(Deserialize)]
#[serde(deny_unknown_fields, default)]
struct Options {
    pads: usize,
    pixels: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self { pads: 3, pixels: false }
    }
}

pub fn make(kwargs: Map<String, Value>, keys: &[Key]) -> Result<Box<dyn Env>, String> {
    let Options { pads, pixels } =
        serde_path_to_error::deserialize(Value::Object(kwargs)).map_err(|error| error.to_string())?;
    Ok(match (pads, pixels) {
        (3, false) => Box::new(Group::<PinPad<3, false>>::new(keys)),
        (3, true) => Box::new(Group::<PinPad<3, true>>::new(keys)),
        (4, false) => Box::new(Group::<PinPad<4, false>>::new(keys)),
        (4, true) => Box::new(Group::<PinPad<4, true>>::new(keys)),
        _ => return Err(format!("pads is {pads}; use 3 or 4")),
    })
}

struct PinPad<const PADS: usize, const PIXELS: bool> {
    /// The column and the row.
    player: (usize, usize),
    /// The latest pads, oldest first and counted from 0.
    history: VecDeque<usize>,
    countdown: u32,
    rng: Rng,
}

fn spawn(rng: &mut Rng) -> (usize, usize) {
    let cell = (rng.uniform() * (SIDE * SIDE) as f64) as usize;
    (cell % SIDE, cell / SIDE)
}

impl<const PADS: usize, const PIXELS: bool> PinPad<PADS, PIXELS> {
    /// Each pad covers two by two cells in a corner.
    fn pad_at((column, row): (usize, usize)) -> Option<usize> {
        match (column, row) {
            (0..2, 0..2) => Some(0),
            (5.., 5..) => Some(1),
            (5.., 0..2) => Some(PADS - 1),
            (0..2, 5..) if PADS == 4 => Some(2),
            _ => None,
        }
    }

    /// Returns the color of a cell of the grid with its walls. The right wall shows the history, from the top.
    fn color(&self, column: usize, row: usize) -> Color {
        let cell = (column.wrapping_sub(1), row.wrapping_sub(1));
        if cell.0 >= SIDE || cell.1 >= SIDE {
            let shown = self.history.get(cell.1).filter(|_| cell.0 == SIDE);
            return shown.map_or(WALL, |&pad| PAD_COLORS[pad]);
        }
        match Self::pad_at(cell) {
            _ if cell == self.player => PLAYER,
            Some(pad) => PAD_COLORS[pad],
            None if self.countdown > 0 => FLOOR_WHILE_WAITING,
            None => FLOOR,
        }
    }
}

impl<const PADS: usize, const PIXELS: bool> Task for PinPad<PADS, PIXELS> {
    const TIME_LIMIT: u32 = 500;

    fn spaces() -> Spaces {
        let (dtype, shape, high) = match PIXELS {
            true => (Dtype::U8, vec![IMAGE_SIDE, IMAGE_SIDE, 3], 255.),
            false => (Dtype::F32, vec![2 * SIDE + PADS * PADS + 1], 1.),
        };
        Spaces::new(Space::Box { dtype, shape, low: vec![0.], high: vec![high] }, Space::Discrete(MOVES.len()))
    }

    fn reset(rng: &mut Rng) -> Self {
        Self { player: spawn(rng), history: VecDeque::new(), countdown: 0, rng: Key(rng.bits()).rng() }
    }

    fn step(&mut self, action: f32) -> (f64, bool) {
        if self.countdown == 1 {
            self.history.clear();
            self.player = spawn(&mut self.rng);
        }
        self.countdown = self.countdown.saturating_sub(1);
        let moved = |position: usize, change| position.saturating_add_signed(change).min(SIDE - 1);
        let (right, down) = MOVES[action as usize];
        self.player = (moved(self.player.0, right), moved(self.player.1, down));
        if let Some(pad) = Self::pad_at(self.player).filter(|pad| self.history.back() != Some(pad)) {
            self.history.push_back(pad);
            self.history.drain(..self.history.len().saturating_sub(PADS));
        }
        let is_paid = self.countdown == 0 && self.history.iter().copied().eq(0..PADS);
        if is_paid {
            self.countdown = WAIT;
        }
        (if is_paid { REWARD } else { 0. }, false)
    }

    /// The column, the row and each slot of the history are one-hot. A flag for the wait follows.
    fn observation(&self) -> impl IntoIterator<Item = f64> {
        let one_hot = |value: Option<usize>, size: usize| (0..size).map(move |index| f64::from(value == Some(index)));
        let position = one_hot(Some(self.player.0), SIDE).chain(one_hot(Some(self.player.1), SIDE));
        let history = (0..PADS).flat_map(move |slot| one_hot(self.history.get(slot).copied(), PADS));
        position.chain(history).chain([f64::from(self.countdown > 0)])
    }

    fn observe(&self, bytes: &mut Vec<u8>) {
        if !PIXELS {
            return self.observe_numbers(bytes);
        }
        for y in 0..IMAGE_SIDE {
            bytes.extend((0..IMAGE_SIDE).flat_map(|x| self.color(x / CELL_PIXELS, y / CELL_PIXELS)));
        }
    }
}

#[cfg(test)]
mod tests {
    use rljob_core::env::Transitions;
    use serde_json::json;

    use super::*;

    /// The expected counts come from solving the Markov chain. Their standard errors here are 14 and 3.2.
    #[test]
    fn a_random_policy_earns_the_calculated_rewards() {
        for (pads, expected, tolerance) in [(3, 798., 45.), (4, 40., 10.)] {
            let keys: Vec<_> = (0..800).map(Key).collect();
            let mut env = make(serde_json::from_value(json!({"pads": pads})).unwrap(), &keys).unwrap();
            let (mut rng, mut rewards) = (Key(1).rng(), 0.);
            for _ in 0..5000 {
                let actions: Vec<_> = keys.iter().map(|_| (rng.bits() % 5) as f32).collect();
                let mut transitions = Transitions::default();
                env.step(0..keys.len(), &actions, &mut transitions).unwrap();
                rewards += f64::from(transitions.rewards.iter().sum::<f32>()) / REWARD;
            }
            assert!((rewards / 4. - expected).abs() < tolerance, "{pads} pads: {} in a million steps", rewards / 4.);
        }
    }

    #[test]
    fn the_pads_in_order_pay_once_and_the_player_respawns_ten_steps_later() {
        let mut game = PinPad::<3, false> { player: (1, 1), ..Task::reset(&mut Key(0).rng()) };
        let route = [&[0.][..], &[3.; 4], &[1.; 4], &[2.; 4]].concat();
        let rewards: Vec<_> = route.into_iter().map(|action| game.step(action).0).collect();
        // On the way right, the player crosses the third pad too early.
        assert!(rewards.iter().all(|&reward| reward == 0.) && game.history == [2, 1, 2]);

        let route = [&[4.; 4][..], &[1.; 4], &[3.; 4], &[2.; 4]].concat();
        assert_eq!(route.into_iter().map(|action| game.step(action).0).last(), Some(REWARD));
        for _ in 1..WAIT {
            assert_eq!((game.step(0.).0, game.observation().into_iter().last()), (0., Some(1.)));
        }
        game.step(0.);
        assert!(game.history.len() <= 1 && game.countdown == 0);
    }

    #[test]
    fn a_wrong_argument_is_named() {
        let error = |kwargs| make(serde_json::from_value(kwargs).unwrap(), &[]).err().unwrap();
        assert_eq!(error(json!({"pads": 5})), "pads is 5; use 3 or 4");
        assert!(error(json!({"pixels": "yes"})).starts_with("pixels: ") && error(json!({"pad": 3})).contains("`pads`"));
    }
}
