// The loops of a scatter, for any functor of common/reductions.h.
#pragma once

#include "cpu/loops/gather.h"
#include "cpu/loops/rows.h"

namespace maskops::cpu::MASKOPS_LEVEL {

template <class R, bool kFew>
MASKOPS_INLINE typename R::Acc lift(typename R::Value value) {
  if constexpr (std::is_floating_point_v<typename R::Acc>) return widen<kFew>(value);
  return R::lift(value);
}

template <class R>
void clear(char* data, int64_t n) {
  auto* acc = reinterpret_cast<typename R::Acc*>(data);
  for (int64_t i = 0; i < n; ++i) acc[i] = R::identity();
}

template <class R>
void merge(char* data, const char* later_data, int64_t n) {
  auto* __restrict acc = reinterpret_cast<typename R::Acc*>(data);
  const auto* later = reinterpret_cast<const typename R::Acc*>(later_data);
  for (int64_t i = 0; i < n; ++i) acc[i] = R::combine(acc[i], later[i]);
}

[[gnu::noinline]] inline void locate_rows(int64_t* __restrict targets, int64_t* __restrict sources,
                                          const Entries& block, int64_t target_scale) {
  const Entries entries = block;
  for (int64_t i = 0; i < entries.count; ++i) targets[i] = entries.targets[i] * target_scale;
  if (entries.sources) return void(memcpy(sources, entries.sources, entries.count * 8));
  int64_t source = entries.first_source;
  for (int64_t i = 0; i < entries.count; ++i, source += entries.source_step) sources[i] = source;
}

// For rows that run backwards through the result: turns their sources round, a few at a time.
inline void combine_reversed(decltype(Combine::entries) forwards, int64_t item, char* data,
                             const Entries& entries, const Rows& rows) {
  constexpr int64_t kBytes = 8 << 10;
  alignas(64) char turned[kBytes];
  int64_t targets[kMostEntries], sources[kMostEntries];
  for (int64_t end = rows.width; end > 0; end -= kBytes / item) {
    const int64_t width = end < kBytes / item ? end : kBytes / item;
    const int64_t most = kBytes / (width * item);
    for (int64_t first = 0; first < entries.count; first += most) {
      const int64_t n = entries.count - first < most ? entries.count - first : most;
      for (int64_t i = 0; i < n; ++i) {
        targets[i] = entries.targets[first + i] - (end - 1);
        sources[i] = source_at(entries, first + i) + (end - 1) * rows.source_step;
      }
      gather(item, turned, rows.source, sources, n,
             {nullptr, width, 1, -rows.source_step, 1, entries.sources != nullptr});
      forwards(data, {targets, nullptr, 0, width, n}, {turned, width, 1, 1, 1, rows.far_targets});
    }
  }
}

template <class R>
void combine_entries(char* data, const Entries& block, const Rows& layout) {
  using Acc = typename R::Acc;
  using T = typename R::Value;
  const Entries entries = block;
  const Rows rows = layout;
  Acc* cells = reinterpret_cast<Acc*>(data);
  const T* values = reinterpret_cast<const T*>(rows.source);

  if (rows.width == 1) {
    const auto each = [&](auto source) {
      for (int64_t i = 0; i < entries.count; ++i) {
        Acc& cell = cells[entries.targets[i] * rows.target_scale];
        cell = R::combine(cell, lift<R, true>(values[source(i)]));
      }
    };
    if (entries.sources) return each([&](int64_t i) { return entries.sources[i]; });
    return each([&](int64_t i) { return entries.first_source + i * entries.source_step; });
  }

  if (rows.target_step == -1) {
    return combine_reversed(combine_entries<R>, sizeof(T), data, block, layout);
  }

  // Worked out beforehand, in vectors, as a narrow row takes no longer than finding it.
  int64_t located[2][kMostEntries];
  locate_rows(located[0], located[1], entries, rows.target_scale);
  const int64_t *targets = located[0], *sources = located[1];
  // Wide rows are fetched even in order, as the hardware stops at the end of each page.
  const bool wide = rows.width >= kFullBlock<T>, shuffled = entries.sources;
  const bool far = rows.far_targets, fetches = far || shuffled || wide;
  const int64_t source_bytes = rows.width * sizeof(T);
  const int64_t target_bytes = rows.width * sizeof(Acc);
  // The loops capture by value: any store might change what a reference refers to.
  const auto fetch = [=](int64_t i, auto prefetch) MASKOPS_INLINE_LAMBDA {
    if (shuffled) {
      prefetch(values + sources[i], source_bytes);
    } else if (wide) {
      prefetch_row<kL1>(values + sources[i], source_bytes);
    }
    if (far) prefetch(cells + targets[i], target_bytes);
  };
  const auto each = [&](auto target_step, auto source_step) {
    for_rows<T, std::is_same_v<R, Assign<T>>>(
        entries.count, rows.width, fetches, fetch, [=](int64_t i) {
          return [=, acc = cells + targets[i], row = values + sources[i]](int64_t w, auto few) {
            Acc& cell = acc[w * target_step];
            cell = R::combine(cell, lift<R, few>(row[w * source_step]));
          };
        });
  };
  if (rows.target_step == 1 && rows.source_step == 1) return each(Step<1>(), Step<1>());
  // Only overwrites are common enough, broadcast or strided, for code of their own.
  if constexpr (std::is_same_v<R, Assign<T>>) {
    if (rows.target_step == 1 && rows.source_step == 0) return each(Step<1>(), Step<0>());
    if (rows.source_step == 1) return each(rows.target_step, Step<1>());
  }
  for (int64_t i = 0; i < entries.count; ++i) {
    if (i + kAhead < entries.count) fetch(i + kAhead, prefetch_wide_row);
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
  const auto each = [&](int64_t stride, int64_t target_step, int64_t source_step, auto fetch) {
    const Ramp index = lines.index.ramp;
    const int32_t* indices = first_index(lines);
    const T* values = reinterpret_cast<const T*>(lines.values) + lines.source.first;
    Acc* cells = reinterpret_cast<Acc*>(data) + lines.target.first;
    for (int64_t row = 0; row < lines.rows; ++row) {
      if (index.row_step > lines.columns && row + kAhead < lines.rows) {
        prefetch_row(indices + kAhead * index.row_step, lines.columns * sizeof(*indices));
        prefetch_row(values + kAhead * lines.source.row_step, lines.columns * sizeof(T));
      }
#pragma GCC unroll 4
      for (int64_t i = 0; i < lines.columns; ++i) {
        fetch(cells + i * target_step, indices + i);
        int64_t position = indices[i];
        if (!resolve(position, lines.index)) continue;
        Acc& cell = cells[position * stride + i * target_step];
        cell = R::combine(cell, lift<R, true>(values[i * source_step]));
      }
      indices += index.row_step;
      values += lines.source.row_step;
      cells += lines.target.row_step;
    }
  };
  // The processor overlaps the misses of a short loop on a table in L2 well enough by itself.
  const bool fetches = lines.index.bound * lines.index.stride * sizeof(Acc) > (1 << 20);
  const auto no_fetch = [](const Acc*, const int32_t*) {};
  const int64_t stride = lines.index.stride, step = lines.target.column_step;
  if (!fetches && stride == 1 && step == 0) {
    if (lines.index.ramp.row_step == 0 && lines.target.row_step != 0)
      combine_in_fours<R>(data, lines);
    if (lines.source.column_step == 1) return each(1, 0, 1, no_fetch);
  }
  if (!fetches) return each(stride, step, lines.source.column_step, no_fetch);
  const Ramp index = lines.index.ramp;
  const int64_t ahead = index.row_step > lines.columns && step != 0 ? index.row_step : 2 * kAhead;
  const int32_t* end = first_index(lines) + (lines.rows - 1) * index.row_step + lines.columns;
  each(stride, step, lines.source.column_step, [=](const Acc* cells, const int32_t* at) {
    // As an integer, since the index has not been checked.
    if (end - at > ahead)
      prefetch_line((void*)(uintptr_t(cells) + at[ahead] * stride * sizeof(Acc)));
  });
}

template <class R>
inline constexpr Combine kCombine = {combine_entries<R>, combine_lines<R>};

// The same reduction of f32.
template <template <class...> class Reduction, class... Acc>
Reduction<float, Acc...> of_floats(Reduction<Half, Acc...>);

template <class R, class Acc = typename R::Acc, class T = typename R::Value>
MASKOPS_INLINE void finish_row(T* __restrict out, uint32_t* __restrict ties, int64_t step,
                               const Acc* __restrict acc, int64_t width, int64_t count,
                               bool include_self) {
  if constexpr (std::is_same_v<T, Half> && std::is_floating_point_v<Acc>) {
    for (; step == 1 && width >= kHalves; width -= kHalves, out += kHalves, acc += kHalves) {
      float own[kHalves];
      to_floats(own, out);
      finish_row<decltype(of_floats(R()))>(own, ties, 1, acc, kHalves, count, include_self);
      to_halves(out, own);
    }
  }
  const auto each = [=](int64_t i, auto) {
    const Acc total = include_self ? R::combine(R::lift(out[i * step]), acc[i]) : acc[i];
    out[i * step] = R::lower(total, count + include_self);
    if constexpr (kCountsTies<R>) ties[i * step] = uint32_t(total.ties);
  };
  // Converting halves one at a time, as in the tail of a plain loop, is slow.
  if constexpr (kIsHalf<T>) {
    if (step == 1) return for_columns<T>(width, each);
  }
  for (int64_t i = 0; i < width; ++i) each(i, 0);
}

template <class R>
void finish(const Finish& request) {
  const Finish f = request;
  auto* out = reinterpret_cast<typename R::Value*>(f.out);
  const auto* acc = reinterpret_cast<const typename R::Acc*>(f.acc);
  if (!f.counts) return finish_row<R>(out, f.ties, 1, acc, f.cells * f.width, 1, true);
  const auto offset_of = [=](int64_t cell) {
    return f.offsets ? f.offsets[cell] : cell * f.cell_step;
  };
  const auto each = [&](int64_t width, int64_t step) {
    for (int64_t cell = 0; cell < f.cells; ++cell) {
      if (f.offsets && cell + kAhead < f.cells) prefetch_line(out + f.offsets[cell + kAhead]);
      if (f.counts[cell] == 0) continue;
      const int64_t at = offset_of(cell);
      finish_row<R>(out + at, kCountsTies<R> ? f.ties + at : nullptr, step, acc + cell * width,
                    width, f.counts[cell], f.include_self);
    }
  };
  if (f.width == 1) return each(1, 1);
  f.column_step == 1 ? each(f.width, 1) : each(f.width, f.column_step);
}

template <class R, class T = typename R::Value>
inline constexpr ReduceLoops kLoopsOf = {
    .acc_bytes = sizeof(typename R::Acc),
    .accumulate = kCombine<R>,
    .in_place = std::is_same_v<typename R::Acc, T> && !std::is_same_v<R, Mean<T>>,
    .clear = clear<R>,
    .merge = merge<R>,
    .finish = finish<R>,
};

template <class R>
Reducer reducer_of(Tag<R>) {
  return {kLoopsOf<R>};
}

template <class T>
  requires(!std::is_same_v<Arithmetic<T>, Wide<Arithmetic<T>>>)
Reducer reducer_of(Tag<Sum<T>>) {
  return {kLoopsOf<Sum<T, Wide<Arithmetic<T>>>>, kLoopsOf<Sum<T, Arithmetic<T>>>};
}

inline Reducer reduce_loops(Reduce reduce, DType dtype, int64_t item, bool count_ties) {
  if (reduce != Reduce::kAssign) {
    return visit_reduction(reduce, dtype, count_ties, [](auto tag) { return reducer_of(tag); });
  }
  return visit_width(item, []<class T>(Tag<T>) {
    return Reducer{{.acc_bytes = sizeof(T), .accumulate = kCombine<Assign<T>>, .in_place = true}};
  });
}

inline void running_product(DType dtype, char* product_data, char* result, const Entries& entries,
                            const Rows& rows, bool reversed) {
  visit_inexact(dtype, [&]<class T>(Tag<T>) {
    if constexpr (!kIsHalf<T>) {
      for (int64_t turn = 0; turn < entries.count; ++turn) {
        const int64_t i = reversed ? entries.count - 1 - turn : turn,
                      source = source_at(entries, i);
        T* __restrict products =
            reinterpret_cast<T*>(product_data) + entries.targets[i] * rows.width;
        T* __restrict out = reinterpret_cast<T*>(result) + source;
        const T* __restrict factors = reinterpret_cast<const T*>(rows.source) + source;
        for (int64_t w = 0; w < rows.width; ++w) {
          const int64_t at = w * rows.source_step;
          out[at] = reversed ? out[at] * products[w] : products[w];
          products[w] = products[w] * factors[at];
        }
      }
    }
  });
}

}  // namespace maskops::cpu::MASKOPS_LEVEL
