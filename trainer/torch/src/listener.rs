//! Closes Gloo's port once its ranks have connected.
//!
//! Gloo authenticates nobody, and keeps listening although no further rank can join. Closing its socket would crash its
//! event loop, so the socket is bound to a network interface that does not exist, which needs no privilege since Linux
//! 5.7. Connections that were accepted are not affected.

use std::{fs, io, mem, os::fd::RawFd};

/// The length of the family, port and first further bytes of a `sockaddr`. It is the whole of an IPv4 address.
const ADDRESS_BYTES: usize = 8;

/// Closes each listening socket of this process whose address is in `published`, the bytes that Gloo has put in the store.
/// Returns the number of those sockets.
pub fn close_published(published: &[u8]) -> io::Result<usize> {
    let descriptors = fs::read_dir("/proc/self/fd")?.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    let is_published = |address: [u8; ADDRESS_BYTES]| published.windows(ADDRESS_BYTES).any(|bytes| bytes == address);
    let sockets: Vec<RawFd> = descriptors.filter(|&fd| listening_address(fd).is_some_and(is_published)).collect();
    sockets.iter().try_for_each(|&socket| bind_to_no_interface(socket)).map(|()| sockets.len())
}

/// Returns the start of the `sockaddr` of `fd`, if that is a listening socket.
fn listening_address(fd: RawFd) -> Option<[u8; ADDRESS_BYTES]> {
    let (mut is_listening, mut flag_size) = (0 as libc::c_int, mem::size_of::<libc::c_int>() as libc::socklen_t);
    let (mut address, mut address_size) = ([0; ADDRESS_BYTES], ADDRESS_BYTES as libc::socklen_t);
    // SAFETY: each call writes at most the size that it is given, and fails harmlessly on any other kind of descriptor.
    let succeeded = unsafe {
        libc::getsockopt(fd, libc::SOL_SOCKET, libc::SO_ACCEPTCONN, (&raw mut is_listening).cast(), &mut flag_size) == 0
            && libc::getsockname(fd, address.as_mut_ptr().cast(), &mut address_size) == 0
    };
    (succeeded && is_listening != 0).then_some(address)
}

fn bind_to_no_interface(socket: RawFd) -> io::Result<()> {
    let (index, size) = (libc::c_int::MAX, mem::size_of::<libc::c_int>() as libc::socklen_t);
    // SAFETY: the kernel copies the index, which is valid for the call.
    match unsafe { libc::setsockopt(socket, libc::SOL_SOCKET, libc::SO_BINDTOIFINDEX, (&raw const index).cast(), size) }
    {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
