// Run-time element types, and dispatch from them to C++ types through a generic lambda.
#pragma once

#include "common/errors.h"
#include "common/numbers.h"

namespace maskops {

// kFloat8 stands for every 8-bit float: kernels only move them.
enum class DType {
  kBool,
  kS8,
  kS16,
  kS32,
  kS64,
  kU8,
  kU16,
  kU32,
  kU64,
  kFloat8,
  kF16,
  kBF16,
  kF32,
  kF64,
  kC64,
  kC128,
};

MASKOPS_HOST_INLINE bool is_integer(DType dtype) {
  return dtype > DType::kBool && dtype < DType::kFloat8;
}

// Floating or complex, and wide enough to compute with.
MASKOPS_HOST_INLINE bool is_inexact(DType dtype) { return dtype > DType::kFloat8; }

MASKOPS_HOST_INLINE bool is_half(DType dtype) {
  return dtype == DType::kF16 || dtype == DType::kBF16;
}

MASKOPS_HOST_INLINE bool is_complex(DType dtype) {
  return dtype == DType::kC64 || dtype == DType::kC128;
}

MASKOPS_HOST_INLINE bool is_signed_integer(DType dtype) {
  return is_integer(dtype) && dtype < DType::kU8;
}

// An index counted from the front of its axis. `wrap_by` is as in IndexArray.
MASKOPS_INLINE int64_t from_front(int64_t index, int64_t wrap_by) {
  return index + (index >> 63 & wrap_by);
}

template <class T>
struct Tag {
  using type = T;
};

// Sixteen bytes that are only moved.
struct Bytes16 {
  uint64_t low, high;
};

template <class Visit>
MASKOPS_HOST_INLINE auto visit_integer(DType dtype, Visit visit) {
  switch (dtype) {
    case DType::kS8:
      return visit(Tag<int8_t>{});
    case DType::kS16:
      return visit(Tag<int16_t>{});
    case DType::kS32:
      return visit(Tag<int32_t>{});
    case DType::kS64:
      return visit(Tag<int64_t>{});
    case DType::kU8:
      return visit(Tag<uint8_t>{});
    case DType::kU16:
      return visit(Tag<uint16_t>{});
    case DType::kU32:
      return visit(Tag<uint32_t>{});
    case DType::kU64:
      return visit(Tag<uint64_t>{});
    default:
      fail("expected an integer dtype");
  }
}

template <class Visit>
MASKOPS_HOST_INLINE auto visit_float(DType dtype, Visit visit) {
  switch (dtype) {
    case DType::kF16:
      return visit(Tag<Half>{});
    case DType::kBF16:
      return visit(Tag<BFloat>{});
    case DType::kF32:
      return visit(Tag<float>{});
    case DType::kF64:
      return visit(Tag<double>{});
    default:
      fail("expected a real floating dtype of 16 bits or more");
  }
}

template <class Visit>
MASKOPS_HOST_INLINE auto visit_inexact(DType dtype, Visit visit) {
  if (dtype == DType::kC64) return visit(Tag<Complex<float>>{});
  if (dtype == DType::kC128) return visit(Tag<Complex<double>>{});
  return visit_float(dtype, visit);
}

template <class Visit>
MASKOPS_HOST_INLINE auto visit_number(DType dtype, Visit visit) {
  return dtype < DType::kFloat8 ? visit_integer(dtype, visit) : visit_inexact(dtype, visit);
}

// For kernels that move elements without reading them.
template <class Visit>
MASKOPS_HOST_INLINE auto visit_width(int64_t bytes, Visit visit) {
  switch (bytes) {
    case 1:
      return visit(Tag<uint8_t>{});
    case 2:
      return visit(Tag<uint16_t>{});
    case 4:
      return visit(Tag<uint32_t>{});
    case 8:
      return visit(Tag<uint64_t>{});
    case 16:
      return visit(Tag<Bytes16>{});
    default:
      fail("unsupported element width");
  }
}

}  // namespace maskops
