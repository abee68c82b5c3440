// The bootstrap root, at which ranks check in, and the connections between ranks.

#include "bootstrap.h"

#include <pthread.h>
#include <sys/un.h>

#include <cstdlib>
#include <random>
#include <set>
#include <thread>

#include "../device/gpus.h"
#include "../device/report.h"

namespace fake {
namespace {

struct CheckIn {
  int size;
  // A hash of the rank's host and GPU.
  size_t location;
};

template <typename Address>
sockaddr* as_sockaddr(Address& address) {
  return reinterpret_cast<sockaddr*>(&address);
}

void run_root(Socket listener) {
  pthread_setname_np(pthread_self(), "NCCL BootstrapR");
  const AbortFlag never{false};
  std::vector<Socket> ranks;
  std::set<size_t> locations;
  CheckIn rank;
  do {
    ranks.push_back(accept_from(listener, never));
    if (!ranks.back() || !transfer({{Transfer::kReceive, &ranks.back(), &rank, sizeof rank}}, never)) return;
    locations.insert(rank.location);
  } while (ranks.size() < size_t(rank.size));
  ncclResult_t result = locations.size() == ranks.size() ? ncclSuccess : ncclInvalidUsage;
  for (const Socket& socket : ranks) transfer({{Transfer::kSend, &socket, &result, sizeof result}}, never);
}

// Returns the address at which a rank listens for peers. It is in the abstract namespace, so that it leaves no file.
sockaddr_un address_of(const BootstrapHandle& handle, int rank) {
  sockaddr_un address{AF_UNIX, {}};
  text("fake-nccl-", handle.magic, "-", rank).copy(address.sun_path + 1, sizeof address.sun_path - 1);
  return address;
}

}  // namespace

BootstrapHandle start_root() {
  std::random_device random;
  BootstrapHandle handle{std::uniform_int_distribution<uint64_t>()(random), {AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {}}};
  socklen_t size = sizeof handle.root;
  Socket listener = listen_at(as_sockaddr(handle.root), size);
  getsockname(listener.descriptor(), as_sockaddr(handle.root), &size);
  std::thread(run_root, std::move(listener)).detach();
  return handle;
}

ncclResult_t check_in(const BootstrapHandle& handle, int size, int device, const AbortFlag& aborted) {
  const char* host = getenv("NCCL_HOSTID");
  CheckIn request{size, std::hash<std::string>()(text(host ? host : "", "/", gpu(device).number))};
  sockaddr_in address = handle.root;
  const Socket root = connect_to(as_sockaddr(address), sizeof address, aborted);
  ncclResult_t result;
  const bool answered = transfer(
      {{Transfer::kSend, &root, &request, sizeof request}, {Transfer::kReceive, &root, &result, sizeof result}},
      aborted);
  return answered ? result : ncclRemoteError;
}

std::vector<Socket> connect_peers(const BootstrapHandle& handle, int rank, int size, const AbortFlag& aborted) {
  std::vector<Socket> peers(size);
  sockaddr_un address = address_of(handle, rank);
  const Socket listener = listen_at(as_sockaddr(address), sizeof address);
  for (int lower = 0; lower < rank; lower++) {
    address = address_of(handle, lower);
    peers[lower] = connect_to(as_sockaddr(address), sizeof address, aborted);
    if (!transfer({{Transfer::kSend, &peers[lower], &rank, sizeof rank}}, aborted)) return {};
  }
  for (int remaining = size - rank - 1; remaining > 0; remaining--) {
    Socket connection = accept_from(listener, aborted);
    int higher;
    if (!transfer({{Transfer::kReceive, &connection, &higher, sizeof higher}}, aborted)) return {};
    peers[higher] = std::move(connection);
  }
  return peers;
}

}  // namespace fake
