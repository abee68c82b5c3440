// The race detector's history of accesses to each range of device memory.

#include "races.h"

#include <list>
#include <map>
#include <mutex>

#include "report.h"

namespace fake {
namespace {

struct Use {
  Epoch epoch;
  std::string name;
};

// The accesses to one range of addresses: the last write, and each stream's last read since that write.
struct History {
  const char* end;
  Use write;
  std::list<Use> reads;
};

using Histories = std::map<const char*, History>;

std::mutex mutex;
// Keyed by each range's first address. The ranges do not overlap.
Histories& histories = *new Histories;

// Makes `address` a boundary between ranges, and returns the first range at or after it.
Histories::iterator split_at(const char* address) {
  const auto next = histories.lower_bound(address);
  if (next == histories.begin()) return next;
  History& before = std::prev(next)->second;
  if (before.end <= address) return next;
  const auto rest = histories.emplace_hint(next, address, before);
  before.end = address;
  return rest;
}

// Returns an earlier use that conflicts with `access` and that `finished` does not cover, or null.
const Use* conflict(const History& history, Access access, const Clock& finished) {
  if (!finished.covers(history.write.epoch)) return &history.write;
  for (const Use& read : history.reads) {
    if (access == Access::kWrite && !finished.covers(read.epoch)) return &read;
  }
  return nullptr;
}

}  // namespace

void check_access(const Operation& operation, const std::string& name, const void* address, size_t bytes,
                  Access access) {
  const char *start = static_cast<const char*>(address), *end = start + bytes;
  const Use use{operation.epoch, name};
  const std::lock_guard lock(mutex);
  split_at(end);
  auto range = split_at(start);
  for (const char* next = start; next < end; next = (range++)->second.end) {
    if (range == histories.end() || range->first > next) {
      const char* gap_end = range == histories.end() ? end : std::min(end, range->first);
      range = histories.emplace_hint(range, next, History{gap_end, {}, {}});
    }
    History& history = range->second;
    if (const Use* earlier = conflict(history, access, operation.after)) {
      fail("race between streams", text(name, " on stream ", use.epoch.stream, " does not wait for ", earlier->name,
                                        " on stream ", earlier->epoch.stream));
    }
    if (access == Access::kWrite) {
      history = {history.end, use, {}};
    } else {
      history.reads.remove_if([&](const Use& read) { return read.epoch.stream == use.epoch.stream; });
      history.reads.push_back(use);
    }
  }
}

void check_free(Stream& stream, const void* address, size_t bytes) {
  const Clock finished = finished_before_next(stream);
  const char* start = static_cast<const char*>(address);
  const std::lock_guard lock(mutex);
  const auto first = split_at(start), last = split_at(start + bytes);
  for (auto range = first; range != last; range++) {
    if (const Use* use = conflict(range->second, Access::kWrite, finished)) {
      fail("memory freed while in use", text(use->name, " on stream ", use->epoch.stream, " may still need it"));
    }
  }
  histories.erase(first, last);
}

}  // namespace fake
