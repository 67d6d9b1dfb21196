// Loops that read index arrays.
#pragma once

#include "cpu/loops/rows.h"

namespace maskops::cpu::MASKOPS_LEVEL {

inline Extremes extremes(DType dtype, const char* data, int64_t n) {
  return visit_integer(dtype, [&]<class I>(Tag<I>) {
    const I* values = reinterpret_cast<const I*>(data);
    I lowest = values[0], highest = values[0];
    for (int64_t i = 0; i < n; ++i) {
      lowest = values[i] < lowest ? values[i] : lowest;
      highest = values[i] > highest ? values[i] : highest;
    }
    return Extremes{lowest, highest};
  });
}

inline void write_ramp(int64_t* out, int64_t rows, int64_t columns, Ramp ramp) {
  // Eight rows fill whole vectors, however short they are, and later ones follow from them.
  constexpr int64_t kPeriod = 8;
  for (int64_t row = 0; row < rows && row < kPeriod; ++row) {
    int64_t value = ramp.first + row * ramp.row_step;
    for (int64_t i = 0; i < columns; ++i, value += ramp.column_step) out[row * columns + i] = value;
  }
  for (int64_t row = kPeriod; row < rows; row += kPeriod) {
    const int64_t n = (rows - row < kPeriod ? rows - row : kPeriod) * columns;
    MASKOPS_INDEPENDENT
    for (int64_t i = 0; i < n; ++i) out[row * columns + i] = out[i] + row * ramp.row_step;
  }
}

MASKOPS_INLINE bool are_below(const int32_t* indices, int64_t n, int64_t bound) {
  uint32_t highest = 0;  // as which a negative one counts
  for (int64_t i = 0; i < n; ++i) {
    highest = uint32_t(indices[i]) > highest ? uint32_t(indices[i]) : highest;
  }
  return highest <= INT32_MAX && highest < bound;
}

inline bool widen_ids(int64_t* __restrict out, const char* data, int64_t item, int64_t step,
                      int64_t n, int64_t bound) {
  uint64_t signs = 0;
  const auto each = [&]<class Id>(Tag<Id>, auto step) MASKOPS_INLINE_LAMBDA {
    for (int64_t i = 0; i < n; ++i) {
      const uint64_t id = out[i] = reinterpret_cast<const Id*>(data)[i * step];
      signs |= id | (bound - 1 - id);
    }
  };
  item == 8   ? each(Tag<int64_t>(), step)
  : step == 1 ? each(Tag<int32_t>(), Step<1>())
              : each(Tag<int32_t>(), Step<2>());
  return int64_t(signs) >= 0;
}

inline constexpr int kRepeatedTogether = 8;

// The block's indices, one after another: where they are, or else in `copy`, which needs room for
// kRepeatedTogether more.
template <class I>
MASKOPS_INLINE const I* dense_indices(I* __restrict copy, int64_t rows, int64_t columns,
                                      const IndexBlock& block) {
  const auto [first, row_step, column_step] = block.ramp;
  const I* indices = reinterpret_cast<const I*>(block.data) + first;
  const int64_t n = rows * columns;
  if (column_step == 1 && (rows == 1 || row_step == columns)) {
    // The next block's, as the hardware loses their stream between blocks.
    prefetch_row(indices + n, n * sizeof(I));
    return indices;
  }
  if (row_step == 0 && column_step == 1) {
    memcpy(copy, indices, columns * sizeof(I));
    for (int64_t done = columns; done < n; done *= 2)
      memcpy(copy + done, copy, (done < n - done ? done : n - done) * sizeof(I));
    return copy;
  }
  if (column_step == 0) {
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t i = 0; i < columns; i += kRepeatedTogether) {
        for_block<kRepeatedTogether>(
            row * columns + i,
            [=, index = indices[row * row_step]](int64_t at, auto) { copy[at] = index; });
      }
    }
    return copy;
  }
  // Many short rows are copied column by column.
  const auto each = [=](int64_t lines, int64_t line_step, int64_t from_line_step, int64_t length,
                        int64_t step, int64_t from_step) MASKOPS_INLINE_LAMBDA {
    for (int64_t line = 0; line < lines; ++line) {
      I* to = copy + line * line_step;
      const I* from = indices + line * from_line_step;
#pragma GCC unroll 4
      for (int64_t i = 0; i < length; ++i) to[i * step] = from[i * from_step];
    }
  };
  columns >= 16 || columns >= rows ? each(rows, columns, row_step, columns, 1, column_step)
                                   : each(columns, 1, column_step, rows, columns, row_step);
  return copy;
}

template <class I>
bool add_typed_index(int64_t* __restrict targets, int64_t rows, int64_t columns,
                     const IndexBlock block, const Ramp* base) {
  alignas(64) I copy[kMostEntries + kRepeatedTogether];
  const I* indices = dense_indices(copy, rows, columns, block);
  const int64_t n = rows * columns;
  const uint64_t stride = block.stride;
  // Calls add(base_of), with what each target has before this index is added.
  const auto with_base = [=](auto add) MASKOPS_INLINE_LAMBDA {
    if (base && base->column_step == 0 && (rows == 1 || base->row_step == 0)) {
      return add([first = base->first](int64_t) { return first; });
    }
    if (base) write_ramp(targets, rows, columns, *base);
    return add([=](int64_t i) { return targets[i]; });
  };
  if constexpr (sizeof(I) == 4) {
    if (block.bound * stride <= UINT32_MAX &&
        are_below(reinterpret_cast<const int32_t*>(indices), n, block.bound)) {
      // Most instruction sets have no product of 64-bit vectors.
      return with_base([=, narrow = uint32_t(stride)](auto base_of) {
        for (int64_t i = 0; i < n; ++i) targets[i] = base_of(i) + uint32_t(indices[i]) * narrow;
        return false;
      });
    }
  }
  const int64_t wrap_by = std::is_signed_v<I> ? block.wrap_by : 0;  // known when compiled
  return with_base([=](auto base_of) {
    int64_t all = 0;
    for (int64_t i = 0; i < n; ++i) {
      // Unsigned, since a bad position may overflow before it is replaced.
      const uint64_t position = from_front(int64_t(indices[i]), wrap_by);
      const int64_t target = int64_t(base_of(i) + position * stride);
      all |= targets[i] = position < uint64_t(block.bound) ? target : kDropped;
    }
    return all < 0;
  });
}

inline bool add_index(DType dtype, int64_t* targets, int64_t rows, int64_t columns,
                      const IndexBlock& block, const Ramp* base) {
  return visit_integer(dtype, [&]<class I>(Tag<I>) {
    return add_typed_index<I>(targets, rows, columns, block, base);
  });
}

}  // namespace maskops::cpu::MASKOPS_LEVEL
