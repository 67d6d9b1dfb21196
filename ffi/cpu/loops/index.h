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

// Sets out[i] to place(i, position) for n indices, `step` apart.
template <class I, class Place>
MASKOPS_INLINE int64_t place_indices(int64_t* out, const I* indices, int64_t n, int64_t step,
                                     int64_t bound, int64_t wrap_by, Place place) {
  int64_t all = 0;
  for (int64_t i = 0; i < n; ++i) {
    const int64_t position = from_front(int64_t(indices[i * step]), wrap_by);
    // Unsigned, since a bad position may overflow before it is replaced.
    const int64_t target = int64_t(place(i, uint64_t(position)));
    all |= out[i] = uint64_t(position) < uint64_t(bound) ? target : kDropped;
  }
  return all;
}

MASKOPS_INLINE bool are_below(const int32_t* indices, int64_t n, int64_t bound) {
  uint32_t highest = 0;  // as which a negative one counts
  for (int64_t i = 0; i < n; ++i) {
    highest = uint32_t(indices[i]) > highest ? uint32_t(indices[i]) : highest;
  }
  return highest <= INT32_MAX && highest < bound;
}

template <class I>
bool add_typed_index(int64_t* targets, int64_t rows, int64_t columns, const IndexBlock block,
                     const Ramp* base) {
  const int64_t wrap_by = std::is_signed_v<I> ? block.wrap_by : 0;  // known when compiled
  const I* indices = reinterpret_cast<const I*>(block.data) + block.ramp.first;
  const uint64_t stride = block.stride;
  const auto place_run = [&](int64_t* out, const I* from, int64_t n, int64_t step, auto place) {
    return place_indices(out, from, n, step, block.bound, wrap_by, place);
  };
  if (base && rows == 1 && base->column_step == 0 && block.ramp.column_step == 1) {
    if constexpr (std::is_same_v<I, int32_t>) {
      if (stride <= UINT32_MAX && are_below(indices, columns, block.bound)) {
        return scale_indices(targets, {indices, base->first, block.stride}, columns), false;
      }
    }
    const auto place = [=, first = base->first](int64_t, uint64_t at) {
      return first + at * stride;
    };
    return place_run(targets, indices, columns, 1, place) < 0;
  }
  if (base) write_ramp(targets, rows, columns, *base);
  if (block.ramp.row_step == columns * block.ramp.column_step) {
    columns *= rows;
    rows = 1;
  }
  int64_t all = 0;
  for (int64_t row = 0; row < rows; ++row, targets += columns) {
    const I* from = indices + row * block.ramp.row_step;
    const auto place = [=](int64_t i, uint64_t at) { return targets[i] + at * stride; };
    all |= block.ramp.column_step == 1
               ? place_run(targets, from, columns, 1, place)
               : place_run(targets, from, columns, block.ramp.column_step, place);
  }
  return all < 0;
}

inline bool add_index(DType dtype, int64_t* targets, int64_t rows, int64_t columns,
                      const IndexBlock& block, const Ramp* base) {
  return visit_integer(dtype, [&]<class I>(Tag<I>) {
    return add_typed_index<I>(targets, rows, columns, block, base);
  });
}

}  // namespace maskops::cpu::MASKOPS_LEVEL
