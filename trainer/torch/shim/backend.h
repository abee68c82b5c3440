// The types that the collective shim shares with the CUDA shim.
#pragma once

#include <torch/csrc/distributed/c10d/Backend.hpp>
#include <torch/csrc/distributed/c10d/Store.hpp>

// Mirrors `RawMember` in src/backend.rs.
struct Member {
  int rank;
  int size;
  int64_t timeout_ms;
  int64_t connect_timeout_ms;
  const char* address;
  int device;
};

// The backend and its running operation. Rust holds an opaque pointer to this.
struct Handle {
  c10::intrusive_ptr<c10d::Backend> backend;
  // The running operation and its tensor. An abandoned NCCL operation keeps writing to the tensor until the backend is
  // aborted.
  c10::intrusive_ptr<c10d::Work> unfinished;
  at::Tensor unfinished_tensor;
  // Whether another thread has aborted the backend. An operation may then seem to have succeeded.
  std::atomic<bool> interrupted{false};
};

// The signature of `rljob_nccl_backend`, which lives in a separate shared object. A factory may throw.
using BackendFactory = void(const c10::intrusive_ptr<c10d::Store>& store, const Member& member,
                            c10::intrusive_ptr<c10d::Backend>& backend);

BackendFactory gloo_backend;
