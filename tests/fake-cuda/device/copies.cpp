// Copies, and the checks that the host leaves pinned memory alone while a copy may use it.

#include "copies.h"

#include <cstring>
#include <string_view>

#include "graphs.h"
#include "memory.h"
#include "races.h"
#include "report.h"

namespace fake {
namespace {

size_t checksum(const void* address, size_t bytes) {
  return std::hash<std::string_view>()({static_cast<const char*>(address), bytes});
}

// Fails if the pinned memory changes before the copy has finished, since a GPU may read it at any time until then.
void require_unchanged(Epoch copy, const void* pinned, size_t bytes) {
  when_finished(copy, [=, before = checksum(pinned, bytes)] {
    if (checksum(pinned, bytes) == before) return;
    fail("pinned memory reused", text("the host changed it while a copy on stream ", copy.stream, " could read it"));
  });
}

// Fills the target with NaN, and writes the real values only when the host has waited for the copy.
void defer_download(Epoch copy, void* pinned, const void* source, size_t bytes) {
  poison(pinned, bytes);
  require_unchanged(copy, pinned, bytes);
  const std::string values(static_cast<const char*>(source), bytes);
  when_finished(copy, [=] { memcpy(pinned, values.data(), bytes); });
}

}  // namespace

void copy(void* target, const void* source, size_t bytes, Stream& stream) {
  const auto to = owning_device(target), from = owning_device(source);
  forbid_in_capture(stream, "a copy to or from the host");
  const Operation operation = enqueue(stream);
  if (from) check_access(operation, "a copy", source, bytes, Access::kRead);
  if (to) check_access(operation, "a copy", target, bytes, Access::kWrite);
  if (!from) counts.bytes_uploaded += bytes;
  if (!to) counts.bytes_downloaded += bytes;
  if (from && to && from != to) counts.bytes_between_devices += bytes;

  if (is_pinned(target)) return defer_download(operation.epoch, target, backing(source), bytes);
  memcpy(backing(target), backing(source), bytes);
  if (is_pinned(source)) require_unchanged(operation.epoch, source, bytes);
}

}  // namespace fake
