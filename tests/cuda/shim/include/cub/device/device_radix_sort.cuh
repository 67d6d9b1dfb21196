// The host twin of the one CUB call that the kernels make.
#pragma once

#include <cuda_runtime.h>

#include <numeric>
#include <vector>

namespace cub {

struct DeviceRadixSort {
  // Like CUB, it looks only at the given bits, and without scratch says how much it wants.
  template <class T>
  static cudaError_t SortPairs(void* scratch, size_t& bytes, const T* keys, T* sorted_keys,
                               const T* values, T* sorted_values, T count, int begin_bit,
                               int end_bit, cudaStream_t stream) {
    if (end_bit > int(8 * sizeof(T))) return cudaErrorInvalidValue;
    if (!scratch) {
      bytes = 2 * sizeof(T) * count + 1024;
      return shim::admit(stream);
    }
    ++shim::maskops_shim.sorts;
    memset(scratch, 0xa5, bytes);
    const auto digits = [&](T at) {
      return (keys[at] & ((__uint128_t{1} << end_bit) - 1)) >> begin_bit;
    };
    std::vector<T> order(count);
    std::iota(order.begin(), order.end(), T{0});
    std::ranges::stable_sort(order, {}, digits);
    for (T at = 0; at < count; ++at) {
      sorted_keys[at] = keys[order[at]];
      sorted_values[at] = values[order[at]];
    }
    return shim::admit(stream);
  }
};

}  // namespace cub
