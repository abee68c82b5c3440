// Socket operations that poll, so that an abort can end them.

#include "sockets.h"

#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "../device/report.h"

namespace fake {
namespace {

// How often a wait checks its abort flag.
constexpr int kPollMilliseconds = 10;

Socket open_socket(const sockaddr* address) { return Socket(socket(address->sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0)); }

// Transfers as many bytes as possible without blocking. Returns false if the connection is lost.
bool advance(Transfer& part) {
  const int descriptor = part.socket->descriptor(), flags = MSG_DONTWAIT | MSG_NOSIGNAL;
  const ssize_t moved = part.direction == Transfer::kSend ? send(descriptor, part.data, part.bytes, flags)
                                                          : recv(descriptor, part.data, part.bytes, flags);
  if (moved <= 0) return moved < 0 && errno == EAGAIN;
  part.data = static_cast<char*>(part.data) + moved;
  part.bytes -= moved;
  return true;
}

}  // namespace

Socket::~Socket() {
  if (descriptor_ >= 0) close(descriptor_);
}

Socket listen_at(const sockaddr* address, socklen_t size) {
  Socket listener = open_socket(address);
  if (bind(listener.descriptor(), address, size) || listen(listener.descriptor(), SOMAXCONN)) {
    fail("cannot listen", strerror(errno));
  }
  return listener;
}

Socket connect_to(const sockaddr* address, socklen_t size, const AbortFlag& aborted) {
  while (!aborted) {
    Socket connection = open_socket(address);
    if (connect(connection.descriptor(), address, size) == 0) return connection;
    poll(nullptr, 0, kPollMilliseconds);
  }
  return Socket();
}

Socket accept_from(const Socket& listener, const AbortFlag& aborted) {
  for (pollfd ready{listener.descriptor(), POLLIN, 0}; !aborted;) {
    if (poll(&ready, 1, kPollMilliseconds) > 0) return Socket(accept4(ready.fd, nullptr, nullptr, SOCK_CLOEXEC));
  }
  return Socket();
}

bool transfer(std::vector<Transfer> transfers, const AbortFlag& aborted) {
  while (!aborted) {
    std::vector<pollfd> unfinished;
    for (Transfer& part : transfers) {
      if (part.bytes && !advance(part)) return false;
      const short readiness = part.direction == Transfer::kSend ? POLLOUT : POLLIN;
      if (part.bytes) unfinished.push_back({part.socket->descriptor(), readiness, 0});
    }
    if (unfinished.empty()) return true;
    poll(unfinished.data(), unfinished.size(), kPollMilliseconds);
  }
  return false;
}

}  // namespace fake
