// The functions of NCCL that libtorch's ProcessGroupNCCL calls for the trainer.

#include <cstring>

#include "../device/gpus.h"
#include "../device/report.h"
#include "../nccl/communicator.h"

using namespace fake;

struct ncclComm : Communicator {
  using Communicator::Communicator;
};

namespace {

size_t size_of(ncclDataType_t type) {
  if (type != ncclFloat32 && type != ncclFloat64) fail("not implemented", text("a collective on NCCL's type ", type));
  return type == ncclFloat64 ? sizeof(double) : sizeof(float);
}

}  // namespace

extern "C" {

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  const BootstrapHandle handle = start_root();
  *id = {};
  memcpy(id, &handle, sizeof handle);
  return ncclSuccess;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* comm, int size, ncclUniqueId id, int rank, ncclConfig_t* config) {
  if (is_broken(current_device())) return ncclUnhandledCudaError;
  BootstrapHandle handle;
  memcpy(&handle, &id, sizeof handle);
  *comm = new ncclComm(handle, rank, size, config->blocking != 0);
  return (*comm)->initialize();
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* status) {
  *status = comm->status();
  return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
  delete comm;
  return ncclSuccess;
}

ncclResult_t ncclAllReduce(const void* source, void* target, size_t count, ncclDataType_t type, ncclRedOp_t reduction,
                           ncclComm_t comm, cudaStream_t stream) {
  if (source != target || reduction != ncclSum) fail("not implemented", "an all-reduce that is no sum in place");
  return comm->launch({target, count * size_of(type), std::nullopt, type}, stream_of(stream, current_device()));
}

ncclResult_t ncclBcast(void* buffer, size_t count, ncclDataType_t type, int root, ncclComm_t comm,
                       cudaStream_t stream) {
  return comm->launch({buffer, count * size_of(type), root, type}, stream_of(stream, current_device()));
}

// Each call within a group starts at once, so grouping has nothing to do.
ncclResult_t ncclGroupStart() { return ncclSuccess; }
ncclResult_t ncclGroupEnd() { return ncclSuccess; }
}
