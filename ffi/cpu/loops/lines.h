// The loops of a scatter that reads its indices as they are, for any functor of
// common/reductions.h.
#pragma once

#include "cpu/loops/runs.h"

namespace maskops::cpu::MASKOPS_LEVEL {

// Takes rows off the front of lines that share their indices, four at a time: each index is then
// read once, and updates of a hot cell need not wait for each other.
template <class R>
MASKOPS_INLINE void combine_in_fours(char* data, Lines& lines) {
  const int32_t* indices = first_index(lines);
  const int64_t target_step = lines.target.row_step, source_step = lines.source.row_step;
  for (; lines.rows >= 4; lines.rows -= 4) {
    auto* cells = reinterpret_cast<typename R::Acc*>(data) + lines.target.first;
    const auto* values =
        reinterpret_cast<const typename R::Value*>(lines.values) + lines.source.first;
    for (int64_t i = 0; i < lines.columns; ++i, values += lines.source.column_step) {
      int64_t position = indices[i];
      if (!resolve(position, lines.index)) continue;
#pragma GCC unroll 4
      for (int row = 0; row < 4; ++row) {
        auto& cell = cells[position + row * target_step];
        cell = R::combine(cell, lift<R, true>(values[row * source_step]));
      }
    }
    lines.target.first += 4 * target_step;
    lines.source.first += 4 * source_step;
  }
}

template <class R>
void combine_lines(char* data, const Lines& block) {
  using Acc = typename R::Acc;
  using T = typename R::Value;
  Lines lines = block;
  // The processor overlaps the misses of a short loop on a table in L2 well enough by itself.
  const bool fetches = lines.index.bound * lines.index.stride * sizeof(Acc) > kCoreCacheBytes;
  const int64_t stride = lines.index.stride, step = lines.target.column_step;
  const Ramp index = lines.index.ramp;
  const bool is_simple = stride == 1 && step == 0;
  if constexpr (kIsTuned<R>) {
    if (!fetches && is_simple && index.row_step == 0 && lines.target.row_step != 0)
      combine_in_fours<R>(data, lines);
  }
  const bool is_strip = index.row_step > lines.columns;
  const int64_t ahead = is_strip && step != 0 ? index.row_step : kElementsAhead;
  const auto each = [&](int64_t stride, int64_t target_step,
                        int64_t source_step) MASKOPS_INLINE_LAMBDA {
    const int32_t* indices = first_index(lines);
    const T* values = reinterpret_cast<const T*>(lines.values) + lines.source.first;
    Acc* cells = reinterpret_cast<Acc*>(data) + lines.target.first;
    const auto combine = [&](int64_t i) MASKOPS_INLINE_LAMBDA {
      int64_t position = indices[i];
      if (!resolve(position, lines.index)) return;
      Acc& cell = cells[position * stride + i * target_step];
      cell = R::combine(cell, lift<R, true>(values[i * source_step]));
    };
    for (int64_t row = 0; row < lines.rows; ++row) {
      if (is_strip && row + kAhead < lines.rows) {
        prefetch_row(indices + kAhead * index.row_step, lines.columns * sizeof(*indices));
        prefetch_row(values + kAhead * lines.source.row_step, lines.columns * sizeof(T));
      }
      int64_t i = 0;
      if (fetches) {
        const int64_t known = (lines.rows - 1 - row) * index.row_step + lines.columns - ahead;
        for (const int64_t end = known < lines.columns ? known : lines.columns; i < end; ++i) {
          // The address is an integer, since the index is unchecked and may point outside the
          // array.
          const uintptr_t offset = indices[i + ahead] * uintptr_t(stride) + i * target_step;
          prefetch_line<kL1>(reinterpret_cast<void*>(uintptr_t(cells) + offset * sizeof(Acc)));
          combine(i);
        }
      }
#pragma GCC unroll 4
      for (; i < lines.columns; ++i) combine(i);
      indices += index.row_step;
      values += lines.source.row_step;
      cells += lines.target.row_step;
    }
  };
  if constexpr (kIsTuned<R>) {
    if (is_simple && lines.source.column_step == 1) return each(1, 0, 1);
  }
  if constexpr (std::is_same_v<R, Sum<uint32_t>> || std::is_same_v<R, Sum<uint64_t>>) {
    if (is_simple && lines.source.column_step == 0) return each(1, 0, 0);  // counting
  }
  each(stride, step, lines.source.column_step);
}

}  // namespace maskops::cpu::MASKOPS_LEVEL
