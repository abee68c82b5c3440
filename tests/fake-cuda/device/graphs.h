// Capturing work as a graph.
//
// libtorch needs the sizes of each result, so captured work runs at once, and what it wrote is undone when the capture
// ends. A launch runs the same work again on the same addresses, whoever owns them by then.
#pragma once

#include <memory>
#include <string>

#include "streams.h"

namespace fake {

using Graph = std::vector<std::function<void(const Operation& launch)>>;

struct Capture {
  Graph graph;
  // The backing bytes that captured work has overwritten, in order, with their addresses.
  std::vector<std::pair<void*, std::string>> overwritten;
};

void begin_capture(Stream& stream);
// Returns null unless the stream is being captured.
Capture* capture_of(Stream& stream);
std::unique_ptr<Graph> end_capture(Stream& stream);

// Fails if the stream is being captured. CUDA refuses `what` there, or a graph would repeat it wrongly.
void forbid_in_capture(Stream& stream, const std::string& what);

}  // namespace fake
