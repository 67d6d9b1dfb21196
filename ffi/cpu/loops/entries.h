// Loops over a block of entries that read only its targets.
#pragma once

#include "cpu/loops/mask.h"

namespace maskops::cpu::MASKOPS_LEVEL {

// Bit k is test(first + k), for a group.
template <class Test>
MASKOPS_INLINE uint64_t bits_where(int64_t first, Test test) {
  alignas(64) uint8_t mask[kGroup];
  MASKOPS_INDEPENDENT
  for (int64_t k = 0; k < kGroup; ++k) mask[k] = test(first + k);
  return mask_bits(mask);
}

// Packs the elements of a group at the set bits into `packed`. It may write a whole group.
template <class T>
MASKOPS_INLINE void compress_group(T* packed, const T* group, uint64_t bits) {
  if constexpr (kLanes<T> >= 4) {
    for (int lane = 0; lane < kGroup; lane += kLanes<T>) {
      compress_lanes(packed, group + lane, lane_bits<T>(bits, lane));
      packed += __builtin_popcountll(lane_bits<T>(bits, lane));
    }
  } else {
    for (; bits; bits &= bits - 1) *packed++ = group[__builtin_ctzll(bits)];
  }
}

// The same for a group of consecutive numbers.
MASKOPS_INLINE void compress_positions(int32_t* packed, int64_t first, uint64_t bits) {
  constexpr int kFew = 4;
  if (__builtin_popcountll(bits) <= kFew) return list_few<kFew>(packed, int32_t(first), bits);
  alignas(64) int32_t positions[kGroup];
  for (int k = 0; k < kGroup; ++k) positions[k] = int32_t(first) + k;
  compress_group(packed, positions, bits);
}

// Keeps the keys in [low, high), where key k stands for the target first + k * stride.
template <class Key>
MASKOPS_INLINE int64_t keep_keys(const Entries block, const Key* keys, Key low, Key high,
                                 int64_t first, int64_t stride, int64_t* targets,
                                 int64_t* sources) {
  using Unsigned = std::make_unsigned_t<Key>;
  const auto is_within = [=](int64_t i) { return Unsigned(keys[i]) - low < Unsigned(high - low); };
  alignas(64) Key kept_keys[kMostEntries];
  alignas(64) int32_t positions[kMostEntries];
  int64_t kept = 0, i = 0;
  for (; i + kGroup <= block.count; i += kGroup) {
    const uint64_t bits = bits_where(i, is_within);
    if (bits == 0) continue;
    compress_group(kept_keys + kept, keys + i, bits);
    compress_positions(positions + kept, i, bits);
    kept += __builtin_popcountll(bits);
  }
  for (; i < block.count; kept += is_within(i++)) kept_keys[kept] = keys[i], positions[kept] = i;
  for (i = 0; i < kept; ++i) targets[i] = first + kept_keys[i] * stride;
  for (i = 0; i < kept; ++i) sources[i] = source_of(block, positions[i]);
  return kept;
}

inline int64_t keep_within(const Entries& block, int64_t low, int64_t high, int64_t* targets,
                           int64_t* sources) {
  if (block.targets) return keep_keys(block, block.targets, low, high, 0, 1, targets, sources);
  const RawIndices raw = block.raw;
  const auto first_key_from = [=](int64_t target) -> uint32_t {
    if (target <= raw.first) return 0;
    const int64_t key = raw.stride == 0 ? 1 : (target - raw.first - 1) / raw.stride + 1;
    return key < UINT32_MAX ? key : UINT32_MAX;
  };
  return keep_keys(block, reinterpret_cast<const uint32_t*>(raw.indices), first_key_from(low),
                   first_key_from(high), raw.first, raw.stride, targets, sources);
}

// Calls visit with numbers that are in the same order as the block's targets.
template <class Visit>
MASKOPS_INLINE auto visit_keys(const Entries& block, Visit visit) {
  return block.targets ? visit(block.targets) : visit(block.raw.indices);
}

inline bool ascends(const Entries& block) {
  return visit_keys(block, [n = block.count]<class Key>(const Key* keys) {
    using Unsigned = std::make_unsigned_t<Key>;
    Unsigned signs = keys[0];
    for (int64_t i = 1; i < n; ++i) signs |= keys[i] | (Unsigned(keys[i]) - keys[i - 1]);
    return Key(signs) >= 0;
  });
}

inline int64_t find_runs(const Entries& block, int32_t* starts) {
  return visit_keys(block, [starts, n = block.count](const auto* keys) {
    const auto differs = [=](int64_t i) { return keys[i] != keys[i - 1]; };
    int64_t runs = 1, i = keys[0] == keys[n - 1] ? n : 1;
    starts[0] = 0;
    for (; i < n && n > kGroup; i += kGroup) {
      const int64_t first = i + kGroup <= n ? i : n - kGroup;  // the last group overlaps
      const uint64_t bits = bits_where(first, differs) >> (i - first);
      compress_positions(starts + runs, i, bits);
      runs += __builtin_popcountll(bits);
    }
    for (; i < n; runs += differs(i++)) starts[runs] = int32_t(i);
    starts[runs] = int32_t(n);
    return runs;
  });
}

}  // namespace maskops::cpu::MASKOPS_LEVEL
