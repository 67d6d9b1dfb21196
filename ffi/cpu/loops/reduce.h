// The loops that combine a block of entries into their targets, for any functor of
// common/reductions.h.
#pragma once

#include "cpu/loops/rows.h"
#include "cpu/loops/runs.h"
#include "cpu/loops/vectors.h"

namespace maskops::cpu::MASKOPS_LEVEL {

// In level.cc.
void gather(int64_t item, char* out, const char* x, const int64_t* targets, int64_t count,
            const RowLayout& rows);

inline constexpr int64_t kStagedBytes = 16 << 10;

// Some whole rows, or a part of one.
struct Stage {
  int64_t row, rows, column, columns;
};

// Covers `count` rows in order with visit(Stage), at most `room` elements at a time.
template <class Visit>
MASKOPS_INLINE void for_stages(int64_t count, int64_t width, int64_t room, Visit visit) {
  const auto smaller = [](int64_t a, int64_t b) { return a < b ? a : b; };
  const int64_t columns = smaller(width, room), rows = smaller(room / columns, kMostEntries);
  for (int64_t row = 0; row < count; row += rows) {
    for (int64_t column = 0; column < width; column += columns) {
      visit(Stage{row, smaller(rows, count - row), column, smaller(columns, width - column)});
    }
  }
}

// For rows that run backwards through the result: turns their sources round.
inline void combine_reversed(decltype(Combine::entries) forwards, int64_t item, char* data,
                             const Entries& entries, const RowLayout& rows) {
  alignas(64) char turned[kStagedBytes];
  int64_t targets[kMostEntries], sources[kMostEntries];
  for_stages(entries.count, rows.width, kStagedBytes / item, [&](Stage stage) {
    const int64_t last = stage.column + stage.columns - 1;
    for (int64_t i = 0; i < stage.rows; ++i) {
      targets[i] = target_of(entries, stage.row + i) - last;
      sources[i] = source_of(entries, stage.row + i) + last * rows.source_step;
    }
    gather(item, turned, rows.source, sources, stage.rows,
           {nullptr, stage.columns, 1, -rows.source_step, 1, entries.sources != nullptr});
    forwards(data, {targets, nullptr, 0, stage.columns, stage.rows},
             {turned, stage.columns, 1, 1, 1, rows.far_targets});
  });
}

// Combines value_of(i) into cell_of(i) for each i below `count`, in order.
template <class R, class CellOf, class ValueOf>
MASKOPS_INLINE void combine_each(int64_t count, bool fetches, CellOf cell_of, ValueOf value_of) {
  const auto combine = [=](int64_t i) MASKOPS_INLINE_LAMBDA {
    auto* cell = cell_of(i);
    *cell = R::combine(*cell, lift<R, true>(value_of(i)));
  };
  int64_t i = 0;
  if (fetches) {
    for (int64_t k = 0; k < kElementsAhead && k < count; ++k) prefetch_line<kL1>(cell_of(k));
    for (; i + kElementsAhead < count; ++i)
      prefetch_line<kL1>(cell_of(i + kElementsAhead)), combine(i);
  }
#pragma GCC unroll 2
  for (; i < count; ++i) combine(i);
}

template <class R>
MASKOPS_INLINE void combine_elements(typename R::Acc* cells, const Entries entries,
                                     const typename R::Value* values, bool far) {
  const auto in_steps = [=](int64_t i) {
    return values[entries.first_source + i * entries.source_step];
  };
  const auto listed = [=](int64_t i) { return cells + entries.targets[i]; };
  if (entries.sources) {
    return combine_each<R>(entries.count, far, listed,
                           [=](int64_t i) { return values[entries.sources[i]]; });
  }
  if (entries.targets) return combine_each<R>(entries.count, far, listed, in_steps);
  const RawIndices raw = entries.raw;
  cells += raw.first;
  if (!kIsCommon<R> || far || raw.stride != 1 || entries.source_step != 1) {
    return combine_each<R>(
        entries.count, far, [=](int64_t i) { return cells + raw.indices[i] * raw.stride; },
        in_steps);
  }
  // Between blocks the hardware loses both streams, so the next block is asked for along the way.
  constexpr int64_t kLine = 16;
  for (int64_t first = 0; first < entries.count; first += kLine) {
    const int32_t* indices = raw.indices + first;
    const auto* own = values + entries.first_source + first;
    prefetch_line<kL1>(indices + kMostEntries);
    prefetch_line<kL1>(own + kMostEntries);
    const auto cell_of = [=](int64_t i) { return cells + indices[i]; };
    const auto value_of = [=](int64_t i) { return own[i]; };
    if (entries.count - first < kLine)
      return combine_each<R>(entries.count - first, false, cell_of, value_of);
    combine_each<R>(kLine, false, cell_of, value_of);
  }
}

// Whether it has loops for narrow rows. Halves that are summed in a wider type go to widened.h.
template <class R>
inline constexpr bool kTakesNarrowRows =
    kIsTuned<R> && kIsHalf<typename R::Value> == kIsHalf<typename R::Acc>;

// A block of rows, each at its offset in `cells` and in `values`.
template <class R>
struct LocatedRows {
  typename R::Acc* cells;
  const typename R::Value* values;
  const int64_t *targets, *sources;
  int64_t count, width;
  bool fetches, long_source;
};

template <class R, class TargetStep, class SourceStep>
MASKOPS_INLINE void combine_rows(const LocatedRows<R> rows, TargetStep target_step,
                                 SourceStep source_step) {
  using T = typename R::Value;
  const int64_t row_bytes = rows.width * sizeof(*rows.cells), ahead = rows_ahead(row_bytes);
  const auto each = [=](auto width) MASKOPS_INLINE_LAMBDA {
    for (int64_t i = 0; i < rows.count; ++i) {
      const auto combine = [=, acc = rows.cells + rows.targets[i],
                            row = rows.values + rows.sources[i]](int64_t w,
                                                                 auto few) MASKOPS_INLINE_LAMBDA {
        acc[w * target_step] = R::combine(acc[w * target_step], lift<R, few>(row[w * source_step]));
      };
      const auto fetch = [=](int64_t w, auto count) MASKOPS_INLINE_LAMBDA {
        if (width < kFullBlock<T> && !rows.fetches) return;
        prefetch_block<count>(rows.cells + rows.targets[i + ahead] + w * target_step, target_step);
        if (source_step == 0) return;
        const T* later = rows.values + rows.sources[i + ahead] + w;
        count > 1 && rows.long_source ? prefetch_block<count, kL2>(later)
                                      : prefetch_block<count>(later);
      };
      for_columns<T>(width, combine, fetch);
    }
  };
  for (int64_t i = 0; i < ahead && rows.fetches; ++i)
    prefetch_row<kL1>(rows.cells + rows.targets[i], row_bytes);
  // The narrowest rows cannot afford the branches between blocks.
  if constexpr (kTakesNarrowRows<R>) {
    if (rows.width == 2) return each(Step<2>());
    if (rows.width == 3) return each(Step<3>());
    if (rows.width == 4) return each(Step<4>());
  }
  if constexpr (kIsTuned<R>) {
    if (rows.width == 8) return each(Step<8>());
    if (rows.width == 16) return each(Step<16>());
  }
  each(rows.width);
}

// For dense rows that follow each other in the source, and that raw indices number. They take no
// longer to combine than to locate.
template <class R, int kWidth>
void combine_tiny_rows(typename R::Acc* cells, const int32_t* indices,
                       const typename R::Value* values, int64_t count, bool far) {
  const auto combine = [=](int64_t i) MASKOPS_INLINE_LAMBDA {
    for_columns<typename R::Value>(
        Step<kWidth>(), [acc = cells + int64_t{indices[i]} * kWidth, row = values + i * kWidth](
                            int64_t w, auto) { acc[w] = R::combine(acc[w], R::lift(row[w])); });
  };
  constexpr int64_t kTogether = 4;  // rows of f32 that fill at most a cache line
  int64_t i = 0;
  for (; i + kTogether <= count; i += kTogether) {
    prefetch_line<kL1>(values + (i + kElementsAhead) * kWidth);
    const bool fetches = far && i + kRowsAhead + kTogether <= count;
#pragma GCC unroll 4
    for (int64_t k = i; k < i + kTogether; ++k) {
      if (fetches) prefetch_line<kL1>(cells + int64_t{indices[k + kRowsAhead]} * kWidth);
      combine(k);
    }
  }
  for (; i < count; ++i) combine(i);
}

// The same for wider rows that are in the cache, where each prefetch would only delay a load.
template <class R>
[[gnu::noinline]] void combine_cached_rows(typename R::Acc* cells, const int32_t* indices,
                                           const typename R::Value* values, int64_t count,
                                           int64_t any_width) {
  const auto each = [=](auto width) MASKOPS_INLINE_LAMBDA {
    for (int64_t i = 0; i < count; ++i) {
      for_columns<typename R::Value>(
          width, [acc = cells + indices[i] * width, row = values + i * width](int64_t w, auto few)
                     MASKOPS_INLINE_LAMBDA { acc[w] = R::combine(acc[w], lift<R, few>(row[w])); });
    }
  };
  any_width == 8 ? each(Step<8>()) : any_width == 16 ? each(Step<16>()) : each(any_width);
}

// For dense rows that two blocks of kCount columns more than cover. Both are read before either is
// written, so the columns that they share get the same result twice.
template <class R, int kCount, class SourceStep>
MASKOPS_INLINE void combine_overlapping(const LocatedRows<R> rows, SourceStep source_step) {
  const int64_t last = rows.width - kCount;
  for (int64_t i = 0; i < rows.count; ++i) {
    const auto* later = rows.cells + rows.targets[i + kRowsAhead];
    prefetch_narrow_row(later, rows.width * sizeof(*later));
    prefetch_line<kL1>(rows.values + rows.sources[i + kRowsAhead]);
    auto* acc = rows.cells + rows.targets[i];
    const auto* row = rows.values + rows.sources[i];
    if constexpr (sizeof(*acc) == 8) {
      // The sum for a mean. Compilers would write its tail in narrower vectors than they read.
      using Wide = Vector<typename R::Acc, kCount>;
      const auto sum = [=](int64_t w) MASKOPS_INLINE_LAMBDA {
        return load_lanes<kCount>(acc + w) +
               __builtin_convertvector(load_lanes<kCount>(row + w), Wide);
      };
      const Wide head = sum(0), tail = sum(last);
      store_lanes(acc, head), store_lanes(acc + last, tail);
    } else {
      typename R::Acc tail[kCount];
      const auto combined = [=](int64_t w) {
        return R::combine(acc[w], R::lift(row[w * source_step]));
      };
      for_block<kCount>(0, [&](int64_t w, auto) { tail[w] = combined(last + w); });
      for_block<kCount>(0, [&](int64_t w, auto) { acc[w] = combined(w); });
      for_block<kCount>(0, [&](int64_t w, auto) { acc[last + w] = tail[w]; });
    }
  }
}

template <class R, class SourceStep>
MASKOPS_INLINE void combine_into_dense_rows(const LocatedRows<R> rows, SourceStep source_step,
                                            bool has_runs) {
  if constexpr (kTakesNarrowRows<R> && sizeof(typename R::Value) <= 4 && !kCountsTies<R>) {
    // A row that was just written in overlapping blocks is slow to read again.
    const int64_t width = has_runs ? 0 : rows.width;
    if (width > 4 && width < 8) return combine_overlapping<R, 4>(rows, source_step);
    if (width > 8 && width < 16) return combine_overlapping<R, 8>(rows, source_step);
  }
  combine_rows(rows, Step<1>(), source_step);
}

template <class R>
void combine_entries(char* data, const Entries& block, const RowLayout& layout) {
  using Acc = typename R::Acc;
  using T = typename R::Value;
  const Entries entries = block;
  const RowLayout rows = layout;
  Acc* cells = reinterpret_cast<Acc*>(data);
  const T* values = reinterpret_cast<const T*>(rows.source);

  if (rows.width == 1) return combine_elements<R>(cells, entries, values, rows.far_targets);

  if (rows.target_step == -1) {
    return combine_reversed(combine_entries<R>, sizeof(T), data, block, layout);
  }

  if constexpr (kTakesNarrowRows<R> && (sizeof(Acc) == sizeof(T) || std::is_same_v<Acc, double>)) {
    const RawIndices raw = entries.raw;
    if (!entries.targets && !entries.sources && rows.target_step == 1 && rows.source_step == 1 &&
        entries.source_step == rows.width && raw.stride * rows.target_scale == rows.width) {
      Acc* table = cells + raw.first * rows.target_scale;
      const T* first = values + entries.first_source;
      if (rows.width <= 4) {
        const auto each = rows.width == 2   ? combine_tiny_rows<R, 2>
                          : rows.width == 3 ? combine_tiny_rows<R, 3>
                                            : combine_tiny_rows<R, 4>;
        return each(table, raw.indices, first, entries.count, rows.far_targets);
      }
      if (rows.is_cached && (rows.width == 8 || rows.width >= 16))
        return combine_cached_rows<R>(table, raw.indices, first, entries.count, rows.width);
    }
  }

  Offsets targets, sources;
  locate_targets(targets, entries, rows.target_scale);
  locate_sources(sources, entries, 0, entries.count);
  const bool fetches = rows.far_targets || entries.sources;
  const LocatedRows<R> located = {cells,         values,     targets, sources,
                                  entries.count, rows.width, fetches, rows.long_source};
  if (rows.target_step == 1 && rows.source_step == 1)
    return combine_into_dense_rows(located, Step<1>(), rows.has_runs);
  // Only overwrites are common enough, broadcast or strided, for code of their own.
  if constexpr (std::is_same_v<R, Assign<T>>) {
    if (rows.target_step == 1 && rows.source_step == 0)
      return combine_into_dense_rows(located, Step<0>(), false);
    if (rows.source_step == 1) return combine_rows(located, rows.target_step, Step<1>());
  }
  for (int64_t i = 0; i < entries.count; ++i) {
    if (fetches) {
      prefetch_row(cells + targets[i + kAhead], rows.width * sizeof(Acc));
      prefetch_row(values + sources[i + kAhead], rows.width * rows.source_step * sizeof(T));
    }
    Acc* acc = cells + targets[i];
    const T* row = values + sources[i];
    if (rows.target_step == 1 && rows.source_step == 0) {
      const Acc value = R::lift(*row);
      for (int64_t w = 0; w < rows.width; ++w) acc[w] = R::combine(acc[w], value);
      continue;
    }
#pragma GCC unroll 4
    for (int64_t w = 0; w < rows.width; ++w, acc += rows.target_step, row += rows.source_step) {
      *acc = R::combine(*acc, lift<R, true>(*row));
    }
  }
}

}  // namespace maskops::cpu::MASKOPS_LEVEL
