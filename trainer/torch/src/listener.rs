//! Closes Gloo's port once its ranks have connected, and ends Gloo's wait for ranks that never will.
//!
//! Gloo authenticates nobody, and keeps listening although no further rank can join. Closing its socket would crash its
//! event loop, so the socket is bound to a network interface that does not exist, which needs no privilege since Linux
//! 5.7. Connections that were accepted are not affected.

use std::{
    fs,
    io::{self, Write},
    mem,
    net::{SocketAddr, TcpStream},
    os::fd::RawFd,
    time::Duration,
};

use crate::member::Member;

const SELF_CONNECT_TIMEOUT: Duration = Duration::from_secs(1);
/// The length of the family, port and first further bytes of a `sockaddr`. It is the whole of an IPv4 address.
const ADDRESS_BYTES: usize = 8;

/// Closes each listening socket of this process whose address is in `published`, the bytes that Gloo has put in the store.
/// Returns the number of those sockets.
pub fn close_published(published: &[u8]) -> io::Result<usize> {
    let sockets = published_sockets(published)?;
    sockets.iter().try_for_each(|&(socket, _)| bind_to_no_interface(socket)).map(|()| sockets.len())
}

/// Connects to this process's Gloo port in the place of each peer of `member`, and closes those connections at once.
///
/// Nothing else ends Gloo's wait for a peer to connect. A connection starts with the rank that it comes from.
pub fn connect_for_missing_peers(published: &[u8], member: &Member) -> io::Result<()> {
    for (_, port) in published_sockets(published)? {
        for peer in (0..member.size).filter(|&peer| peer != member.rank) {
            let address = SocketAddr::new(member.address, port);
            TcpStream::connect_timeout(&address, SELF_CONNECT_TIMEOUT)?.write_all(&peer.to_ne_bytes())?;
        }
    }
    Ok(())
}

/// Returns the descriptor and the port of each listening socket of this process whose address is in `published`.
fn published_sockets(published: &[u8]) -> io::Result<Vec<(RawFd, u16)>> {
    let descriptors = fs::read_dir("/proc/self/fd")?.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    let is_published = |address: &[u8; ADDRESS_BYTES]| published.windows(ADDRESS_BYTES).any(|bytes| bytes == address);
    let port =
        |fd| listening_address(fd).filter(is_published).map(|address| u16::from_be_bytes([address[2], address[3]]));
    Ok(descriptors.filter_map(|fd| Some((fd, port(fd)?))).collect())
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
