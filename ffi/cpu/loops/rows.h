// What the loops of scatters and gathers share.
#pragma once

#include "cpu/loops.h"
#include "cpu/loops/halves.h"
#include "cpu/prefetch.h"

namespace maskops::cpu::MASKOPS_LEVEL {

// Rows come in no order that the hardware could foresee, so loops fetch this many entries ahead.
inline constexpr int64_t kAhead = 16;

inline constexpr auto prefetch_wide_row = [](const void* row, int64_t bytes)
                                              MASKOPS_INLINE_LAMBDA { prefetch_row(row, bytes); };

// Without a loop, whose length would change from one row to the next.
inline constexpr auto prefetch_narrow_row = [](const void* row,
                                               int64_t bytes) MASKOPS_INLINE_LAMBDA {
  prefetch_line(row);
  prefetch_line(static_cast<const char*>(row) + bytes - 1);
};

// A step that the compiler knows.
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

template <class T, class Each>
MASKOPS_INLINE void for_columns(int64_t width, Each each) {
  int64_t i = 0;
  for (; i + kFullBlock<T> <= width; i += kFullBlock<T>) for_block<kFullBlock<T>>(i, each);
  if (i == width) return;
  if (kFullBlock<T> > 16 && width & 16) for_block<16>(i, each), i += 16;
  if (width & 8) for_block<8>(i, each), i += 8;
  if (width & 4) for_block<4>(i, each), i += 4;
  if (width & 2) for_block<2>(i, each), i += 2;
  if (width & 1) for_block<1>(i, each);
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
  const auto narrow = [&](int64_t columns) MASKOPS_INLINE_LAMBDA {
    each(2 * kAhead, prefetch_narrow_row,
         [=](auto row) MASKOPS_INLINE_LAMBDA { for_columns<T>(columns, row); });
  };
  // The narrowest rows cannot afford the branches between blocks.
  if (width == 2) return narrow(2);
  if (width == 3) return narrow(3);
  if (width == 4) return narrow(4);
  if (width == 8) return narrow(8);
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
  if (index.wrap && uint64_t(position += index.bound) < uint64_t(index.bound)) return true;
  index.note_bad_index();
  return false;
}

MASKOPS_INLINE int64_t source_at(const Entries& entries, int64_t i) {
  return entries.sources ? entries.sources[i] : entries.first_source + i * entries.source_step;
}

}  // namespace maskops::cpu::MASKOPS_LEVEL
