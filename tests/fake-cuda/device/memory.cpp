// The table of allocations, and the signal handler that detects host access to device memory.

#include "memory.h"

#include <signal.h>
#include <sys/mman.h>

#include <cstring>
#include <map>
#include <mutex>

#include "gpus.h"
#include "report.h"

namespace fake {
namespace {

constexpr int kPinned = -1;

// One allocation. `start` is the address that the program sees, and `backing` is where the bytes are stored.
struct Segment {
  size_t bytes;
  // A device, or kPinned.
  int owner;
  char* start;
  char* backing;
};

std::mutex mutex;
// Keyed by each segment's end address, so that `upper_bound` finds the segment that contains an address.
auto& segments = *new std::map<const char*, Segment>;
size_t allocated[kMachineGpus];
struct sigaction previous_handler;

char* map_pages(size_t bytes, int protection) {
  void* pages = mmap(nullptr, bytes, protection, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (pages == MAP_FAILED) fail("out of host memory", text("could not map ", bytes, " bytes"));
  return static_cast<char*>(pages);
}

std::optional<Segment> find(const void* address) {
  const std::lock_guard lock(mutex);
  const auto next = segments.upper_bound(static_cast<const char*>(address));
  if (next == segments.end() || address < next->second.start) return std::nullopt;
  return next->second;
}

void on_fault(int, siginfo_t* fault, void*) {
  if (const auto device = owning_device(fault->si_addr)) {
    fail("host access to device memory", text("the address ", fault->si_addr, " is on cuda:", *device));
  }
  // The instruction runs again, and its fault then goes to the program's own handler.
  sigaction(SIGSEGV, &previous_handler, nullptr);
}

void catch_host_access() {
  struct sigaction handler {};
  handler.sa_sigaction = on_fault;
  handler.sa_flags = SA_SIGINFO;
  sigaction(SIGSEGV, &handler, &previous_handler);
}

void release(void* address) {
  const Segment segment = find(address).value();
  const std::lock_guard lock(mutex);
  segments.erase(segment.start + segment.bytes);
  munmap(segment.backing, segment.bytes);
  if (segment.owner == kPinned) return;
  munmap(segment.start, segment.bytes);
  allocated[segment.owner] -= segment.bytes;
}

}  // namespace

void* allocate_on_device(int device, size_t bytes) {
  static std::once_flag handled;
  std::call_once(handled, catch_host_access);
  const std::lock_guard lock(mutex);
  if (bytes > gpu(device).memory_bytes - allocated[device]) return nullptr;
  allocated[device] += bytes;
  char* start = map_pages(bytes, PROT_NONE);
  segments[start + bytes] = {bytes, device, start, map_pages(bytes, PROT_READ | PROT_WRITE)};
  return start;
}

void free_on_device(void* address) { release(address); }

size_t bytes_allocated(int device) {
  const std::lock_guard lock(mutex);
  return allocated[device];
}

std::optional<int> owning_device(const void* address) {
  const auto segment = find(address);
  return segment && segment->owner != kPinned ? std::optional(segment->owner) : std::nullopt;
}

void* backing(const void* address) {
  const auto segment = find(address);
  return segment ? segment->backing + (static_cast<const char*>(address) - segment->start) : const_cast<void*>(address);
}

void* allocate_pinned(size_t bytes) {
  char* start = map_pages(bytes, PROT_READ | PROT_WRITE);
  const std::lock_guard lock(mutex);
  segments[start + bytes] = {bytes, kPinned, start, start};
  return start;
}

void free_pinned(void* address) { release(address); }

bool is_pinned(const void* address) {
  const auto segment = find(address);
  return segment && segment->owner == kPinned;
}

void poison(void* address, size_t bytes) { memset(backing(address), 0xff, bytes); }

}  // namespace fake
