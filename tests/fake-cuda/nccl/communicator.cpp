// A communicator's initialization, collectives and injected faults.

#include "communicator.h"

#include <pthread.h>
#include <signal.h>
#include <unistd.h>

#include <cstdio>
#include <cstring>

#include "../device/gpus.h"
#include "../device/memory.h"
#include "../device/races.h"
#include "../device/report.h"

namespace fake {
namespace {

void pause_briefly() { std::this_thread::sleep_for(std::chrono::milliseconds(1)); }

bool connects_lazily() {
  const char* setting = getenv("NCCL_RUNTIME_CONNECT");
  return !setting || atoi(setting) != 0;
}

// Adds in order of rank, so that every rank gets the same bits. The first `skipped` bytes keep this rank's own values.
template <typename Value>
void sum(const std::vector<std::string>& parts, void* total, size_t skipped, size_t bytes) {
  for (size_t index = skipped / sizeof(Value); index < bytes / sizeof(Value); index++) {
    Value value = 0;
    for (const auto& part : parts) value += reinterpret_cast<const Value*>(part.data())[index];
    static_cast<Value*>(total)[index] = value;
  }
}

}  // namespace

Communicator::Communicator(BootstrapHandle handle, int rank, int size, bool blocking)
    : handle_(handle), rank_(rank), size_(size), device_(current_device()), blocking_(blocking) {}

Communicator::~Communicator() {
  if (take_fault(device_, "hang-in-abort")) {
    for (;;) pause();
  }
  aborted_ = true;
  worker_.join();
  if (launched_) wait_on_host(*launched_);
}

ncclResult_t Communicator::start(std::function<void()> work) {
  worker_ = std::thread([work] {
    pthread_setname_np(pthread_self(), "NCCL worker");
    work();
  });
  while (blocking_ && status_ == ncclInProgress) pause_briefly();
  return blocking_ ? status() : ncclInProgress;
}

ncclResult_t Communicator::initialize() {
  if (take_fault(device_, "die-in-init")) raise(SIGKILL);
  status_ = ncclInProgress;
  return start([this] {
    const ncclResult_t result = check_in(handle_, size_, device_, aborted_);
    if (result == ncclInvalidUsage) return set_error(result, "Duplicate GPU detected");
    if (result != ncclSuccess) return set_error(result, "the bootstrap root closed its connection");
    if (connects_lazily() || connect()) status_ = ncclSuccess;
  });
}

bool Communicator::connect() {
  if (take_fault(device_, "die-in-connect")) raise(SIGKILL);
  peers_ = connect_peers(handle_, rank_, size_, aborted_);
  if (peers_.empty()) set_error(ncclRemoteError, "could not connect to every peer");
  return !peers_.empty();
}

ncclResult_t Communicator::launch(const Collective& collective, Stream& stream) {
  if (status_ != ncclSuccess) return status_ == ncclInProgress ? ncclInvalidArgument : status();
  if (owning_device(collective.buffer) != device_) {
    fail("tensors of two devices", text("a collective on cuda:", device_, " was given other memory"));
  }
  if (take_fault(device_, "freeze-in-collective")) raise(SIGSTOP);
  if (take_fault(device_, "break-in-collective")) break_gpu(device_);
  if (is_broken(device_)) return ncclUnhandledCudaError;

  worker_.join();
  const Operation operation = begin_collective(stream);
  launched_ = position_of(stream);
  check_access(operation, "a collective", collective.buffer, collective.bytes, Access::kWrite);
  if (peers_.empty()) {
    report_error("connection inside a collective", "a peer that is lost now would hold up the call that launches it");
    status_ = ncclInProgress;
  }
  return start([this, collective, operation] {
    if (!peers_.empty() || connect()) status_ = ncclSuccess;
    if (status_ != ncclSuccess || !(collective.root ? broadcast(collective) : all_reduce(collective))) {
      set_error(ncclRemoteError, "Connection closed by remote peer");
      while (!aborted_) pause_briefly();
    }
    end_collective(operation.epoch);
  });
}

bool Communicator::broadcast(const Collective& collective) {
  std::vector<Transfer> transfers;
  const bool is_root = rank_ == collective.root;
  for (int peer = 0; peer < size_; peer++) {
    if (peer == rank_ || (!is_root && peer != collective.root)) continue;
    const auto direction = is_root ? Transfer::kSend : Transfer::kReceive;
    transfers.push_back({direction, &peers_[peer], backing(collective.buffer), collective.bytes});
  }
  return transfer(transfers, aborted_);
}

// Under a partial-sum fault, the next rank in the ring gets an error, while this rank keeps some values unsummed and
// gets no error. In NCCL that happens because an aborted kernel keeps signalling to its neighbour that data has
// arrived.
bool Communicator::all_reduce(const Collective& collective) {
  const size_t bytes = collective.bytes;
  size_t unsummed = 0;
  if (take_fault(device_, "partial-sum")) unsummed = bytes;
  if (take_fault(device_, "partial-sum-in-first-half")) unsummed = bytes / 2;
  const int failing = unsummed ? (rank_ + 1) % size_ : -1;

  char* values = static_cast<char*>(backing(collective.buffer));
  std::vector<std::string> parts(size_, std::string(values, bytes));
  std::vector<Transfer> transfers;
  for (int peer = 0; peer < size_; peer++) {
    if (peer == rank_) continue;
    transfers.push_back({Transfer::kReceive, &peers_[peer], parts[peer].data(), bytes});
    if (peer != failing) transfers.push_back({Transfer::kSend, &peers_[peer], values, bytes});
  }
  if (!transfer(transfers, aborted_)) return false;
  if (unsummed) shutdown(peers_[failing].descriptor(), SHUT_WR);
  (collective.type == ncclFloat64 ? sum<double> : sum<float>)(parts, values, unsummed, bytes);
  return true;
}

void Communicator::set_error(ncclResult_t error, const std::string& warning) {
  if (getenv("NCCL_DEBUG") && !aborted_) printf("NCCL WARN %s\n", warning.c_str());
  status_ = error;
}

}  // namespace fake
