// One call's stream and workspace. Everything that a kernel asks of the GPU goes through here.
//
// A handler that joins CUDA graphs may not allocate, so its workspace is an extra result of the
// call. To size that, the kernel's host code has a dry run while the program is lowered:
// reservations are added up and nothing is launched. What it reserves must therefore follow from
// shapes, dtypes and attributes alone, never from a buffer's address.
#pragma once

#include <cuda_runtime.h>

#include <array>
#include <map>
#include <optional>
#include <string>

#include "common/call.h"
#include "cuda/card.h"

namespace maskops::cuda {

inline constexpr int kBlock = 256;  // threads in every block

// Throws std::runtime_error unless the status is a success.
void succeed(cudaError_t status, const char* action);

// A call of `order` (partition.h) on some of a kernel's operands. Its results follow them all.
struct Sort {
  size_t first, indices;         // the first operand that it reads, and how many
  std::array<int64_t, 3> sizes;  // of its results
  bool wide;                     // they are int64, not int32
  std::map<std::string, std::vector<int64_t>> attributes;
};

// What a dry run finds that a call needs.
struct Needs {
  int64_t workspace = 0;  // bytes
  std::optional<Sort> sort;
};

class Device {
 public:
  Device() = default;  // a dry run
  // The attribute `workspace` is the position of that result, and `sorted` of a sort's first.
  Device(const Call& call, cudaStream_t stream)
      : call_(&call), stream_(stream), card_(&Card::current()) {}

  bool is_dry_run() const { return call_ == nullptr; }
  cudaStream_t stream() const { return stream_; }
  Card& card() const { return *card_; }
  const Needs& needs() const { return needs_; }
  bool has_enqueued() const { return has_enqueued_; }

  // The results of a sort. In a dry run they are empty.
  std::array<Array, 3> sorted(Sort sort);

  // Uninitialised memory that lasts until the call's work is done.
  template <class T>
  T* reserve(int64_t count) {
    return static_cast<T*>(reserve_bytes(count * int64_t{sizeof(T)}));
  }

  void set_bytes(void* to, int value, int64_t bytes);
  void copy(void* to, const void* from, int64_t bytes);
  // For the stream, which a handler in a CUDA graph must not do.
  void wait();

  // Starts at most `blocks` blocks, so the kernel must loop over its work (threads.h).
  template <class... Parameters>
  void launch_blocks(void (*kernel)(Parameters...), int64_t blocks,
                     std::type_identity_t<Parameters>... arguments) {
    if (is_dry_run() || blocks == 0) return;
    cudaLaunchConfig_t config = {};
    const int64_t most = kBlocksPerMultiprocessor * card_->multiprocessors();
    config.gridDim = dim3(unsigned(std::min(blocks, most)));
    config.blockDim = dim3(kBlock);
    config.stream = stream_;
    enqueued(cudaLaunchKernelEx(&config, kernel, arguments...), "launching a kernel");
  }

  template <class... Parameters>
  void launch(void (*kernel)(Parameters...), int64_t threads,
              std::type_identity_t<Parameters>... arguments) {
    launch_blocks(kernel, ceil_div(threads, kBlock), arguments...);
  }

 private:
  // Several waves, so that the hardware evens out blocks of uneven length.
  static constexpr int64_t kBlocksPerMultiprocessor = 64;

  void* reserve_bytes(int64_t bytes);
  void enqueued(cudaError_t status, const char* action);

  const Call* call_ = nullptr;
  cudaStream_t stream_ = nullptr;
  Card* card_ = nullptr;
  Needs needs_;
  bool has_enqueued_ = false;
};

}  // namespace maskops::cuda
