// Applies a functor of common/reductions.h to a word that other threads update too.
#pragma once

#include "common/reductions.h"
#include "cuda/elements.h"

namespace maskops::cuda {

template <class T>
using BitsOf = std::conditional_t<sizeof(T) == 4, unsigned, unsigned long long>;

template <class T>
MASKOPS_INLINE BitsOf<T> bits_of(T value) {
  return bits_as<BitsOf<T>>(value);
}

// The functor's own combine, made to give the same bits for (a, b) and (b, a).
template <class F, class T>
MASKOPS_DEVICE T combine_unordered(F, T a, T b) {
  return F::combine(a, b);
}

// Between two zeros or two NaNs the bits decide.
template <class T, bool kMax>
MASKOPS_DEVICE T combine_unordered(Extremum<T, kMax>, T a, T b) {
  const T one = Extremum<T, kMax>::combine(a, b), other = Extremum<T, kMax>::combine(b, a);
  return (bits_of(one) < bits_of(other)) == kMax ? one : other;
}

// By compare-and-swap, with no atomic at all if the word would not change.
template <class F, class T>
MASKOPS_DEVICE void swap_in(F, T* word, T value) {
  auto* bits = reinterpret_cast<BitsOf<T>*>(word);
  BitsOf<T> seen = *static_cast<volatile BitsOf<T>*>(bits);
  while (true) {
    const BitsOf<T> expected = seen;
    const BitsOf<T> wanted = bits_of(combine_unordered(F{}, bits_as<T>(seen), value));
    if (wanted == expected) return;
    seen = atomicCAS(bits, expected, wanted);
    if (seen == expected) return;
  }
}

// The f32 instruction flushes subnormal operands and results to zero. With a larger addend than
// this, a subnormal word is lost to rounding anyway, and no result is subnormal.
MASKOPS_DEVICE bool is_tiny(float value) { return fabsf(value) < 0x1p-100f; }

template <class T>
MASKOPS_DEVICE void combine_atomically(Sum<T, T>, T* word, T value) {
  if constexpr (std::is_integral_v<T>) {
    atomicAdd(reinterpret_cast<BitsOf<T>*>(word), BitsOf<T>{value});
  } else if (std::is_same_v<T, float> && is_tiny(value)) {
    swap_in(Sum<T, T>{}, word, value);
  } else {
    atomicAdd(word, value);
  }
}

template <class T>
MASKOPS_DEVICE void combine_atomically(Prod<T>, T* word, T value) {
  swap_in(Prod<T>{}, word, value);
}

template <class T, bool kMax>
MASKOPS_DEVICE void combine_atomically(Extremum<T, kMax>, T* word, T value) {
  if constexpr (std::is_integral_v<T>) {
    using Native =
        std::conditional_t<std::is_signed_v<T>, std::make_signed_t<BitsOf<T>>, BitsOf<T>>;
    auto* native = reinterpret_cast<Native*>(word);
    kMax ? atomicMax(native, Native{value}) : atomicMin(native, Native{value});
  } else {
    swap_in(Extremum<T, kMax>{}, word, value);
  }
}

template <class F, class T, int kCount>
MASKOPS_DEVICE void combine_atomically(F, T* words, Pack<T, kCount> pack) {
#if __CUDA_ARCH__ >= 900
  if constexpr (std::is_same_v<F, Sum<float, float>> && kCount == 4) {
    // Zeros are too common for the slow way, though adding one flushes a subnormal word.
    bool has_tiny = false;
#pragma unroll
    for (float value : pack.lanes) has_tiny |= is_tiny(value) && value != 0;
    if (!has_tiny) return void(atomicAdd(reinterpret_cast<float4*>(words), bits_as<float4>(pack)));
  }
#endif
#pragma unroll
  for (int lane = 0; lane < kCount; ++lane) combine_atomically(F{}, words + lane, pack.lanes[lane]);
}

}  // namespace maskops::cuda
