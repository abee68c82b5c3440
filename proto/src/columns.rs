//! The codec of experience. Unrolls travel as named, typed columns, from actors to learners and between ranks.

use bytes::Bytes;
use rljob_core::{
    arrays::{Element, Values},
    columns::{ColumnSpec, ColumnSpecs, Columns},
    context::StepContext,
    frames::FrameStack,
    space::Dtype,
    turns::Move,
    unrolls::{Schema, Unrolls},
};

use crate::{
    ProtocolError,
    packing::{pack, pack_endings, pack_episodes, unpack, unpack_endings, unpack_episodes},
    v1,
};

/// The names of an agent's own columns start with this.
const EXTRAS_PREFIX: &str = "extras.";
/// Bounds the time that decoding one move can take.
const MAX_EXTRAS: usize = 64;

fn column(name: &str, dtype: Dtype, data: Bytes) -> v1::Column {
    v1::Column { name: name.into(), dtype: dtype.name().into(), data }
}

fn typed<T: Element>(name: &str, values: &[T]) -> v1::Column {
    column(name, T::DTYPE, pack(values))
}

fn encode_extras(extras: &Columns) -> impl Iterator<Item = v1::Column> {
    extras
        .iter()
        .map(|(spec, values)| column(&format!("{EXTRAS_PREFIX}{}", spec.name), spec.dtype, pack(values.bytes())))
}

pub fn encode_context(context: &StepContext) -> Vec<v1::Column> {
    vec![
        typed("previous_actions", &context.previous_actions),
        typed("previous_rewards", &context.previous_rewards),
        column("is_first", Dtype::Bool, context.is_first.iter().copied().map(u8::from).collect()),
        typed("env_ids", &context.env_ids),
        typed("unroll_ids", &context.unroll_ids),
    ]
}

pub fn decode_context(columns: Vec<v1::Column>) -> Result<StepContext, ProtocolError> {
    let mut reader = Reader(columns);
    let context = reader.context()?;
    reader.finish().map(|()| context)
}

/// Takes columns out of a message by name, and checks their types.
struct Reader(Vec<v1::Column>);

impl Reader {
    fn bytes(&mut self, name: &str, dtype: Dtype) -> Result<Bytes, ProtocolError> {
        let position = self.0.iter().position(|column| column.name == name && column.dtype == dtype.name());
        let position =
            position.ok_or_else(|| ProtocolError(format!("there is no column {name} of {}", dtype.name())))?;
        let data = self.0.swap_remove(position).data;
        if !data.len().is_multiple_of(dtype.bytes()) {
            return Err(ProtocolError(format!("{} bytes are not a whole number of {}", data.len(), dtype.name())));
        }
        Ok(data)
    }

    fn typed<T: Element>(&mut self, name: &str) -> Result<Vec<T>, ProtocolError> {
        unpack(&self.bytes(name, T::DTYPE)?)
    }

    fn context(&mut self) -> Result<StepContext, ProtocolError> {
        Ok(StepContext {
            previous_actions: self.typed("previous_actions")?,
            previous_rewards: self.typed("previous_rewards")?,
            is_first: self.bytes("is_first", Dtype::Bool)?.iter().map(|&byte| byte != 0).collect(),
            env_ids: self.typed("env_ids")?,
            unroll_ids: self.typed("unroll_ids")?,
        })
    }

    fn extras(&mut self, specs: &ColumnSpecs) -> Result<Columns, ProtocolError> {
        let mut values = Vec::new();
        for spec in specs.iter() {
            values.push(Values::from_bytes(
                spec.dtype,
                &self.bytes(&format!("{EXTRAS_PREFIX}{}", spec.name), spec.dtype)?,
            ));
        }
        Ok(Columns::new(specs, values))
    }

    /// Fails if a column has not been taken.
    fn finish(self) -> Result<(), ProtocolError> {
        match self.0.len() {
            0 => Ok(()),
            count => Err(ProtocolError(format!("{count} columns do not belong to this job"))),
        }
    }
}

impl From<Unrolls> for v1::Unrolls {
    fn from(mut unrolls: Unrolls) -> Self {
        unrolls.pack();
        let count = unrolls.count() as u32;
        let mut columns = vec![
            column("observations", Dtype::U8, unrolls.observations.into()),
            typed("actions", &unrolls.actions),
            typed("rewards", &unrolls.rewards),
            column("endings", Dtype::U8, pack_endings(&unrolls.endings)),
            typed("versions", &unrolls.versions),
            typed("state", &unrolls.state),
            column("final_observations", Dtype::U8, unrolls.final_observations.into()),
        ];
        columns.extend(encode_context(&unrolls.context));
        columns.extend(encode_extras(&unrolls.extras));
        Self { count, columns, episodes: pack_episodes(&unrolls.episodes) }
    }
}

impl v1::Unrolls {
    /// Decodes the columns, and checks the name, type and size of each against `schema`.
    pub fn unpack(self, schema: &Schema) -> Result<Unrolls, ProtocolError> {
        self.unpack_with_stacks(schema, Vec::new())
    }

    /// Like [`unpack`](Self::unpack), for unrolls whose observations have travelled apart from the message.
    pub fn unpack_with_stacks(self, schema: &Schema, stacks: Vec<FrameStack>) -> Result<Unrolls, ProtocolError> {
        let mut reader = Reader(self.columns);
        let unrolls = Unrolls {
            schema: schema.clone(),
            observations: reader.bytes("observations", Dtype::U8)?.into(),
            stacks,
            actions: reader.typed("actions")?,
            rewards: reader.typed("rewards")?,
            endings: unpack_endings(&reader.bytes("endings", Dtype::U8)?)?,
            versions: reader.typed("versions")?,
            extras: reader.extras(&schema.extras)?,
            state: reader.typed("state")?,
            context: reader.context()?,
            final_observations: reader.bytes("final_observations", Dtype::U8)?.into(),
            episodes: unpack_episodes(self.episodes)?,
        };
        reader.finish()?;
        unrolls.check(self.count as usize)?;
        Ok(unrolls)
    }
}

impl From<&[Move]> for v1::Moves {
    fn from(moves: &[Move]) -> Self {
        let encode = |Move { row, state, action, extras, version }: &Move| v1::moves::Move {
            row: *row as u32,
            state: pack(state),
            action: pack(action),
            extras: encode_extras(extras).collect(),
            version: *version,
        };
        Self { moves: moves.iter().map(encode).collect() }
    }
}

impl v1::Moves {
    pub fn unpack(&self) -> Result<Vec<Move>, ProtocolError> {
        let decode = |v1::moves::Move { row, state, action, extras, version }: &v1::moves::Move| {
            // An actor without a model does not know the agent's columns, so each move describes its own.
            if extras.len() > MAX_EXTRAS {
                return Err(ProtocolError(format!("a move has more than {MAX_EXTRAS} extra columns")));
            }
            let specs = extras.iter().map(spec_of_one_row).collect::<Result<_, _>>()?;
            let extras = Reader(extras.clone()).extras(&specs)?;
            Ok(Move { row: *row as usize, state: unpack(state)?, action: unpack(action)?, extras, version: *version })
        };
        self.moves.iter().map(decode).collect()
    }
}

fn spec_of_one_row(column: &v1::Column) -> Result<ColumnSpec, ProtocolError> {
    let described = column.name.strip_prefix(EXTRAS_PREFIX).zip(Dtype::named(&column.dtype));
    let (name, dtype) = described.ok_or_else(|| ProtocolError::new("a move has a column of an unknown kind"))?;
    Ok(ColumnSpec { name: name.into(), dtype, width: column.data.len() / dtype.bytes() })
}

#[cfg(test)]
mod tests {
    use rljob_core::{
        env::Ending,
        episodes::{Episode, RunningMean},
    };

    use super::*;

    fn unrolls() -> Unrolls {
        let extras: ColumnSpecs = [ColumnSpec::new::<f32>("log_prob", 1), ColumnSpec::new::<i64>("goal", 2)].into();
        let info = vec![RunningMean { sum: 15., count: 2 }];
        Unrolls {
            stacks: Vec::new(),
            observations: vec![1, 2, 3],
            actions: vec![4., 5.],
            extras: Columns::new(
                &extras,
                vec![Values::from_slice(&[6f32, 7.]), Values::from_slice(&[-1i64, 2, -3, 4])],
            ),
            rewards: vec![8., 9.],
            endings: vec![Ending::Truncated, Ending::Terminated],
            versions: vec![10, 11],
            state: vec![12.],
            context: StepContext {
                previous_actions: vec![16.],
                previous_rewards: vec![17.],
                is_first: vec![false],
                env_ids: vec![18],
                unroll_ids: vec![19],
            },
            final_observations: vec![13],
            episodes: vec![Episode { step: 1, total: 14., info, ..Episode::default() }],
            schema: Schema { length: 2, observation_bytes: 1, action_width: 1, state_size: 1, extras },
        }
    }

    #[test]
    fn unrolls_round_trip_and_damaged_ones_are_refused() {
        let (message, schema) = (v1::Unrolls::from(unrolls()), unrolls().schema);
        assert_eq!(message.clone().unpack(&schema), Ok(unrolls()));
        let with = |name: &str, dtype, data: Vec<u8>| {
            let mut damaged = message.clone();
            damaged.columns.retain(|column| column.name != name);
            damaged.columns.push(column(name, dtype, data.into()));
            damaged
        };
        for (damaged, cause) in [
            (v1::Unrolls { count: 2, ..message.clone() }, "observations has 3 values where 6 were expected"),
            (with("endings", Dtype::U8, vec![0, 6]), "6 is not a valid ending"),
            (with("endings", Dtype::U8, vec![2, 4]), "pending steps has 1 values where 0 were expected"),
            (with("state", Dtype::F32, vec![0; 3]), "3 bytes are not a whole number of float32"),
            (with("extras.goal", Dtype::F64, vec![0; 32]), "there is no column extras.goal of int64"),
            (with("extras.goal", Dtype::I64, vec![0; 8]), "goal has 1 values where 4 were expected"),
            (with("extras.other", Dtype::U8, vec![]), "1 columns do not belong to this job"),
        ] {
            assert_eq!(damaged.unpack(&schema), Err(ProtocolError::new(cause)));
        }
    }

    #[test]
    fn a_move_keeps_its_extras_without_a_schema() {
        let moves =
            [Move { row: 3, state: vec![1.], action: vec![2.], extras: unrolls().extras.slice(1..2), version: 4 }];
        assert_eq!(v1::Moves::from(&moves[..]).unpack(), Ok(moves.to_vec()));
    }
}
