//! Packs arrays as little-endian bytes, and converts the messages that are made of such arrays.

use bytemuck::Pod;
use bytes::Bytes;
use rljob_config::settings::MAX_INFO_KEYS;
use rljob_core::{
    env::{Ending, Transitions},
    episodes::{Episode, RunningMean},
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
        Ok(Episode { row: row as usize, step, agent, total, length, info, game_continues: false })
    };
    episodes.into_iter().map(convert).collect()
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
