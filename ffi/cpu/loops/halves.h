// Conversions of half precision. Compilers do not find the instructions for f16 by themselves.
#pragma once

#if defined(__F16C__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#include "cpu/loops.h"

namespace maskops::cpu::MASKOPS_LEVEL {

inline constexpr int kHalves = 8;  // converted together

#if defined(__F16C__)

MASKOPS_INLINE float one_to_float(Half value) { return _cvtsh_ss(uint16_t(value)); }

MASKOPS_INLINE void to_floats(float* out, const Half* halves) {
  _mm256_storeu_ps(out, _mm256_cvtph_ps(_mm_loadu_si128(reinterpret_cast<const __m128i*>(halves))));
}

MASKOPS_INLINE void to_halves(Half* out, const float* floats) {
  _mm_storeu_si128(reinterpret_cast<__m128i*>(out),
                   _mm256_cvtps_ph(_mm256_loadu_ps(floats), _MM_FROUND_TO_NEAREST_INT));
}

#else

MASKOPS_INLINE float one_to_float(Half value) {
#ifdef __aarch64__
  return vgetq_lane_f32(vcvt_f32_f16(vreinterpret_f16_u16(vdup_n_u16(uint16_t(value)))), 0);
#else
  return to_float(value);
#endif
}

MASKOPS_INLINE void to_floats(float* out, const Half* halves) {
  for (int i = 0; i < kHalves; ++i) out[i] = to_float(halves[i]);
}

MASKOPS_INLINE void to_halves(Half* out, const float* floats) {
  for (int i = 0; i < kHalves; ++i) out[i] = to_half(floats[i]);
}

#endif

inline void to_floats(float* out, const Half* halves, int64_t n) {
  int64_t i = 0;
  for (; i + kHalves <= n; i += kHalves) to_floats(out + i, halves + i);
  for (; i < n; ++i) out[i] = one_to_float(halves[i]);
}

inline void to_halves(Half* out, const float* floats, int64_t n) {
  int64_t i = 0;
  for (; i + kHalves <= n; i += kHalves) to_halves(out + i, floats + i);
  if (i < n && i > 0) return to_halves(out + n - kHalves, floats + n - kHalves);
  for (; i < n; ++i) out[i] = to_half(floats[i]);
}

inline void to_floats(float* __restrict out, const BFloat* halves, int64_t n) {
  for (int64_t i = 0; i < n; ++i) out[i] = to_float(halves[i]);
}

inline void to_halves(BFloat* __restrict out, const float* floats, int64_t n) {
  constexpr int kBlock = 16;  // as a vectorised loop would leave a short row to its scalar tail
  for (int64_t i = 0; i < n && n >= kBlock; i += kBlock) {
    const int64_t first = i + kBlock <= n ? i : n - kBlock;
    MASKOPS_INDEPENDENT
    for (int k = 0; k < kBlock; ++k) out[first + k] = to_bfloat(floats[first + k]);
  }
  for (int64_t i = 0; i < n && n < kBlock; ++i) out[i] = to_bfloat(floats[i]);
}

// Compilers vectorise the portable conversion, but not the instruction, which is much faster on a
// few elements.
template <bool kFew, class T>
MASKOPS_INLINE Arithmetic<T> widen(T value) {
  if constexpr (kFew && std::is_same_v<T, Half>) return one_to_float(value);
  return convert<Arithmetic<T>>(value);
}

}  // namespace maskops::cpu::MASKOPS_LEVEL
