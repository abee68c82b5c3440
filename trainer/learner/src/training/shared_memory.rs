//! Sends batches from a learner's first rank to a rank in a child process. The data is written to a memory file, and
//! a notification on a socket says that it is ready.
//!
//! One file is enough. The writer sends its next message only after a `sync_step`, which the reader enters only after
//! it has read the previous message.

use std::{
    fs::File,
    io::{self, Read, Seek, Write},
    mem,
    os::unix::net::UnixStream,
    sync::Arc,
    time::Duration,
};

use bytemuck::{cast_slice, cast_slice_mut, pod_collect_to_vec, pod_read_unaligned};
use prost::Message;
use rljob_agent::Agent;
use rljob_core::counters::Counters;
use rljob_core::{
    frames::{Frame, FrameBlock, FrameStack},
    space::Spaces,
    unrolls::{Schema, Unrolls},
};
use rljob_proto::v1;
use rljob_torch::{CollectiveError, Store};

use super::batch_source::BatchSource;
use crate::{
    batch::{Batch, BatchData, Collected},
    config::LearnerConfig,
    error::LearnerError,
};

/// How often a waiting reader checks whether its generation has ended.
const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// A generation, then 1 if the memory file holds data for that generation or 0 if the writer has none.
type Notification = [u64; 2];

pub struct SharedMemoryWriter {
    memory: File,
    socket: UnixStream,
    /// The generation that messages are sent for.
    pub generation: u64,
}

pub struct SharedMemoryReader {
    memory: File,
    socket: UnixStream,
    /// The current generation, and the store that closes when it ends.
    generation: Option<(u64, Arc<dyn Store>)>,
    /// The schema of this rank's agent, once it has one.
    schema: Option<Schema>,
}

fn peer_lost(error: io::Error) -> LearnerError {
    CollectiveError(format!("the link between this learner's ranks broke: {error}")).into()
}

impl SharedMemoryWriter {
    pub fn new(memory: File, socket: UnixStream) -> Self {
        Self { memory, socket, generation: 0 }
    }

    /// Tells the reader that no data is ready yet.
    pub fn send_none(&mut self) -> Result<(), LearnerError> {
        self.send(&[])
    }

    pub fn send_spaces(&mut self, spaces: Option<&Spaces>) -> Result<(), LearnerError> {
        match spaces {
            Some(spaces) => self.send(&[&[&v1::Spaces::from(spaces).encode_to_vec()]]),
            None => self.send_none(),
        }
    }

    /// Writes the message without its columns' data, and then each column's data. That saves copying the observations
    /// into an encoded message and out of it again. Stacks follow as their distinct frames, and the positions of those.
    pub fn send_unrolls(&mut self, mut unrolls: Unrolls) -> Result<(), LearnerError> {
        let frame_bytes = FrameStack::frame_bytes(&unrolls.stacks);
        let stacks = if frame_bytes.is_some() { mem::take(&mut unrolls.stacks) } else { Vec::new() };
        let (frames, positions) = FrameStack::distinct_frames(&stacks);
        let mut message = v1::Unrolls::from(unrolls);
        let data: Vec<_> = message.columns.iter_mut().map(|column| mem::take(&mut column.data)).collect();
        let (header, frame_bytes) = (message.encode_to_vec(), frame_bytes.unwrap_or(0).to_ne_bytes());
        let mut arrays = vec![vec![&header[..]]];
        arrays.extend(data.iter().map(|data| vec![&data[..]]));
        arrays.extend([
            vec![&frame_bytes[..]],
            frames.into_iter().map(Frame::read).collect(),
            vec![cast_slice(&positions)],
        ]);
        self.send(&arrays.iter().map(Vec::as_slice).collect::<Vec<_>>())
    }

    /// Writes each array, which is given in pieces, after its length in bytes, and then notifies the reader.
    fn send(&mut self, arrays: &[&[&[u8]]]) -> Result<(), LearnerError> {
        let mut write = || {
            self.memory.rewind()?;
            for pieces in arrays {
                self.memory.write_all(&pieces.iter().map(|piece| piece.len()).sum::<usize>().to_ne_bytes())?;
                pieces.iter().try_for_each(|piece| self.memory.write_all(piece))?;
            }
            io::Result::Ok(())
        };
        write().map_err(|error| LearnerError::system("write a batch to shared memory", error))?;
        let notification: Notification = [self.generation, (!arrays.is_empty()).into()];
        self.socket.write_all(cast_slice(&notification)).map_err(peer_lost)
    }
}

impl SharedMemoryReader {
    pub fn new(memory: File, socket: UnixStream) -> io::Result<Self> {
        socket.set_read_timeout(Some(POLL_INTERVAL))?;
        Ok(Self { memory, socket, generation: None, schema: None })
    }

    fn read_array(&mut self) -> io::Result<Vec<u8>> {
        let mut length = [0; size_of::<usize>()];
        self.memory.read_exact(&mut length)?;
        let mut bytes = vec![0; usize::from_ne_bytes(length)];
        self.memory.read_exact(&mut bytes)?;
        Ok(bytes)
    }

    fn read_unrolls(&mut self) -> io::Result<Unrolls> {
        let mut message = v1::Unrolls::decode(&self.read_array()?[..])?;
        for column in &mut message.columns {
            column.data = self.read_array()?.into();
        }
        let frame_bytes: usize = pod_read_unaligned(&self.read_array()?);
        let frames: Vec<_> = FrameBlock::new(self.read_array()?.into(), frame_bytes.max(1)).frames().collect();
        let positions: Vec<u32> = pod_collect_to_vec(&self.read_array()?);
        let schema = self.schema.as_ref().expect("weights are published before the first batch");
        let stack = |positions: &[u32]| positions.iter().map(|&position| frames[position as usize].clone()).collect();
        let stacks = positions.chunks(schema.observation_bytes / frame_bytes.max(1)).map(stack).collect();
        message.unpack_with_stacks(schema, stacks).map_err(io::Error::other)
    }

    /// Waits for a notification of the current generation, skipping any earlier ones. If it announces data, returns
    /// the result of `read`.
    fn receive<T>(&mut self, read: impl FnOnce(&mut Self) -> io::Result<T>) -> Result<Option<T>, LearnerError> {
        let (generation, store) = self.generation.clone().expect("a generation has begun");
        let mut notification = Notification::default();
        while notification[0] != generation {
            // A notification is sent in a single write, so a timeout never leaves one partly read.
            match self.socket.read_exact(cast_slice_mut(&mut notification)) {
                Err(error) if error.kind() != io::ErrorKind::WouldBlock => return Err(peer_lost(error)),
                Err(_) if store.is_closed() => return Err(LearnerError::generation_ended()),
                _ => {}
            }
        }
        self.memory.rewind().map_err(peer_lost)?;
        let has_data = notification[1] > 0;
        has_data.then(|| read(self)).transpose().map_err(peer_lost)
    }
}

impl BatchSource for SharedMemoryReader {
    fn begin_generation(
        &mut self,
        _: &LearnerConfig,
        generation: u64,
        store: Arc<dyn Store>,
    ) -> Result<(), LearnerError> {
        self.generation = Some((generation, store));
        Ok(())
    }

    fn spaces(&mut self, _: Duration) -> Result<Option<Spaces>, LearnerError> {
        self.receive(|reader| v1::Spaces::decode(&reader.read_array()?[..])?.try_into().map_err(io::Error::other))
    }

    fn next_batch(&mut self, _: Duration) -> Result<Option<Batch>, LearnerError> {
        self.receive(|reader| {
            Ok(Batch { data: BatchData::Unrolls(reader.read_unrolls()?), collected: Collected::default() })
        })
    }

    /// Only notes the schema, because the first rank has the same weights and publishes them.
    fn publish_weights(&mut self, _: Counters, agent: &mut Agent) -> Result<(), LearnerError> {
        self.schema = Some(agent.schema().clone());
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::os::fd::AsRawFd;

    use rljob_core::{columns::ColumnSpec, env::Ending, episodes::Episode};
    use rustix::fs::{MemfdFlags, memfd_create};

    use super::*;

    #[test]
    fn a_batch_and_then_a_smaller_one_arrive_intact_after_a_message_of_an_earlier_generation() {
        let memory = File::from(memfd_create("test", MemfdFlags::CLOEXEC).unwrap());
        let (writer_socket, reader_socket) = UnixStream::pair().unwrap();
        let reopened = File::open(format!("/proc/self/fd/{}", memory.as_raw_fd())).unwrap();
        let (mut writer, mut reader) =
            (SharedMemoryWriter::new(memory, writer_socket), SharedMemoryReader::new(reopened, reader_socket).unwrap());
        writer.send_none().unwrap();
        writer.generation = 2;
        reader.generation = Some((2, Arc::new(rljob_torch::MemoryStore::default())));
        let extras = [ColumnSpec::new::<f32>("log_prob", 1)].into();
        let schema = Schema { length: 1, observation_bytes: 2, action_width: 3, state_size: 4, extras };
        reader.schema = Some(schema.clone());
        let mut full = Unrolls {
            observations: vec![1, 2, 3, 4],
            actions: vec![5., 6., 7.],
            rewards: vec![9.],
            endings: vec![Ending::Truncated],
            versions: vec![10],
            state: vec![11.; 4],
            final_observations: vec![12, 13],
            episodes: vec![Episode { total: 14., length: 15, ..Episode::default() }],
            ..Unrolls::zeroed(&schema, 1)
        };
        full.extras.get_mut::<f32>("log_prob")[0] = 8.;
        let frames: Vec<_> = FrameBlock::new(vec![1, 2, 3].into(), 1).frames().collect();
        let stacks = frames.windows(2).map(|pair| pair.iter().cloned().collect()).collect();
        let stacked = Unrolls { observations: Vec::new(), stacks, ..full.clone() };
        for sent in [full, stacked, Unrolls::empty(&schema)] {
            writer.send_unrolls(sent.clone()).unwrap();
            assert!(
                matches!(reader.next_batch(Duration::ZERO), Ok(Some(Batch { data: BatchData::Unrolls(received), .. })) if received == sent)
            );
        }
        drop(writer);
        assert!(matches!(reader.next_batch(Duration::ZERO), Err(LearnerError::PeerLost(_))));
    }
}
