// The process's streams, and the record of which operations the host has waited for.

#include "streams.h"

#include <algorithm>
#include <condition_variable>
#include <list>
#include <mutex>
#include <optional>

#include "gpus.h"
#include "report.h"

namespace fake {

struct Stream {
  // The position after the stream's last operation.
  Position end;
  // The stream's index in a Clock. libtorch creates hundreds of streams, so only those that are used get an index.
  std::optional<size_t> index;
};

namespace {

// This many queries in a row count as a wait. libtorch's allocators query an event occasionally and must find it
// pending, but a loop that polls an event must end.
constexpr int kQueriesPerWait = 1000;

// An action to run when the host has waited for an operation.
struct Pending {
  Epoch epoch;
  std::function<void()> action;
};

struct State {
  std::mutex mutex;
  std::condition_variable collective_ended;
  std::list<Stream> streams;
  Stream* defaults[kMachineGpus] = {};
  size_t streams_used = 0;
  // The operations that the host has waited for.
  Clock finished;
  std::list<Pending> pending;
  std::list<Epoch> running_collectives;
};

// The state is never destroyed, because other threads may use it while the process exits.
State& state = *new State;
thread_local int queries_in_a_row = 0;

using Lock = std::unique_lock<std::mutex>;

Stream& add_stream(int device) {
  Stream& stream = state.streams.emplace_back();
  stream.end.device = device;
  return stream;
}

// Returns whether `clock` includes a collective that is still running.
bool is_blocked(const Clock& clock) {
  const auto& running = state.running_collectives;
  return std::any_of(running.begin(), running.end(), [&](Epoch epoch) { return clock.covers(epoch); });
}

Operation append(Lock& lock, Stream& stream, bool is_collective) {
  state.collective_ended.wait(lock, [&] { return !is_blocked(stream.end.clock); });
  if (!stream.index) stream.index = state.streams_used++;
  stream.end.follows_collective = is_collective;
  queries_in_a_row = 0;
  counts.operations++;
  Operation operation{stream.end.clock.advance(*stream.index), stream.end.clock};
  operation.after.join(state.finished);
  return operation;
}

void wait_until(Lock& lock, const Position& position) {
  state.collective_ended.wait(lock, [&] { return !is_blocked(position.clock); });
  state.finished.join(position.clock);
  state.pending.remove_if([](const Pending& pending) {
    if (!state.finished.covers(pending.epoch)) return false;
    pending.action();
    return true;
  });
  queries_in_a_row = 0;
  counts.synchronizations++;
  trace("synchronise", position.device);
}

}  // namespace

bool Clock::covers(const Clock& other) const {
  for (size_t stream = 0; stream < other.ticks_.size(); stream++) {
    if (other.ticks_[stream] > at(stream)) return false;
  }
  return true;
}

void Clock::join(const Clock& other) {
  ticks_.resize(std::max(ticks_.size(), other.ticks_.size()));
  for (size_t stream = 0; stream < ticks_.size(); stream++) ticks_[stream] = std::max(ticks_[stream], other.at(stream));
}

Epoch Clock::advance(size_t stream) {
  ticks_.resize(std::max(ticks_.size(), stream + 1));
  return {stream, ++ticks_[stream]};
}

CUstream_st* create_stream(int device) {
  const Lock lock(state.mutex);
  return reinterpret_cast<CUstream_st*>(&add_stream(device));
}

Stream& stream_of(CUstream_st* handle, int device) {
  if (handle) return *reinterpret_cast<Stream*>(handle);
  const Lock lock(state.mutex);
  if (!state.defaults[device]) state.defaults[device] = &add_stream(device);
  return *state.defaults[device];
}

int device_of(const Stream& stream) { return stream.end.device; }

Operation enqueue(Stream& stream) {
  Lock lock(state.mutex);
  return append(lock, stream, false);
}

Clock finished_before_next(Stream& stream) {
  const Lock lock(state.mutex);
  Clock clock = stream.end.clock;
  clock.join(state.finished);
  return clock;
}

void when_finished(Epoch epoch, std::function<void()> action) {
  const Lock lock(state.mutex);
  if (state.finished.covers(epoch)) return action();
  state.pending.push_back({epoch, std::move(action)});
}

Operation begin_collective(Stream& stream) {
  Lock lock(state.mutex);
  Operation operation = append(lock, stream, true);
  state.running_collectives.push_back(operation.epoch);
  return operation;
}

void end_collective(Epoch ended) {
  const Lock lock(state.mutex);
  state.running_collectives.remove_if([&](Epoch it) { return it.stream == ended.stream && it.tick == ended.tick; });
  state.collective_ended.notify_all();
}

Position position_of(Stream& stream) {
  const Lock lock(state.mutex);
  return stream.end;
}

void wait_on_stream(Stream& stream, const Position& position) {
  const Lock lock(state.mutex);
  stream.end.clock.join(position.clock);
}

void wait_on_host(const Position& position) {
  Lock lock(state.mutex);
  wait_until(lock, position);
}

void wait_for_device(int device) {
  Lock lock(state.mutex);
  Position all;
  all.device = device;
  for (const Stream& stream : state.streams) {
    if (stream.end.device == device) all.clock.join(stream.end.clock);
  }
  wait_until(lock, all);
}

bool query(const Position& position) {
  Lock lock(state.mutex);
  if (state.finished.covers(position.clock)) return true;
  if (is_blocked(position.clock)) return false;
  if (!position.follows_collective && ++queries_in_a_row < kQueriesPerWait) return false;
  wait_until(lock, position);
  return true;
}

}  // namespace fake
