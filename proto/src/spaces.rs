//! Conversions between observation and action spaces and their messages.

use rljob_core::space::{Dtype, Space, Spaces};

use crate::{
    ProtocolError,
    v1::{self, space::Kind},
};

fn to_u64(sizes: &[usize]) -> Vec<u64> {
    sizes.iter().map(|&size| size as u64).collect()
}

fn to_usize(sizes: Vec<u64>) -> Vec<usize> {
    sizes.into_iter().map(|size| size as usize).collect()
}

fn encode(space: &Space) -> v1::Space {
    let kind = match space {
        Space::Box { dtype, shape, low, high } => Kind::Box(v1::space::Box {
            dtype: dtype.name().into(),
            shape: to_u64(shape),
            low: low.clone(),
            high: high.clone(),
        }),
        Space::Discrete(size) => Kind::Discrete(*size as u64),
        Space::MultiDiscrete(sizes) => Kind::MultiDiscrete(v1::space::Sizes { sizes: to_u64(sizes) }),
        Space::MultiBinary(count) => Kind::MultiBinary(*count as u64),
        Space::Tuple(spaces) => {
            Kind::Tuple(v1::space::Composite { keys: Vec::new(), spaces: spaces.iter().map(encode).collect() })
        }
        Space::Dict(entries) => {
            let (keys, spaces) = entries.iter().map(|(key, space)| (key.clone(), encode(space))).unzip();
            Kind::Dict(v1::space::Composite { keys, spaces })
        }
    };
    v1::Space { kind: Some(kind) }
}

fn decode(space: v1::Space) -> Result<Space, ProtocolError> {
    let decode_all = |spaces: Vec<v1::Space>| spaces.into_iter().map(decode).collect::<Result<Vec<_>, _>>();
    Ok(match space.kind.ok_or_else(|| ProtocolError::new("a space is missing"))? {
        Kind::Box(v1::space::Box { dtype, shape, low, high }) => {
            let dtype =
                Dtype::named(&dtype).ok_or_else(|| ProtocolError(format!("{dtype:?} is not a numeric dtype")))?;
            if low.iter().chain(&high).any(|bound| bound.is_nan()) {
                return Err(ProtocolError::new("a bound of a Box is NaN"));
            }
            Space::Box { dtype, shape: to_usize(shape), low, high }
        }
        Kind::Discrete(size) => Space::Discrete(size as usize),
        Kind::MultiDiscrete(list) => Space::MultiDiscrete(to_usize(list.sizes)),
        Kind::MultiBinary(count) => Space::MultiBinary(count as usize),
        Kind::Tuple(tuple) => Space::Tuple(decode_all(tuple.spaces)?),
        Kind::Dict(dict) if dict.keys.len() == dict.spaces.len() => {
            Space::Dict(dict.keys.into_iter().zip(decode_all(dict.spaces)?).collect())
        }
        Kind::Dict(_) => return Err(ProtocolError::new("a Dict space needs one key for each entry")),
    })
}

impl From<&Spaces> for v1::Spaces {
    fn from(spaces: &Spaces) -> Self {
        let Spaces { observation, action, interface, observation_bounds } = spaces;
        Self {
            observation: Some(encode(observation)),
            action: Some(encode(action)),
            interface: interface.clone(),
            observation_bounds: observation_bounds.clone(),
        }
    }
}

impl TryFrom<v1::Spaces> for Spaces {
    type Error = ProtocolError;

    fn try_from(message: v1::Spaces) -> Result<Self, ProtocolError> {
        let decode_and_check = |space: Option<v1::Space>| {
            let space = decode(space.unwrap_or_default())?;
            space.check().map(|()| space).map_err(ProtocolError)
        };
        Ok(Self {
            observation: decode_and_check(message.observation)?,
            action: decode_and_check(message.action)?,
            interface: message.interface,
            observation_bounds: message.observation_bounds,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_kind_of_space_round_trips() {
        let action = Space::Tuple(vec![Space::Discrete(3), Space::MultiDiscrete(vec![2, 5]), Space::MultiBinary(4)]);
        let entries = vec![("b".into(), Space::symmetric(&[1., f64::INFINITY])), ("a".into(), action.clone())];
        let spaces = Spaces::new(Space::Dict(entries), action);
        assert_eq!(v1::Spaces::from(&spaces).try_into(), Ok(spaces));
    }

    #[test]
    fn rejects_missing_spaces() {
        assert_eq!(Spaces::try_from(v1::Spaces::default()), Err(ProtocolError::new("a space is missing")));
    }
}
