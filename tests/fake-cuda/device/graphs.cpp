// The captures that are under way.

#include "graphs.h"

#include <cstring>
#include <map>
#include <mutex>

#include "report.h"

namespace fake {
namespace {

std::mutex mutex;
auto& captures = *new std::map<Stream*, Capture>;

}  // namespace

void begin_capture(Stream& stream) {
  forbid_in_capture(stream, "a second capture");
  const std::lock_guard lock(mutex);
  captures[&stream];
}

Capture* capture_of(Stream& stream) {
  const std::lock_guard lock(mutex);
  const auto found = captures.find(&stream);
  return found == captures.end() ? nullptr : &found->second;
}

std::unique_ptr<Graph> end_capture(Stream& stream) {
  const std::lock_guard lock(mutex);
  Capture capture = std::move(captures.extract(&stream).mapped());
  for (auto write = capture.overwritten.rbegin(); write != capture.overwritten.rend(); write++) {
    memcpy(write->first, write->second.data(), write->second.size());
  }
  return std::make_unique<Graph>(std::move(capture.graph));
}

void forbid_in_capture(Stream& stream, const std::string& what) {
  if (capture_of(stream)) fail("not allowed in a capture", what);
}

}  // namespace fake
