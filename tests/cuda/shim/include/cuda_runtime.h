// Stands in for CUDA's header, so that the kernels' own source compiles for the CPU and runs there.
// It has only what ffi/cuda uses. fibers.cc runs the threads.
#pragma once

#include <algorithm>
#include <atomic>
#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <functional>

#define CUDART_VERSION 0
#define __global__
#define __device__
#define __forceinline__ inline
#define __grid_constant__
#define __launch_bounds__(threads)
#define __shared__ static thread_local  // a host thread runs one block at a time

struct dim3 {
  unsigned x = 1;
};
struct alignas(16) uint4 {
  unsigned x, y, z, w;
};
inline thread_local dim3 threadIdx, blockIdx, gridDim;

enum cudaError_t { cudaSuccess, cudaErrorInvalidValue, cudaErrorBarrier, cudaErrorInjected };
enum cudaMemcpyKind { cudaMemcpyDeviceToDevice };
enum { cudaHostAllocMapped };
enum cudaDeviceAttr { cudaDevAttrMultiProcessorCount };
using cudaStream_t = struct CUstream_st*;
struct cudaLaunchConfig_t {
  dim3 gridDim, blockDim;
  cudaStream_t stream;
};

namespace shim {

// What tests set and read, as `Controls` in emulator.py.
struct Controls {
  std::atomic<int64_t> seed;           // of the order in which blocks and threads run
  std::atomic<int64_t> calls_to_fail;  // if positive, counts calls down to the one that fails
  std::atomic<int64_t> waits, sorts;
  std::atomic<int64_t> operations;  // launches, memsets and copies, apart from those of sorts
  std::atomic<int64_t> work;        // threads started, and bytes set or copied
};
extern "C" __attribute__((visibility("default"))) Controls maskops_shim;

inline thread_local int device = 0;
inline const cudaStream_t kStream = reinterpret_cast<cudaStream_t>(0x57);  // the one XLA "gives"

// The status of a runtime call that is about to use a stream.
inline cudaError_t admit(cudaStream_t stream = kStream) {
  if (maskops_shim.calls_to_fail > 0 && --maskops_shim.calls_to_fail == 0) return cudaErrorInjected;
  return stream == kStream ? cudaSuccess : cudaErrorInvalidValue;
}

cudaError_t run_grid(const cudaLaunchConfig_t& config, const std::function<void()>& thread);
// Returns whether any thread voted true.
bool wait_for_block(bool vote);
void let_others_run();
// Waits for the whole warp, and returns what each lane passed.
const uint64_t* exchange(uint64_t bits);

template <class T>
T shuffle(T value, unsigned lane) {
  uint64_t bits = 0;
  memcpy(&bits, &value, sizeof(T));
  bits = exchange(bits)[lane];
  memcpy(&value, &bits, sizeof(T));
  return value;
}

template <class T>
T replace(T* word, std::type_identity_t<T> value) {
  std::swap(*word, value);
  return value;
}

inline float flushed(float value) {
  return std::fpclassify(value) == FP_SUBNORMAL ? std::copysign(0.0f, value) : value;
}

}  // namespace shim

inline cudaError_t cudaGetLastError() { return cudaSuccess; }
inline const char* cudaGetErrorString(cudaError_t status) {
  const char* names[] = {"no error", "invalid value", "threads missed a barrier", "injected error"};
  return names[status];
}
inline cudaError_t cudaSetDevice(int ordinal) {
  shim::device = ordinal;
  return shim::admit();
}
inline cudaError_t cudaGetDevice(int* ordinal) {
  *ordinal = shim::device;
  return shim::admit();
}
template <class T>
cudaError_t cudaHostAlloc(T** memory, size_t bytes, unsigned) {
  *memory = static_cast<T*>(malloc(bytes));
  return shim::admit();
}
// So few multiprocessors that modest inputs make every kernel loop over its work.
inline cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr, int) {
  *value = 1;
  return shim::admit();
}
inline cudaError_t cudaMemsetAsync(void* to, int value, size_t bytes, cudaStream_t stream) {
  shim::maskops_shim.work += bytes;
  ++shim::maskops_shim.operations;
  memset(to, value, bytes);
  return shim::admit(stream);
}
inline cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind,
                                   cudaStream_t stream) {
  shim::maskops_shim.work += bytes;
  ++shim::maskops_shim.operations;
  memcpy(to, from, bytes);
  return shim::admit(stream);
}
inline cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  ++shim::maskops_shim.waits;
  return shim::admit(stream);
}
template <class... Parameters>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Parameters...),
                               const std::type_identity_t<Parameters>&... arguments) {
  ++shim::maskops_shim.operations;
  static_assert((sizeof(Parameters) + ... + 0) <= 4096, "too many bytes of parameters");
  static_assert((std::is_trivially_copyable_v<Parameters> && ...));
  return shim::run_grid(*config, [&] { kernel(arguments...); });
}

inline void __syncthreads() { shim::wait_for_block(false); }
inline int __syncthreads_or(bool vote) { return shim::wait_for_block(vote); }
inline void __threadfence() {}
inline void __stwb(uint4* to, uint4 value) { *to = value; }
inline int __popc(unsigned bits) { return __builtin_popcount(bits); }
inline int __ffs(unsigned bits) { return __builtin_ffs(bits); }
inline int __clz(unsigned bits) { return std::countl_zero(bits); }
inline unsigned __ballot_sync(unsigned, bool vote) {
  const uint64_t* votes = shim::exchange(vote);
  unsigned bits = 0;
  for (int lane = 0; lane < 32; ++lane) bits |= votes[lane] << lane;
  return bits;
}
template <class T>
T __shfl_sync(unsigned, T value, unsigned lane) {
  return shim::shuffle(value, lane % 32);
}
inline uint64_t __umul64hi(uint64_t a, uint64_t b) { return __uint128_t{a} * b >> 64; }
template <class T>
T __shfl_up_sync(unsigned, T value, unsigned distance) {
  const unsigned lane = threadIdx.x % 32;
  return shim::shuffle(value, lane < distance ? lane : lane - distance);
}
template <class T>
T __shfl_xor_sync(unsigned, T value, unsigned flipped) {
  return shim::shuffle(value, (threadIdx.x % 32) ^ flipped);
}

template <class T>
T atomicAdd(T* word, std::type_identity_t<T> value) {
  return shim::replace(word, *word + value);
}
// As on a GPU, this one loses subnormals.
inline float atomicAdd(float* word, float value) {
  return shim::replace(word, shim::flushed(shim::flushed(*word) + shim::flushed(value)));
}
template <class T>
T atomicMax(T* word, std::type_identity_t<T> value) {
  return shim::replace(word, std::max(*word, value));
}
template <class T>
T atomicMin(T* word, std::type_identity_t<T> value) {
  return shim::replace(word, std::min(*word, value));
}
// Other threads get in between the caller's read and its swap, so that swaps do fail.
template <class T>
T atomicCAS(T* word, std::type_identity_t<T> expected, std::type_identity_t<T> value) {
  shim::let_others_run();
  return shim::replace(word, *word == expected ? value : *word);
}
