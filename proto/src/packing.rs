//! Packs arrays as little-endian bytes, and converts the messages that are made of such arrays.

use bytemuck::Pod;
use bytes::Bytes;
use rljob_config::settings::MAX_INFO_KEYS;
use rljob_core::{
    env::{Ending, Transitions},
    episodes::{Episode, RunningMean},
    turns::Move,
    unrolls::{Shape, Unrolls},
};

use crate::{ProtocolError, v1};

const _: () = assert!(cfg!(target_endian = "little"), "arrays travel little-endian, as they lie in memory");

pub fn pack<T: Pod>(values: &[T]) -> Bytes {
    Bytes::copy_from_slice(bytemuck::cast_slice(values))
}

pub fn unpack<T: Pod>(bytes: &[u8]) -> Result<Vec<T>, ProtocolError> {
    if !bytes.len().is_multiple_of(size_of::<T>()) {
        return Err(ProtocolError(format!(
            "{} bytes are not a whole number of {}",
            bytes.len(),
            std::any::type_name::<T>()
        )));
    }
    Ok(bytemuck::pod_collect_to_vec(bytes))
}

pub fn pack_endings(endings: &[Ending]) -> Bytes {
    endings.iter().map(|&ending| ending as u8).collect()
}

pub fn unpack_endings(bytes: &[u8]) -> Result<Vec<Ending>, ProtocolError> {
    bytes
        .iter()
        .map(|&byte| Ending::from_byte(byte).ok_or_else(|| ProtocolError(format!("{byte} is not a valid ending"))))
        .collect()
}

pub fn pack_episodes(episodes: &[Episode]) -> Vec<v1::Episode> {
    let convert = |&Episode { row, step, agent, total, length, ref info, .. }: &Episode| {
        let info = info.iter().map(|&RunningMean { sum, count }| v1::RunningMean { sum, count }).collect();
        v1::Episode { row: row as u32, step, agent, total, length, info }
    };
    episodes.iter().map(convert).collect()
}

pub fn unpack_episodes(episodes: Vec<v1::Episode>) -> Result<Vec<Episode>, ProtocolError> {
    let convert = |v1::Episode { row, step, agent, total, length, info }| {
        if !total.is_finite() || info.len() > MAX_INFO_KEYS || info.iter().any(|mean| !mean.sum.is_finite()) {
            return Err(ProtocolError::new("an episode has a value that is not finite, or too many info keys"));
        }
        let info = info.into_iter().map(|v1::RunningMean { sum, count }| RunningMean { sum, count }).collect();
        Ok(Episode { row: row as usize, step, agent, total, length, info, game_goes_on: false })
    };
    episodes.into_iter().map(convert).collect()
}

impl From<&[Move]> for v1::Moves {
    fn from(moves: &[Move]) -> Self {
        let convert = |&Move { row, ref state, ref action, log_prob, version }: &Move| v1::moves::Move {
            row: row as u32,
            state: pack(state),
            action: pack(action),
            log_prob,
            version,
        };
        Self { moves: moves.iter().map(convert).collect() }
    }
}

impl v1::Moves {
    pub fn unpack(&self) -> Result<Vec<Move>, ProtocolError> {
        let convert = |&v1::moves::Move { row, ref state, ref action, log_prob, version }: &v1::moves::Move| {
            Ok(Move { row: row as usize, state: unpack(state)?, action: unpack(action)?, log_prob, version })
        };
        self.moves.iter().map(convert).collect()
    }
}

impl From<Transitions> for v1::Transitions {
    fn from(transitions: Transitions) -> Self {
        Self {
            rewards: pack(&transitions.rewards),
            endings: pack_endings(&transitions.endings),
            final_observations: transitions.final_observations.into(),
            episodes: pack_episodes(&transitions.episodes),
        }
    }
}

impl TryFrom<v1::Transitions> for Transitions {
    type Error = ProtocolError;

    fn try_from(message: v1::Transitions) -> Result<Self, ProtocolError> {
        Ok(Self {
            rewards: unpack(&message.rewards)?,
            endings: unpack_endings(&message.endings)?,
            final_observations: message.final_observations.into(),
            episodes: unpack_episodes(message.episodes)?,
        })
    }
}

impl From<Unrolls> for v1::Unrolls {
    fn from(unrolls: Unrolls) -> Self {
        Self {
            count: unrolls.count() as u32,
            observations: unrolls.observations.into(),
            actions: pack(&unrolls.actions),
            log_probs: pack(&unrolls.log_probs),
            rewards: pack(&unrolls.rewards),
            endings: pack_endings(&unrolls.endings),
            versions: pack(&unrolls.versions),
            state: pack(&unrolls.state),
            final_observations: unrolls.final_observations.into(),
            episodes: pack_episodes(&unrolls.episodes),
        }
    }
}

impl v1::Unrolls {
    /// Unpacks the arrays, and checks the size of each against `shape`.
    pub fn unpack(self, shape: Shape) -> Result<Unrolls, ProtocolError> {
        let unrolls = Unrolls {
            shape,
            observations: self.observations.into(),
            actions: unpack(&self.actions)?,
            log_probs: unpack(&self.log_probs)?,
            rewards: unpack(&self.rewards)?,
            endings: unpack_endings(&self.endings)?,
            versions: unpack(&self.versions)?,
            state: unpack(&self.state)?,
            final_observations: self.final_observations.into(),
            episodes: unpack_episodes(self.episodes)?,
        };
        unrolls.check(self.count as usize)?;
        Ok(unrolls)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn unrolls_round_trip_and_damaged_ones_are_refused() {
        let shape = Shape { length: 2, observation_bytes: 1, action_width: 1, state_size: 1 };
        let unrolls = Unrolls {
            shape,
            observations: vec![1, 2, 3],
            actions: vec![4., 5.],
            log_probs: vec![6., 7.],
            rewards: vec![8., 9.],
            endings: vec![Ending::Truncated, Ending::Terminated],
            versions: vec![10, 11],
            state: vec![12.],
            final_observations: vec![13],
            episodes: vec![Episode {
                step: 1,
                total: 14.,
                info: vec![RunningMean { sum: 15., count: 2 }],
                ..Episode::default()
            }],
        };
        let message = v1::Unrolls::from(unrolls.clone());
        assert_eq!(message.clone().unpack(shape), Ok(unrolls));
        for (damaged, cause) in [
            (v1::Unrolls { count: 2, ..message.clone() }, "observations has 3 values where 6 were expected"),
            (v1::Unrolls { endings: vec![0, 5].into(), ..message.clone() }, "5 is not a valid ending"),
            (
                v1::Unrolls { endings: vec![2, 4].into(), ..message.clone() },
                "pending steps has 1 values where 0 were expected",
            ),
            (v1::Unrolls { state: vec![0; 3].into(), ..message }, "3 bytes are not a whole number of f32"),
        ] {
            assert_eq!(damaged.unpack(shape), Err(ProtocolError::new(cause)));
        }
    }
}
