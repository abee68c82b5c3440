// Streams and events, ordered by vector clocks.
//
// Work runs at once on the calling thread, but counts as finished only when the host has waited for it. That is the
// latest that a GPU could finish it, so a missing wait is found on every run and not only on an unlucky one.
// Collectives are the exception: they run on a separate thread, and block the work that follows them.
#pragma once

#include <cstdint>
#include <functional>
#include <vector>

struct CUstream_st;

namespace fake {

// Identifies one operation by its stream and its sequence number in that stream.
struct Epoch {
  size_t stream = 0;
  uint64_t tick = 0;
};

// A vector clock: for each stream, the number of its operations that come before some point.
class Clock {
 public:
  bool covers(Epoch epoch) const { return epoch.tick <= at(epoch.stream); }
  bool covers(const Clock& other) const;
  void join(const Clock& other);
  Epoch advance(size_t stream);

 private:
  uint64_t at(size_t stream) const { return stream < ticks_.size() ? ticks_[stream] : 0; }

  std::vector<uint64_t> ticks_;
};

// A point in a stream, which an event records.
struct Position {
  int device = 0;
  Clock clock;
  bool follows_collective = false;
};

struct Stream;

// An operation, and the clock of everything that is certain to have finished before it starts.
struct Operation {
  Epoch epoch;
  Clock after;
};

CUstream_st* create_stream(int device);
// A null handle is the default stream of `device`.
Stream& stream_of(CUstream_st* handle, int device);
int device_of(const Stream& stream);

Operation enqueue(Stream& stream);
// Returns the clock of everything that is certain to have finished before the stream's next operation starts.
Clock finished_before_next(Stream& stream);
// Calls `action` once the host has waited for the operation.
void when_finished(Epoch epoch, std::function<void()> action);

Operation begin_collective(Stream& stream);
void end_collective(Epoch epoch);

Position position_of(Stream& stream);
void wait_on_stream(Stream& stream, const Position& position);

// Each of these two calls counts as one synchronization of the host.
void wait_on_host(const Position& position);
void wait_for_device(int device);

// Returns whether the work before `position` has finished. Polling is a way to wait, and is counted as a wait.
bool query(const Position& position);

}  // namespace fake
