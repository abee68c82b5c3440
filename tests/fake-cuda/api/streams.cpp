// CUDA's runtime: streams and events.

#include "../device/streams.h"

#include "../device/graphs.h"
#include "../device/report.h"
#include "status.h"

using namespace fake;

struct CUevent_st {
  Position position;
  // The capture in which it was recorded, if any.
  const Capture* capture = nullptr;
};

namespace {

Stream& resolve(cudaStream_t stream) { return stream_of(stream, current_device()); }

// Returns the result of querying a stream or an event.
cudaError_t query_status(const Position& position) {
  if (const auto error = status_of(position.device)) return error;
  // A real query blocks while another thread holds the context's lock, and that thread may wait for the collective.
  if (position.follows_collective && take_fault(position.device, "block-in-query")) wait_on_host(position);
  return query(position) ? cudaSuccess : cudaErrorNotReady;
}

cudaError_t synchronize(const Position& position) {
  if (const auto error = status_of(position.device)) return error;
  wait_on_host(position);
  return cudaSuccess;
}

}  // namespace

extern "C" {

cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  *least = 0;
  *greatest = -5;
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned, int) {
  *stream = create_stream(current_device());
  return status_of(current_device());
}

cudaError_t cudaStreamQuery(cudaStream_t stream) { return query_status(position_of(resolve(stream))); }

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  forbid_in_capture(resolve(stream), "waiting for the stream");
  return synchronize(position_of(resolve(stream)));
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned) {
  if (event->capture != capture_of(resolve(stream))) fail("not allowed in a capture", "an event of another stream");
  wait_on_stream(resolve(stream), event->position);
  return status_of(device_of(resolve(stream)));
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned) {
  if (const auto error = status_of(current_device())) return error;
  *event = new CUevent_st;
  (*event)->position.device = current_device();
  return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  const int device = event->position.device;
  delete event;
  return status_of(device);
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  if (event->position.device != device_of(resolve(stream))) return set_last_error(cudaErrorInvalidResourceHandle);
  event->position = position_of(resolve(stream));
  event->capture = capture_of(resolve(stream));
  return status_of(event->position.device);
}

cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned) {
  return cudaEventRecord(event, stream);
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
  if (event->capture) fail("not allowed in a capture", "an event that is queried later");
  return query_status(event->position);
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) { return synchronize(event->position); }
}
