// Sockets between the ranks of the stand-in's NCCL. All connections stay on the local machine.
#pragma once

#include <sys/socket.h>

#include <atomic>
#include <cstddef>
#include <utility>
#include <vector>

namespace fake {

using AbortFlag = std::atomic<bool>;

// Owns a descriptor and closes it. A socket without a descriptor converts to false.
class Socket {
 public:
  explicit Socket(int descriptor = -1) : descriptor_(descriptor) {}
  Socket(Socket&& other) : descriptor_(std::exchange(other.descriptor_, -1)) {}
  Socket& operator=(Socket other) {
    std::swap(descriptor_, other.descriptor_);
    return *this;
  }
  ~Socket();

  explicit operator bool() const { return descriptor_ >= 0; }
  int descriptor() const { return descriptor_; }

 private:
  int descriptor_;
};

Socket listen_at(const sockaddr* address, socklen_t size);

// Both calls wait without a deadline, as NCCL does, and return an empty socket once `aborted` is set.
Socket connect_to(const sockaddr* address, socklen_t size, const AbortFlag& aborted);
Socket accept_from(const Socket& listener, const AbortFlag& aborted);

struct Transfer {
  enum Direction { kSend, kReceive } direction;
  const Socket* socket;
  void* data;
  size_t bytes;
};

// Runs all transfers concurrently. Returns false if a peer closed its end, or `aborted` was set.
bool transfer(std::vector<Transfer> transfers, const AbortFlag& aborted);

}  // namespace fake
