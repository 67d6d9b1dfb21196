// What the loops of scatters and gathers share.
#pragma once

#include "cpu/loops.h"
#include "cpu/loops/halves.h"
#include "cpu/prefetch.h"

namespace maskops::cpu::MASKOPS_LEVEL {

// Rows come in no order that the hardware could foresee, so loops fetch this many entries ahead.
inline constexpr int64_t kAhead = 16;
// A scatter spends less time on each row, so it prefetches further ahead, by up to this many bytes.
inline constexpr int64_t kElementsAhead = 64, kBytesAhead = 3 << 10;

MASKOPS_INLINE int64_t rows_ahead(int64_t row_bytes) {
  return row_bytes * kRowsAhead <= kBytesAhead ? kRowsAhead : kBytesAhead / row_bytes + 1;
}

// Asks for the lines in which kCount elements start; past a `step` of 2, for some of them.
template <int kCount, Cache kInto = kL1, class T>
MASKOPS_INLINE void prefetch_block(const T* first, int64_t step = 1) {
#pragma GCC unroll 4
  for (size_t i = 0; i < kCount; i += (step == 1 ? 64 : 32) / sizeof(T)) {
    prefetch_line<kInto>(first + i * step);
  }
}

// Offsets are computed first, in vectors, as that takes as long as moving a narrow row. The last
// is repeated for kRowsAhead entries, so that a loop can look ahead without a test.
using Offsets = int64_t[kMostEntries + kRowsAhead];

// For entries [begin, end).
[[gnu::noinline]] inline void locate_sources(int64_t* __restrict offsets, const Entries& block,
                                             int64_t begin, int64_t end) {
  const Entries entries = block;
  const int64_t count = entries.count + entries.following;
  const int64_t known = end + kRowsAhead < count ? end + kRowsAhead : count;
  if (entries.sources) {
    for (int64_t i = begin; i < known; ++i) offsets[i] = entries.sources[i];
  } else {
    int64_t source = source_of(entries, begin);
    for (int64_t i = begin; i < known; ++i, source += entries.source_step) offsets[i] = source;
  }
  for (int64_t i = known; i < end + kRowsAhead; ++i) offsets[i] = source_of(entries, count - 1);
}

[[gnu::noinline]] inline void locate_targets(int64_t* __restrict offsets, const Entries& block,
                                             int64_t scale) {
  const Entries entries = block;
  const RawIndices raw = {entries.raw.indices, entries.raw.first * scale,
                          entries.raw.stride * scale, entries.raw.highest};
  const int64_t count = entries.count;
  // Most instruction sets have no product of 64-bit vectors.
  if (!entries.targets && (raw.highest + 1) * raw.stride <= UINT32_MAX) {
    const uint32_t stride = raw.stride;
    for (int64_t i = 0; i < count; ++i) offsets[i] = raw.first + uint32_t(raw.indices[i]) * stride;
  } else {
    for (int64_t i = 0; i < count; ++i) offsets[i] = target_of(entries, i) * scale;
  }
  for (int64_t i = 0; i < kRowsAhead; ++i) offsets[count + i] = offsets[count - 1];
}

inline constexpr auto prefetch_wide_row = [](const void* row, int64_t bytes)
                                              MASKOPS_INLINE_LAMBDA { prefetch_row(row, bytes); };

// Without a loop, whose length would change from one row to the next.
inline constexpr auto prefetch_narrow_row = [](const void* row,
                                               int64_t bytes) MASKOPS_INLINE_LAMBDA {
  prefetch_line<kL1>(row);
  prefetch_line<kL1>(static_cast<const char*>(row) + bytes - 1);
};

template <class R, bool kFew>
MASKOPS_INLINE typename R::Acc lift(typename R::Value value) {
  if constexpr (std::is_floating_point_v<typename R::Acc>) return widen<kFew>(value);
  return R::lift(value);
}

// Rarer types get fewer loops of their own, which spares build time.
template <class R, class T = typename R::Value>
inline constexpr bool kIsCommon =
    kIsFloat<T> ||
    (std::is_integral_v<T> && sizeof(T) >= 4 && sizeof(typename R::Acc) <= 8 &&
     (std::is_signed_v<T> || std::is_same_v<R, Sum<T>> || std::is_same_v<R, Prod<uint32_t>>));

// A step or a width that the compiler knows.
template <int64_t kStep>
using Step = std::integral_constant<int64_t, kStep>;

// Loops here call each(column, whether its block is small) in independent blocks of fixed sizes:
// each is a few vector instructions, where a vectorised loop would leave a short row to its scalar
// tail.
template <int kCount, class Each>
MASKOPS_INLINE void for_block(int64_t first, Each each) {
  MASKOPS_INDEPENDENT
  for (int64_t i = 0; i < kCount; ++i) each(first + i, std::bool_constant<(kCount < 8)>());
}

template <class T>
inline constexpr int kFullBlock = sizeof(T) < 4 ? 32 : 16;

// Calls fetch(column, count) before each full block, and before the rest with a count of 1.
template <class T, class Each, class Fetch>
MASKOPS_INLINE void for_columns(int64_t width, Each each, Fetch fetch) {
  constexpr int kBlock = kFullBlock<T>;
  int64_t i = 0;
  for (; i + kBlock <= width; i += kBlock) fetch(i, Step<kBlock>()), for_block<kBlock>(i, each);
  if (i == width) return;
  fetch(i, Step<1>());
  // Unless rows are aligned or tiny, the rest often ends in another line.
  if (width > 4 && (width & (width - 1)) != 0) fetch(width - 1, Step<1>());
  if (kBlock > 16 && width & 16) for_block<16>(i, each), i += 16;
  if (width & 8) for_block<8>(i, each), i += 8;
  if (width & 4) for_block<4>(i, each), i += 4;
  if (width & 2) for_block<2>(i, each), i += 2;
  if (width & 1) for_block<1>(i, each);
}

// The same for a known width, without the blocks that the compiler would only have to delete.
template <class T, int64_t kWidth, class Each, class Fetch>
MASKOPS_INLINE void for_columns(Step<kWidth>, Each each, Fetch fetch) {
  static_assert(kWidth == 3 || (kWidth <= kFullBlock<T> && (kWidth & (kWidth - 1)) == 0));
  fetch(0, Step<(kWidth == kFullBlock<T> ? kWidth : 1)>());
  for_block<(kWidth & ~1)>(0, each);
  if constexpr (kWidth & 1) for_block<1>(kWidth - 1, each);
}

template <class T, class Width, class Each>
MASKOPS_INLINE void for_columns(Width width, Each each) {
  for_columns<T>(width, each, [](int64_t, auto) {});
}

// Calls row_of(i)(w) for each of `count` rows in order, and each column w: with kRepeats, perhaps
// twice. fetch(i, prefetch) is to call prefetch on the rows of entry i.
template <class T, bool kRepeats = false, class Fetch, class RowOf>
MASKOPS_INLINE void for_rows(int64_t count, int64_t width, bool fetches, Fetch fetch,
                             RowOf row_of) {
  const auto each = [&](int64_t ahead, auto prefetch, auto cover) MASKOPS_INLINE_LAMBDA {
    const int64_t fetched = fetches ? count : 0;
    for (int64_t i = 0; i < ahead && i < fetched; ++i) fetch(i, prefetch);
    for (int64_t i = 0; i < count; ++i) {
      if (i + ahead < fetched) fetch(i + ahead, prefetch);
      cover(row_of(i));
    }
  };
  const auto narrow = [&](auto columns) MASKOPS_INLINE_LAMBDA {
    each(2 * kAhead, prefetch_narrow_row,
         [=](auto row) MASKOPS_INLINE_LAMBDA { for_columns<T>(columns, row); });
  };
  // The narrowest rows cannot afford the branches between blocks.
  if (width == 2) return narrow(Step<2>());
  if (width == 3) return narrow(Step<3>());
  if (width == 4) return narrow(Step<4>());
  if (width == 8) return narrow(Step<8>());
  if (kRepeats && width > 4 && width < 8) {
    return each(2 * kAhead, prefetch_narrow_row, [=](auto row) MASKOPS_INLINE_LAMBDA {
      for_block<4>(0, row), for_block<4>(width - 4, row);
    });
  }
  if (width < kFullBlock<T>) return narrow(width & (kFullBlock<T> - 1));
  each(kAhead, prefetch_wide_row,
       [=](auto row) MASKOPS_INLINE_LAMBDA { for_columns<T>(width, row); });
}

// From here on, memcpy beats a loop: it need not read the lines that it overwrites.
inline constexpr int64_t kLongRowBytes = 4 << 10;

MASKOPS_INLINE const int32_t* first_index(const Lines& lines) {
  return reinterpret_cast<const int32_t*>(lines.index.data) + lines.index.ramp.first;
}

// Whether an index is in range, once a negative one has been counted from the end.
MASKOPS_INLINE bool resolve(int64_t& position, const IndexBlock& index) {
  if (__builtin_expect(uint64_t(position) < uint64_t(index.bound), true)) return true;
  if (uint64_t(position = from_front(position, index.wrap_by)) < uint64_t(index.bound)) return true;
  index.note_bad_index();
  return false;
}

}  // namespace maskops::cpu::MASKOPS_LEVEL
