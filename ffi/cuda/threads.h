// How threads divide work and cooperate. No block ever waits for another.
#pragma once

#include "cuda/device.h"
#include "cuda/loading.h"

#define MASKOPS_KERNEL __global__ void __launch_bounds__(::maskops::cuda::kBlock)
#define MASKOPS_DEVICE __device__ __forceinline__
// A kernel parameter that is read where it lies. Indexing any other would copy it to local memory.
#define MASKOPS_CONSTANT const __grid_constant__

namespace maskops::cuda {

// Every source file has its own copy of this, by which its other kernels are found.
static __global__ void do_nothing() {}
static const bool kIsListed = list_module(do_nothing);

inline constexpr int kWarp = 32;
inline constexpr unsigned kAllLanes = ~0u;

// For a range-based loop over at, at + step, ... below limit.
struct Strided {
  int64_t at, step, limit;

  MASKOPS_DEVICE Strided begin() const { return *this; }
  MASKOPS_DEVICE Strided end() const { return *this; }
  MASKOPS_DEVICE bool operator!=(const Strided&) const { return at < limit; }
  MASKOPS_DEVICE int64_t operator*() const { return at; }
  MASKOPS_DEVICE void operator++() { at += step; }
};

// This thread's share of the grid's work.
MASKOPS_DEVICE Strided thread_share(int64_t count) {
  return {int64_t{blockIdx.x} * kBlock + threadIdx.x, int64_t{gridDim.x} * kBlock, count};
}

// This block's share, which its threads go through together, so the loop may hold barriers.
MASKOPS_DEVICE Strided block_share(int64_t count) { return {blockIdx.x, gridDim.x, count}; }

// This thread's share of its block's work.
MASKOPS_DEVICE Strided within_block(int64_t count) { return {threadIdx.x, kBlock, count}; }

template <class T>
MASKOPS_DEVICE T smaller(T a, T b) {
  return b < a ? b : a;
}

template <class T>
MASKOPS_DEVICE T larger(T a, T b) {
  return a < b ? b : a;
}

// The sum of the values of the block's earlier threads. Every thread must call it.
template <class T>
MASKOPS_DEVICE T sum_before(T value) {
  __shared__ T warp_sums[kBlock / kWarp];
  const int lane = threadIdx.x % kWarp, warp = threadIdx.x / kWarp;
  T sum = value;
  for (int distance = 1; distance < kWarp; distance *= 2) {
    const T earlier = __shfl_up_sync(kAllLanes, sum, distance);
    if (lane >= distance) sum += earlier;
  }
  if (lane == kWarp - 1) warp_sums[warp] = sum;
  __syncthreads();
  for (int earlier = 0; earlier < warp; ++earlier) sum += warp_sums[earlier];
  __syncthreads();  // the next call overwrites the sums
  return sum - value;
}

}  // namespace maskops::cuda
