// The element-wise steps of a softmax.
#pragma once

#include "cpu/loops/rows.h"

namespace maskops::cpu::MASKOPS_LEVEL {

// e^x within 2 ulp, for x from -87 to 88. NaN stays NaN.
MASKOPS_INLINE float exponential_in_range(float x) {
  // x = k ln 2 + r. Adding 1.5 * 2^23 rounds k to an integer, and leaves it in the low bits.
  constexpr float kRounder = 0x1.8p23f;
  const float shifted = x * 1.44269504f + kRounder, k = shifted - kRounder;
  // The first part of ln 2 is short enough for its product to be exact.
  const float r = x - k * 0x1.62e4p-1f - k * 0x1.7f7d1cp-20f, r2 = r * r;
  // A minimax fit, in two halves that need not wait for each other.
  const float low = r + r2 * (0.49999994f + r * 0.1666652f);
  const float high = r2 * r2 * (0.041668393f + r * 0.008368781f + r2 * 0.0013814467f);
  return (1.f + (low + high)) * bits_as<float>((bits_as<uint32_t>(shifted) + 127u) << 23);
}

// For x <= 88. It is 0 where it would be subnormal.
MASKOPS_INLINE float exponential(float x) {
  const float value = exponential_in_range(x);
  return x < -87.f ? 0.f : value;
}

// Within e^-60 and e^60, no term is subnormal and no sum of them overflows.
MASKOPS_INLINE float unshifted_exponential(float x) {
  const float value = exponential_in_range(x);
  const float otherwise = x == -__builtin_inff() ? 0.f : __builtin_nanf("");
  return __builtin_fabsf(x) <= 60.f ? value : otherwise;
}

inline void unshifted_exponentials(float* out, const float* data, int64_t n) {
  MASKOPS_INDEPENDENT
  for (int64_t i = 0; i < n; ++i) out[i] = unshifted_exponential(data[i]);
}

inline bool has_nan(const float* values, int64_t n) {
  int found = 0;
  for (int64_t i = 0; i < n; ++i) found |= values[i] != values[i];
  return found;
}

// An infinite logit gets the limit, 1, and one of minus infinity 0, even as its segment's top.
inline void exponentials(float* out, const float* data, const float* tops, int64_t n) {
  MASKOPS_INDEPENDENT
  for (int64_t i = 0; i < n; ++i) {
    const float below = data[i] == tops[i] ? 0.f : data[i] - tops[i];
    out[i] = exponential(data[i] == -__builtin_inff() ? data[i] : below);
  }
}

MASKOPS_INLINE float normalized(float term, float total) {
  const float weight = term / total;
  return total == 0.f ? 0.f : weight;
}

inline void normalize(float* terms, const float* totals, int64_t n) {
  MASKOPS_INDEPENDENT
  for (int64_t i = 0; i < n; ++i) terms[i] = normalized(terms[i], totals[i]);
}

MASKOPS_INLINE float weighed(float weight, float value) {
  const float product = weight * value;
  return weight == 0.f ? 0.f : product;
}

inline void weigh(float* out, const float* weights, const float* values, int64_t n) {
  MASKOPS_INDEPENDENT
  for (int64_t i = 0; i < n; ++i) out[i] = weighed(weights[i], values[i]);
}

inline void weigh_difference(float* out, const float* weights, const float* values,
                             const float* means, int64_t n) {
  MASKOPS_INDEPENDENT
  for (int64_t i = 0; i < n; ++i) out[i] = weighed(weights[i], values[i] - means[i]);
}

// Adds term(offset) for each element of the entries' dense rows. Beside the values it uses `other`.
template <class Term>
MASKOPS_INLINE void sum_terms(char* data, const Entries& entries, const RowLayout rows,
                              const float* values, const float* other, Term term) {
  float* cells = reinterpret_cast<float*>(data);
  Offsets target_offsets, source_offsets;
  locate_targets(target_offsets, entries, rows.target_scale);
  locate_sources(source_offsets, entries, 0, entries.count);
  const int64_t *targets = target_offsets, *sources = source_offsets;
  const int64_t bytes = rows.width * sizeof(float);
  const auto fetch = [=](int64_t i, auto prefetch) MASKOPS_INLINE_LAMBDA {
    prefetch(cells + targets[i], bytes);
    prefetch(values + sources[i], bytes);
    prefetch(other + sources[i], bytes);
  };
  for_rows<float>(entries.count, rows.width, true, fetch, [=](int64_t i) MASKOPS_INLINE_LAMBDA {
    return [=, acc = cells + targets[i], at = sources[i]](int64_t w, auto)
               MASKOPS_INLINE_LAMBDA { acc[w] += term(at + w); };
  });
}

inline void sum_exponentials(char* data, const Entries& entries, const RowLayout& rows) {
  const SoftmaxArrays arrays = *reinterpret_cast<const SoftmaxArrays*>(rows.source);
  sum_terms(data, entries, rows, arrays.values, arrays.out, [=](int64_t at) MASKOPS_INLINE_LAMBDA {
    return arrays.out[at] = unshifted_exponential(arrays.values[at]);
  });
}

inline void sum_weighed(char* data, const Entries& entries, const RowLayout& rows) {
  const SoftmaxArrays arrays = *reinterpret_cast<const SoftmaxArrays*>(rows.source);
  sum_terms(data, entries, rows, arrays.values, arrays.weights,
            [=](int64_t at)
                MASKOPS_INLINE_LAMBDA { return weighed(arrays.weights[at], arrays.values[at]); });
}

// Sets each element of the dense rows of `out` to result(offset, its segment's value), or to 0 if
// the row was dropped. It reads the `inputs` there, whose streams the hardware follows too slowly.
template <class Result, class... Inputs>
MASKOPS_INLINE void spread_rows(float* out, const TableRows rows, Result result,
                                const Inputs*... inputs) {
  const int64_t width = rows.width, *targets = rows.targets;
  const auto fetch = [=](int64_t i, auto prefetch) MASKOPS_INLINE_LAMBDA {
    prefetch(rows.table + (targets[i] < 0 ? 0 : targets[i]), width * sizeof(float));
    prefetch_line<kL1>(out + (i + kAhead) * width);
    (prefetch_line<kL1>(inputs + (i + kAhead) * width), ...);
  };
  for_rows<float>(rows.count, width, true, fetch, [=](int64_t i) MASKOPS_INLINE_LAMBDA {
    const bool kept = targets[i] >= 0;
    return [=, at = i * width, own = kept ? rows.table + targets[i] : out + i * width](
               int64_t w, auto) MASKOPS_INLINE_LAMBDA {
      const float value = result(at + w, own[w]);
      out[at + w] = kept ? value : 0.f;
    };
  });
}

inline void normalize_rows(const SoftmaxArrays& arrays, const TableRows& totals) {
  spread_rows(arrays.out, totals,
              [terms = arrays.out](int64_t at, float total)
                  MASKOPS_INLINE_LAMBDA { return normalized(terms[at], total); });
}

inline void weigh_row_differences(const SoftmaxArrays& arrays, const TableRows& means) {
  spread_rows(
      arrays.out, means,
      [arrays](int64_t at, float mean)
          MASKOPS_INLINE_LAMBDA { return weighed(arrays.weights[at], arrays.values[at] - mean); },
      arrays.weights, arrays.values);
}

}  // namespace maskops::cpu::MASKOPS_LEVEL
