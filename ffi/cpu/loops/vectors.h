// The compilers' own vector types, for loops whose accumulators must stay in registers.
#pragma once

#include "cpu/loops/halves.h"
#include MASKOPS_VECTOR_HEADER

namespace maskops::cpu::MASKOPS_LEVEL {

template <class T, int kLanes>
struct VectorOf {
  typedef T type __attribute__((vector_size(kLanes * sizeof(T))));
};
template <class T>
struct VectorOf<T, 1> {
  using type = T;
};
// T itself if there is one lane.
template <class T, int kLanes>
using Vector = typename VectorOf<T, kLanes>::type;

// The address is computed as an integer, since an id that is only prefetched may be out of range.
template <class T>
MASKOPS_INLINE const T* row_at(const char* rows, int64_t id, int64_t row) {
  return reinterpret_cast<const T*>(uintptr_t(rows) + uintptr_t(id) * (row * sizeof(T)));
}

// kLanes elements, in the type of their arithmetic.
template <int kLanes, class T>
MASKOPS_INLINE Vector<Arithmetic<T>, kLanes> load_lanes(const T* from) {
  Vector<Arithmetic<T>, kLanes> lanes;
  if constexpr (kLanes == 1) {
    lanes = widen<true>(*from);
  } else if constexpr (std::is_same_v<T, BFloat>) {
    for (int i = 0; i < kLanes; ++i) lanes[i] = to_float(from[i]);
  } else if constexpr (std::is_same_v<T, Half> && kLanes % kHalves == 0) {
    for (int i = 0; i < kLanes; i += kHalves)
      to_floats(reinterpret_cast<float*>(&lanes) + i, from + i);
  } else if constexpr (std::is_same_v<T, Half>) {
    for (int i = 0; i < kLanes; ++i) lanes[i] = one_to_float(from[i]);
  } else {
    memcpy(&lanes, from, sizeof(lanes));
  }
  return lanes;
}

template <class T, class V>
MASKOPS_INLINE void store_lanes(T* to, V lanes) {
  memcpy(to, &lanes, sizeof(lanes));
}

// The same past the caches, which spares reading the line first. `to` must be aligned, and
// end_streams() must follow before another thread reads it.
template <class T, class V>
MASKOPS_INLINE void stream_lanes(T* to, V lanes) {
#ifdef __AVX512F__
  if constexpr (sizeof(V) == 64)
    return _mm512_stream_ps(reinterpret_cast<float*>(to), __m512(lanes));
#endif
#ifdef __AVX2__
  if constexpr (sizeof(V) == 32)
    return _mm256_stream_ps(reinterpret_cast<float*>(to), __m256(lanes));
#endif
  store_lanes(to, lanes);
}

MASKOPS_INLINE void end_streams() {
#ifdef __AVX2__
  _mm_sfence();
#endif
}

// The larger, or NaN if either is. All bits set is a NaN too, and takes no blend.
template <class V>
MASKOPS_INLINE V larger(V best, V value) {
  const V kept = value > best ? value : best;
  if constexpr (std::is_floating_point_v<V>) {
    using Bits = std::conditional_t<sizeof(V) == 8, uint64_t, uint32_t>;
    return bits_as<V>(bits_as<Bits>(kept) | -Bits(value != value));
  } else {
    using Bits = decltype(value != value);
    return V(Bits(kept) | (value != value));
  }
}

// `term` where a message ties with the best, as in ties_with(), and 0 elsewhere.
template <class V>
MASKOPS_INLINE V if_tied(V message, V best, V term) {
  return ((message == best) | (message != message)) ? term : V{};
}

// Calls visit(0) to visit(kCount - 1), unrolled, so that arrays indexed by it can be registers.
template <int kCount, class Visit>
MASKOPS_INLINE void unrolled(Visit visit) {
#pragma GCC unroll 8
  for (int i = 0; i < kCount; ++i) visit(i);
}

}  // namespace maskops::cpu::MASKOPS_LEVEL
