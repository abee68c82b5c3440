// The CPU image's libtorch_cuda.so. The CUDA wheel's libtorch_python.so links that library, which needs 2 GB of
// NVIDIA's. This one registers no kernels and no CUDA hooks, so libtorch behaves as a build without CUDA does.
// stage_torch.py writes symbols.inc from the real library's symbols.

#include <cxxabi.h>

#include <cstdint>
#include <stdexcept>

// The Python bindings turn the exception into a RuntimeError.
extern "C" void rljob_refuse_cuda() {
  throw std::runtime_error("this is rljob's CPU image, whose torch has no CUDA; GPUs need the CUDA image");
}

// Defines a function that throws. It also defines the few virtual tables, whose classes cannot be constructed.
#define REFUSE(symbol) asm(".globl " #symbol "\n.set " #symbol ", rljob_refuse_cuda");

// Defines a class's std::type_info, whose name `import torch` reads when it registers the class.
#define TYPE(symbol, name) extern "C" const abi::__class_type_info symbol(#name);

#include "symbols.inc"

// The one function that `import torch` calls. It stores a callback in the result.
namespace c10d {
using gil_checker_t = bool (*)();

gil_checker_t& get_gil_checker() {
  static gil_checker_t checker;
  return checker;
}
}  // namespace c10d

// Its binding catches no exceptions. A build without NCCL also returns 0.
namespace torch::cuda::nccl {
std::uint64_t version() { return 0; }
}  // namespace torch::cuda::nccl

// Overrides libc10_cuda.so, which is searched later. Where the driver is mounted, torch.cuda.is_available() would
// otherwise be true, and then even an optimizer's step on the CPU would try to initialize CUDA.
namespace c10::cuda {
std::int8_t device_count() noexcept { return 0; }
}  // namespace c10::cuda
