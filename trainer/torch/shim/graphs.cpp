// Captures and launches CUDA graphs. It is part of the same shared object as cuda.cpp.
//
// It calls CUDA itself because at::cuda::CUDAGraph leaves the allocator and the random generator in their capturing
// state after a capture has failed. Captured work therefore cannot draw random numbers: that fails the capture.

#include <map>
#include <mutex>

#include <ATen/cuda/CUDAGraph.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAGuard.h>
#include <c10/core/Event.h>

#include "guarded.h"

namespace allocator = c10::cuda::CUDACachingAllocator;

// The memory that some graphs share for their intermediate values, and the stream on which they are captured.
struct GraphPool {
  c10::cuda::CUDAStream stream;
  c10::MempoolId_t id;
  // The allocator counts one user of the pool for each capture.
  int captures = 0;
};

namespace {

// The streams of pools that have been freed, by device. cuBLAS keeps a workspace for every stream that it has seen, so a
// new stream for each pool would lose some memory each time that learners heal.
std::mutex idle_mutex;
auto& idle_streams = *new std::multimap<c10::DeviceIndex, cudaStream_t>;

// libtorch hands each of its own streams to several users, whose work would be captured too.
cudaStream_t take_stream(c10::DeviceIndex device) {
  const std::lock_guard lock(idle_mutex);
  if (const auto idle = idle_streams.extract(device)) return idle.mapped();
  const c10::cuda::CUDAGuard on_device(device);
  cudaStream_t stream;
  C10_CUDA_CHECK(cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking, 0));
  return stream;
}

}  // namespace

extern "C" {

char* rljob_graph_pool_new(int index, GraphPool** out) {
  return guarded([&] {
    const auto device = static_cast<c10::DeviceIndex>(index);
    *out = new GraphPool{c10::cuda::getStreamFromExternal(take_stream(device), device), at::cuda::graph_pool_handle()};
  });
}

char* rljob_graph_pool_free(GraphPool* pool) {
  const std::unique_ptr<GraphPool> owned(pool);
  return guarded([&] {
    while (pool->captures-- > 0) allocator::releasePool(pool->stream.device_index(), pool->id);
    const std::lock_guard lock(idle_mutex);
    idle_streams.emplace(pool->stream.device_index(), pool->stream);
  });
}

// Records the operations that `work(argument)` queues, and runs none of them.
char* rljob_graph_capture(GraphPool* pool, void (*work)(void*), void* argument, cudaGraphExec_t* out) {
  return guarded([&] {
    const auto device = pool->stream.device_index();
    const cudaStream_t stream = pool->stream;
    const c10::cuda::CUDAGuard on_device(device);
    c10::Event queued(at::kCUDA);
    queued.record(c10::cuda::getCurrentCUDAStream(device));
    queued.block(pool->stream);
    const c10::cuda::CUDAStreamGuard on_stream(pool->stream);

    allocator::beginAllocateToPool(device, pool->id, [stream](cudaStream_t other) { return other == stream; });
    pool->captures++;
    // In this mode other threads may go on allocating and waiting for their own streams.
    cudaGraph_t graph = nullptr;
    auto status = cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal);
    if (status == cudaSuccess) {
      work(argument);
      status = cudaStreamEndCapture(stream, &graph);
    }
    allocator::endAllocateToPool(device, pool->id);
    C10_CUDA_CHECK(status);
    // With the backend cudaMallocAsync, a graph allocates by itself, and needs this flag to be launched twice.
    status = cudaGraphInstantiateWithFlags(out, graph, cudaGraphInstantiateFlagAutoFreeOnLaunch);
    cudaGraphDestroy(graph);
    C10_CUDA_CHECK(status);
  });
}

char* rljob_graph_launch(cudaGraphExec_t graph, int index) {
  return guarded([&] {
    const c10::cuda::CUDAGuard on_device(static_cast<c10::DeviceIndex>(index));
    C10_CUDA_CHECK(cudaGraphLaunch(graph, c10::cuda::getCurrentCUDAStream()));
  });
}

char* rljob_graph_free(cudaGraphExec_t graph, int index) {
  return guarded([&] {
    const c10::cuda::CUDAGuard on_device(static_cast<c10::DeviceIndex>(index));
    C10_CUDA_CHECK(cudaGraphExecDestroy(graph));
  });
}
}
