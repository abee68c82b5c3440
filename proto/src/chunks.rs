//! Splits a large message into chunks, and reassembles it.

use bytes::{Bytes, BytesMut};
use prost::Message;

use crate::{ProtocolError, v1::Chunk};

const CHUNK_BYTES: usize = 1 << 20;
/// The maximum size of one set of weights, one gradient or one delivery of unrolls.
pub const MAX_ASSEMBLED_BYTES: usize = 2 << 30;

/// Encodes `message` as chunks. They share one buffer, so cloning them for many receivers copies nothing.
pub fn split(message: &impl Message) -> Vec<Chunk> {
    let mut rest = Bytes::from(message.encode_to_vec());
    let count = rest.len().div_ceil(CHUNK_BYTES).max(1);
    (1..=count).map(|n| Chunk { data: rest.split_to(rest.len().min(CHUNK_BYTES)), last: n == count }).collect()
}

#[derive(Debug, Default)]
pub struct Assembler(BytesMut);

impl Assembler {
    /// Appends `chunk`, and returns the decoded message if that was its last chunk.
    pub fn push<M: Message + Default>(&mut self, chunk: &Chunk) -> Result<Option<M>, ProtocolError> {
        if self.0.len() + chunk.data.len() > MAX_ASSEMBLED_BYTES {
            return Err(ProtocolError(format!("a chunked message is over the limit of {MAX_ASSEMBLED_BYTES} bytes")));
        }
        self.0.extend_from_slice(&chunk.data);
        chunk.last.then(|| M::decode(std::mem::take(&mut self.0).freeze()).map_err(ProtocolError::new)).transpose()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::v1::Weights;

    #[test]
    fn messages_of_any_size_pass_through_one_assembler() {
        let mut assembler = Assembler::default();
        for (size, count) in [(0, 1), (5 * CHUNK_BYTES, 6), (10, 1)] {
            let weights =
                Weights { version: size as u64, values: (0..size).map(|n| (n % 251) as u8).collect(), generation: 1 };
            let chunks = split(&weights);
            assert_eq!(chunks.len(), count);
            let received: Vec<Weights> = chunks.iter().filter_map(|chunk| assembler.push(chunk).unwrap()).collect();
            assert!(received == [weights]);
        }
    }
}
