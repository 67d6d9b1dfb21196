// Giving a whole array its first values.
#pragma once

#include "cuda/device.h"

namespace maskops::cuda {

// Copies x, which has out's size or is one element for all. Nothing happens if they are one buffer.
void copy_all(const Array& x, const Array& out, Device& device);

// Sets `count` elements of `item` bytes to the low bytes of `bits`.
void set_all(void* data, int64_t item, int64_t count, uint64_t bits, Device& device);

// XLA can refuse a handler that leaves its part of a CUDA graph empty.
void enqueue_something(Device& device);

}  // namespace maskops::cuda
