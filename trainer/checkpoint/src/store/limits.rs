//! The limits on the sizes of requests and files, which all backends share.

use crate::error::Error;

/// Large files are transferred in parts of this size, because a request to an object store times out after 30 s.
pub const PART_BYTES: usize = 8 << 20;
/// The largest gRPC message. It must hold one part, or all that a journal has buffered.
pub const MAX_MESSAGE_BYTES: usize = 2 * PART_BYTES;

/// Reports `file` as damaged if its `size` exceeds `limit`.
pub fn check_size(file: &str, size: u64, limit: u64) -> Result<(), Error> {
    let name = file.rsplit('/').next().unwrap_or(file);
    if size <= limit {
        Ok(())
    } else {
        Err(Error::Damaged(format!("{name}: it has {size} bytes, and should have at most {limit}")))
    }
}
