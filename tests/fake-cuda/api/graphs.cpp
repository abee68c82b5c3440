// CUDA's runtime: graphs.

#include "../device/graphs.h"

#include "../device/report.h"
#include "status.h"

using namespace fake;

extern "C" {

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode) {
  if (!stream) return set_last_error(cudaErrorStreamCaptureUnsupported);
  if (const auto error = status_of(current_device())) return error;
  begin_capture(stream_of(stream, current_device()));
  return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  auto captured = end_capture(stream_of(stream, current_device()));
  if (take_fault(current_device(), "fail-capture")) return set_last_error(cudaErrorStreamCaptureInvalidated);
  if (const auto error = status_of(current_device())) return error;
  *graph = reinterpret_cast<cudaGraph_t>(captured.release());
  return cudaSuccess;
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) {
  const bool is_capturing = stream && capture_of(stream_of(stream, current_device()));
  *status = is_capturing ? cudaStreamCaptureStatusActive : cudaStreamCaptureStatusNone;
  return cudaSuccess;
}

cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, cudaStreamCaptureStatus* status, unsigned long long* id,
                                     cudaGraph_t*, const cudaGraphNode_t**, const cudaGraphEdgeData**, size_t*) {
  if (id) *id = reinterpret_cast<uintptr_t>(stream);
  return cudaStreamIsCapturing(stream, status);
}

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode*) { return cudaSuccess; }

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* executable, cudaGraph_t graph, unsigned long long) {
  *executable = reinterpret_cast<cudaGraphExec_t>(new Graph(*reinterpret_cast<Graph*>(graph)));
  return cudaSuccess;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  delete reinterpret_cast<Graph*>(graph);
  return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) {
  delete reinterpret_cast<Graph*>(executable);
  return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t handle) {
  Stream& stream = stream_of(handle, current_device());
  if (take_fault(device_of(stream), "break-in-kernel")) break_gpu(device_of(stream));
  if (const auto error = status_of(device_of(stream))) return error;
  forbid_in_capture(stream, "launching a graph");
  const Operation launch = enqueue(stream);
  if (take_fault(device_of(stream), "skip-replay")) return cudaSuccess;
  for (const auto& node : *reinterpret_cast<Graph*>(executable)) node(launch);
  return cudaSuccess;
}
}
