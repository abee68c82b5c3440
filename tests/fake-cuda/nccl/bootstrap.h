// How the ranks of a communicator meet and connect.
#pragma once

#include <nccl.h>
#include <netinet/in.h>

#include <cstdint>

#include "sockets.h"

namespace fake {

// The contents of an ncclUniqueId, laid out as in NCCL.
struct BootstrapHandle {
  uint64_t magic;
  sockaddr_in root;
};

// Starts the root: a detached thread that ends when every rank has checked in. As in NCCL, no abort stops it.
BootstrapHandle start_root();

// Waits for all ranks. The result is ncclInvalidUsage if two of them have the same GPU of the same host.
ncclResult_t check_in(const BootstrapHandle& handle, int size, int device, const AbortFlag& aborted);

// Returns a connection to each other rank, indexed by rank. The result is empty if `aborted` was set first.
std::vector<Socket> connect_peers(const BootstrapHandle& handle, int rank, int size, const AbortFlag& aborted);

}  // namespace fake
