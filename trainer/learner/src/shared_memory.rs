//! Feeds a rank in another process: the data lies in a memory file, and a socket says when it is there.
//!
//! One file is enough, because the writer has its next feed only after a vote in which the reader took part.

use std::{
    fs::File,
    io::{self, Read, Seek, Write},
    os::unix::net::UnixStream,
    time::Duration,
};

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use prost::Message;
use rljob_agent::{Agent, Position};
use rljob_core::{
    space::Spaces,
    unrolls::{Shape, Unrolls},
};
use rljob_proto::{
    packing::{pack_endings, unpack_endings},
    v1,
};
use rljob_torch::CollectiveError;

use crate::{
    LearnerError,
    feed::{Batch, Feed, Supply},
};

const NOTHING: u8 = 0;
const SPACES: u8 = 1;
const UNROLLS: u8 = 2;

pub struct Writer {
    pub memory: File,
    pub signal: UnixStream,
}

pub struct Reader {
    pub memory: File,
    pub signal: UnixStream,
}

fn lost(error: io::Error) -> LearnerError {
    CollectiveError(format!("the link between this learner's ranks broke: {error}")).into()
}

impl Writer {
    pub fn nothing(&mut self) -> Result<(), LearnerError> {
        self.send(NOTHING, &[])
    }

    pub fn spaces(&mut self, spaces: &Spaces) -> Result<(), LearnerError> {
        self.send(SPACES, &[&v1::Spaces::from(spaces).encode_to_vec()])
    }

    pub fn unrolls(&mut self, unrolls: &Unrolls) -> Result<(), LearnerError> {
        let Shape { length, observation_bytes, action_width, state_size } = unrolls.shape;
        let shape = [length, observation_bytes, action_width, state_size];
        let arrays = [
            cast_slice(&shape),
            &unrolls.observations[..],
            cast_slice(&unrolls.actions),
            cast_slice(&unrolls.log_probs),
            cast_slice(&unrolls.rewards),
            &pack_endings(&unrolls.endings),
            cast_slice(&unrolls.versions),
            cast_slice(&unrolls.state),
            &unrolls.final_observations,
            cast_slice(&unrolls.returns),
        ];
        self.send(UNROLLS, &arrays)
    }

    fn send(&mut self, kind: u8, arrays: &[&[u8]]) -> Result<(), LearnerError> {
        let mut write = || {
            self.memory.rewind()?;
            for array in arrays {
                self.memory.write_all(&array.len().to_ne_bytes())?;
                self.memory.write_all(array)?;
            }
            io::Result::Ok(())
        };
        write().map_err(|error| LearnerError::system("write a batch to shared memory", error))?;
        self.signal.write_all(&[kind]).map_err(lost)
    }
}

impl Reader {
    fn array<T: Pod>(&mut self) -> io::Result<Vec<T>> {
        let mut bytes = [0; size_of::<usize>()];
        self.memory.read_exact(&mut bytes)?;
        let mut values = vec![T::zeroed(); usize::from_ne_bytes(bytes) / size_of::<T>()];
        self.memory.read_exact(cast_slice_mut(&mut values))?;
        Ok(values)
    }

    fn unrolls(&mut self) -> io::Result<Unrolls> {
        let [length, observation_bytes, action_width, state_size] = self.array()?[..] else {
            return Err(io::ErrorKind::InvalidData.into());
        };
        Ok(Unrolls {
            shape: Shape { length, observation_bytes, action_width, state_size },
            observations: self.array()?,
            actions: self.array()?,
            log_probs: self.array()?,
            rewards: self.array()?,
            endings: unpack_endings(&self.array()?).map_err(io::Error::other)?,
            versions: self.array()?,
            state: self.array()?,
            final_observations: self.array()?,
            returns: self.array()?,
        })
    }

    fn receive(&mut self) -> io::Result<Option<Feed>> {
        let mut kind = [0];
        self.signal.read_exact(&mut kind)?;
        self.memory.rewind()?;
        Ok(match kind {
            [SPACES] => {
                let spaces = v1::Spaces::decode(&self.array::<u8>()?[..])?;
                Some(Feed::Spaces(spaces.try_into().map_err(io::Error::other)?))
            }
            [UNROLLS] => Some(Feed::Batch(Batch::Unrolls(self.unrolls()?))),
            _ => None,
        })
    }
}

impl Supply for Reader {
    const LEADS: bool = false;

    fn next(&mut self, _: Duration) -> Result<Option<Feed>, LearnerError> {
        self.receive().map_err(lost)
    }

    /// The first rank has the same weights, and publishes them.
    fn publish(&mut self, _: Position, _: &mut Agent) -> Result<(), LearnerError> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::os::fd::AsRawFd;

    use rljob_core::env::Ending;
    use rustix::fs::{MemfdFlags, memfd_create};

    use super::*;

    #[test]
    fn a_batch_and_then_a_smaller_one_arrive_whole() {
        let memory = File::from(memfd_create("test", MemfdFlags::CLOEXEC).unwrap());
        let (near, far) = UnixStream::pair().unwrap();
        let reopened = File::open(format!("/proc/self/fd/{}", memory.as_raw_fd())).unwrap();
        let (mut writer, mut reader) = (Writer { memory, signal: near }, Reader { memory: reopened, signal: far });
        let shape = Shape { length: 1, observation_bytes: 2, action_width: 3, state_size: 4 };
        let full = Unrolls {
            shape,
            observations: vec![1, 2, 3, 4],
            actions: vec![5., 6., 7.],
            log_probs: vec![8.],
            rewards: vec![9.],
            endings: vec![Ending::Truncated],
            versions: vec![10],
            state: vec![11.; 4],
            final_observations: vec![12, 13],
            returns: vec![14.],
        };
        for sent in [full, Unrolls::empty(shape)] {
            writer.unrolls(&sent).unwrap();
            assert!(matches!(reader.receive(), Ok(Some(Feed::Batch(Batch::Unrolls(got)))) if got == sent));
        }
        drop(writer);
        assert!(matches!(reader.next(Duration::ZERO), Err(LearnerError::PeerLost(_))));
    }
}
