// Reading and writing elements: sixteen bytes at a time, or one at a time in a run-time dtype.
#pragma once

#include "common/dtype.h"
#include "cuda/threads.h"

namespace maskops::cuda {

inline constexpr int kWidest = 16;  // bytes in one load or store

template <class T>
inline constexpr int kLanes = kWidest / sizeof(T);

// Neighbouring elements that move together.
template <class T, int kCount>
struct alignas(sizeof(T) * kCount < kWidest ? sizeof(T) * kCount : kWidest) Pack {
  static constexpr int kSize = kCount;
  using Element = T;

  static MASKOPS_DEVICE Pack of(T value) {
    Pack pack;
#pragma unroll
    for (int lane = 0; lane < kSize; ++lane) pack.lanes[lane] = value;
    return pack;
  }

  // The elements from `offset` on, or with `repeats` the one at `offset` in every lane.
  static MASKOPS_DEVICE Pack load(const void* data, int64_t offset, bool repeats = false) {
    const T* first = static_cast<const T*>(data) + offset;
    if (kSize > 1 && repeats) return of(*first);
    if constexpr (sizeof(Pack) == kWidest) {
      return bits_as<Pack>(*reinterpret_cast<const uint4*>(first));
    } else {
      return *reinterpret_cast<const Pack*>(first);
    }
  }

  MASKOPS_DEVICE void store(void* data, int64_t offset) const {
    T* first = static_cast<T*>(data) + offset;
    if constexpr (sizeof(Pack) == kWidest) {
      // An ordinary store, but one that the compiler cannot split, as it does some assignments.
      __stwb(reinterpret_cast<uint4*>(first), bits_as<uint4>(*this));
    } else {
      *reinterpret_cast<Pack*>(first) = *this;
    }
  }

  T lanes[kCount];
};

// Calls visit(Tag<Pack>) with the widest pack of T, or with a single element.
template <class T, class Visit>
void visit_pack(bool widest, Visit visit) {
  widest ? visit(Tag<Pack<T, kLanes<T>>>{}) : visit(Tag<Pack<T, 1>>{});
}

// Only rows of 16-bit and 32-bit floats get kernels of their own that move whole packs.
template <class T, class Visit>
void visit_row_pack(bool widest, Visit visit) {
  if constexpr (kIsHalf<T> || std::is_same_v<T, float>) {
    visit_pack<T>(widest, visit);
  } else {
    visit(Tag<Pack<T, 1>>{});
  }
}

// The largest power of two, up to kWidest, that divides every address and byte count.
template <class... Bytes>
int64_t alignment_of(Bytes... bytes) {
  const uint64_t bits = (uint64_t(bytes) | ... | kWidest);
  return int64_t(bits & -bits);
}

template <class To, class From>
MASKOPS_DEVICE To read_as(const void* data, int64_t offset) {
  return convert<To>(static_cast<const From*>(data)[offset]);
}

// An element as a T of the same kind that is at least as wide. Every thread takes the same branch,
// which costs little beside the load and lets one kernel serve many dtypes.
template <class T>
MASKOPS_DEVICE T read(DType dtype, const void* data, int64_t offset) {
  if constexpr (std::is_integral_v<T>) {
    if (dtype == DType::kS32) return read_as<T, int32_t>(data, offset);
    if (dtype == DType::kS64 || dtype == DType::kU64) return read_as<T, int64_t>(data, offset);
    if (dtype == DType::kU32) return read_as<T, uint32_t>(data, offset);
    if (dtype == DType::kS16) return read_as<T, int16_t>(data, offset);
    if (dtype == DType::kU16) return read_as<T, uint16_t>(data, offset);
    return dtype == DType::kS8 ? read_as<T, int8_t>(data, offset)
                               : read_as<T, uint8_t>(data, offset);
  } else if constexpr (std::is_same_v<T, double>) {
    return dtype == DType::kF64 ? read_as<T, T>(data, offset) : read<float>(dtype, data, offset);
  } else {
    if (dtype == DType::kF32) return read_as<T, float>(data, offset);
    return dtype == DType::kF16 ? read_as<T, Half>(data, offset) : read_as<T, BFloat>(data, offset);
  }
}

template <class To, class From>
MASKOPS_DEVICE void write_as(void* data, int64_t offset, From value) {
  static_cast<To*>(data)[offset] = convert<To>(value);
}

// The reverse of read: floats round and integers wrap.
template <class T>
MASKOPS_DEVICE void write(DType dtype, void* data, int64_t offset, T value) {
  if constexpr (std::is_integral_v<T>) {
    const auto is = [&](DType a, DType b) { return dtype == a || dtype == b; };
    if (is(DType::kS32, DType::kU32)) return write_as<uint32_t>(data, offset, value);
    if (is(DType::kS64, DType::kU64)) return write_as<uint64_t>(data, offset, value);
    if (is(DType::kS16, DType::kU16)) return write_as<uint16_t>(data, offset, value);
    write_as<uint8_t>(data, offset, value);
  } else if constexpr (std::is_same_v<T, double>) {
    dtype == DType::kF64 ? write_as<T>(data, offset, value)
                         : write(dtype, data, offset, float(value));
  } else {
    if (dtype == DType::kF32) return write_as<float>(data, offset, value);
    dtype == DType::kF16 ? write_as<Half>(data, offset, value)
                         : write_as<BFloat>(data, offset, value);
  }
}

}  // namespace maskops::cuda
