// CUB's radix sort, which is stable.
#pragma once

#include "cuda/threads.h"

namespace maskops::cuda {

// An array of non-negative numbers, 32 bits each unless `wide`.
struct Numbers {
  static Numbers reserve(int64_t count, bool wide, Device& device) {
    return {device.reserve<char>(count * (wide ? 8 : 4)), wide};
  }

  MASKOPS_DEVICE int64_t operator[](int64_t at) const {
    return wide ? static_cast<const int64_t*>(data)[at] : static_cast<const uint32_t*>(data)[at];
  }
  MASKOPS_DEVICE void set(int64_t at, int64_t number) const {
    if (wide) {
      static_cast<int64_t*>(data)[at] = number;
    } else {
      static_cast<uint32_t*>(data)[at] = uint32_t(number);
    }
  }

  void* data = nullptr;
  bool wide = false;
};

struct Pairs {
  Numbers keys, values;  // of one width
};

// By the low `bits` of the keys.
void sort_pairs(Pairs from, Pairs to, int64_t count, int bits, Device& device);

}  // namespace maskops::cuda
