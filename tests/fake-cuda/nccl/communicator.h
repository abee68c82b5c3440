// One rank of a communicator. It reproduces the behaviors of NCCL 2.28 that matter to healing:
//
// - Initializing and connecting wait indefinitely for a lost peer, until the communicator is aborted.
// - Peers are connected in the first collective, unless NCCL_RUNTIME_CONNECT is 0.
// - A collective that loses a peer sets an error, but holds its stream and its buffer until the abort.
// - Warnings go to standard output through the C library's buffer, if NCCL_DEBUG is set.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <thread>

#include "../device/streams.h"
#include "bootstrap.h"

namespace fake {

// A broadcast or an all-reduce, in place on `buffer`.
struct Collective {
  void* buffer;
  size_t bytes;
  // A broadcast has a root. An all-reduce has none, and sums values of `type`.
  std::optional<int> root;
  ncclDataType_t type;
};

class Communicator {
 public:
  Communicator(BootstrapHandle handle, int rank, int size, bool blocking);
  // Aborts the communicator.
  ~Communicator();

  ncclResult_t initialize();
  ncclResult_t launch(const Collective& collective, Stream& stream);
  ncclResult_t status() const { return status_; }

 private:
  // Runs `work` on the communicator's thread. The call waits only in blocking mode, and only while the status is
  // ncclInProgress.
  ncclResult_t start(std::function<void()> work);
  bool connect();
  bool broadcast(const Collective& collective);
  bool all_reduce(const Collective& collective);
  void set_error(ncclResult_t error, const std::string& warning);

  const BootstrapHandle handle_;
  const int rank_, size_, device_;
  const bool blocking_;
  AbortFlag aborted_{false};
  std::atomic<ncclResult_t> status_{ncclSuccess};
  std::thread worker_;
  std::vector<Socket> peers_;
  // The stream's position after the last collective.
  std::optional<Position> launched_;
};

}  // namespace fake
