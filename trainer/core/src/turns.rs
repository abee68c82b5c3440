//! Unrolls of turn-based games, in which the result of a move arrives some steps after the move.
//!
//! An agent's unroll holds only its own moves, one after another, and ends in padding. A move whose result is still
//! [pending](Ending::Pending) when an unroll ends becomes the first step of the next unroll.

use crate::{
    columns::Columns,
    env::{Ending, Transitions},
    error::WrongSize,
    unrolls::{Schema, Unrolls},
};

/// Everything that is recorded about an action when it is chosen.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Move {
    pub row: usize,
    /// The recurrent state from which the action was chosen.
    pub state: Vec<f32>,
    pub action: Vec<f32>,
    /// One row of the policy's extras.
    pub extras: Columns,
    pub version: u64,
}

/// Tracks the moves of each row while its unroll is recorded.
#[derive(Debug)]
pub(crate) struct Turns {
    /// Each row's latest move.
    pub moves: Vec<Move>,
    /// Whether the result of that move is still to come.
    pub pending: Vec<bool>,
    /// The number of steps that each row's unroll holds so far.
    lengths: Vec<usize>,
}

impl Turns {
    /// Fills `unrolls` with padding, and takes over the moves that were `pending` at the end of the previous unrolls.
    pub fn new(unrolls: &mut Unrolls, pending: Vec<Move>) -> Result<Self, WrongSize> {
        let count = unrolls.count();
        let Schema { action_width, state_size, .. } = unrolls.schema;
        let mut turns =
            Self { moves: vec![Move::default(); count], pending: vec![false; count], lengths: vec![0; count] };
        unrolls.endings.fill(Ending::Absent);
        for pending in pending {
            let row = pending.row;
            WrongSize::check("moves of other rows", usize::from(row >= count), 0)?;
            WrongSize::check("a move's action", pending.action.len(), action_width)?;
            WrongSize::check("a move's state", pending.state.len(), state_size)?;
            pending.extras.check(&unrolls.schema.extras, 1)?;
            unrolls.state[row * state_size..][..state_size].copy_from_slice(&pending.state);
            turns.moves[row] = pending;
            turns.pending[row] = true;
        }
        Ok(turns)
    }

    /// Writes each move whose result has arrived to its row's unroll.
    pub fn observe(&mut self, unrolls: &mut Unrolls, observations: &[u8], transitions: &Transitions) {
        let Schema { length, observation_bytes: bytes, action_width: width, .. } = unrolls.schema;
        for (row, &ending) in transitions.endings.iter().enumerate() {
            self.pending[row] = ending == Ending::Pending;
            if self.pending[row] {
                continue;
            }
            let step = row * length + self.lengths[row];
            self.lengths[row] += 1;
            let Move { action, extras, version, .. } = &self.moves[row];
            unrolls.actions[step * width..][..width].copy_from_slice(action);
            unrolls.extras.scatter(step, 1, extras, 0..1);
            unrolls.versions[step] = *version;
            unrolls.rewards[step] = transitions.rewards[row];
            unrolls.endings[step] = ending;
            unrolls.observations[(step + row + 1) * bytes..][..bytes]
                .copy_from_slice(&observations[row * bytes..][..bytes]);
        }
    }
}
