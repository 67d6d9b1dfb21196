// The loops of a gather. Only level.cc includes them.
#pragma once

#include "cpu/loops/rows.h"

namespace maskops::cpu::MASKOPS_LEVEL {

template <class T>
void gather_rows(T* __restrict out, const T* x, const int64_t* targets, int64_t count,
                 const RowLayout& rows) {
  const int64_t width = rows.width, x_step = rows.target_step;
  int64_t all = 0;
  for (int64_t i = 0; i < count; ++i) all |= targets[i];
  if (width == 1 && all >= 0) {
#pragma GCC unroll 8
    for (int64_t i = 0; i < count; ++i) out[i] = x[targets[i]];
    return;
  }
  if (width == 1) {
    for (int64_t i = 0; i < count; ++i) out[i] = targets[i] < 0 ? T{} : x[targets[i]];
    return;
  }
  const auto copy = [=](auto step, bool fetches) {
    const int64_t lowest = step < 0 ? (width - 1) * step : 0;
    const int64_t bytes = ((step < 0 ? -lowest : (width - 1) * step) + 1) * sizeof(T);
    for_rows<T, true>(
        count, width, fetches,
        [=](int64_t i, auto prefetch) { prefetch(x + targets[i] + lowest, bytes); },
        [=](int64_t i) {
          return [=, to = out + i * width, row = x + targets[i]](int64_t w, auto) {
            to[w] = row[w * step];
          };
        });
  };
  if (all >= 0 && (x_step != 1 || width * sizeof(T) < kLongRowBytes)) {
    if (x_step == 1) return copy(Step<1>(), rows.far_targets);
    if (x_step == -1) return copy(Step<-1>(), rows.far_targets);
    return copy(x_step, rows.far_targets);
  }
  for (int64_t i = 0; i < count; ++i, out += width) {
    if (targets[i] < 0) {
      memset(out, 0, width * sizeof(T));
    } else if (const T* row = x + targets[i]; x_step == 1) {
      memcpy(out, row, width * sizeof(T));
    } else {
      for (int64_t w = 0; w < width; ++w) out[w] = row[w * x_step];
    }
  }
}

void gather(int64_t item, char* out, const char* x, const int64_t* targets, int64_t count,
            const RowLayout& rows) {
  visit_width(item, [&]<class T>(Tag<T>) {
    gather_rows(reinterpret_cast<T*>(out), reinterpret_cast<const T*>(x), targets, count, rows);
  });
}

inline void gather_lines(int64_t item, char* result, const char* x, const Lines& block) {
  visit_width(item, [=, lines = block]<class T>(Tag<T>) {
    const auto each = [&](int64_t stride, int64_t step) {
      T* out = reinterpret_cast<T*>(result) + lines.source.first;
      const T* cells = reinterpret_cast<const T*>(x) + lines.target.first;
      const int32_t* indices = first_index(lines);
      for (int64_t row = 0; row < lines.rows; ++row) {
        if (lines.source.row_step > lines.columns && row + kAhead < lines.rows) {
          prefetch_row(indices + kAhead * lines.index.ramp.row_step,
                       lines.columns * sizeof(*indices));
          prefetch_row(out + kAhead * lines.source.row_step, lines.columns * sizeof(T));
        }
#pragma GCC unroll 4
        for (int64_t i = 0; i < lines.columns; ++i) {
          int64_t position = indices[i];
          out[i] = resolve(position, lines.index) ? cells[position * stride + i * step] : T{};
        }
        out += lines.source.row_step;
        cells += lines.target.row_step;
        indices += lines.index.ramp.row_step;
      }
    };
    const bool simple = lines.index.stride == 1 && lines.target.column_step == 0;
    simple ? each(1, 0) : each(lines.index.stride, lines.target.column_step);
  });
}

inline void keep_ties(DType dtype, char* result, const char* share_data, const char* best_data,
                      const char* update_data, int64_t n) {
  visit_float(dtype, [=]<class T>(Tag<T>) {
    T* out = reinterpret_cast<T*>(result);
    const T* shares = reinterpret_cast<const T*>(share_data);
    const T* best = reinterpret_cast<const T*>(best_data);
    const T* updates = reinterpret_cast<const T*>(update_data);
    MASKOPS_INDEPENDENT
    for (int64_t i = 0; i < n; ++i) {
      const T share = shares[i];
      out[i] = ties_with(updates[i], best[i]) ? share : T{};
    }
  });
}

inline void keep_tied_rows(DType dtype, char* result, const char* share_data, const char* best_data,
                           const char* update_data, const int64_t* targets, int64_t count,
                           int64_t following, int64_t width) {
  visit_float(dtype, [=]<class T>(Tag<T>) {
    const T* shares = reinterpret_cast<const T*>(share_data);
    const T* best = reinterpret_cast<const T*>(best_data);
    const int64_t ahead = rows_ahead(2 * width * sizeof(T));
    for (int64_t i = 0; i < count; ++i) {
      T* out = reinterpret_cast<T*>(result) + i * width;
      const T* updates = reinterpret_cast<const T*>(update_data) + i * width;
      const int64_t at = targets[i];
      if (at < 0) {
        memset(out, 0, width * sizeof(T));
        continue;
      }
      const bool is_known = i + ahead < count + following;
      const int64_t later = is_known && targets[i + ahead] >= 0 ? targets[i + ahead] : at;
      for_columns<T>(
          width,
          [=](int64_t w, auto) MASKOPS_INLINE_LAMBDA {
            const T share = shares[at + w];
            out[w] = ties_with(updates[w], best[at + w]) ? share : T{};
          },
          [=](int64_t w, auto n) MASKOPS_INLINE_LAMBDA {
            prefetch_block<n>(shares + later + w);
            prefetch_block<n>(best + later + w);
            prefetch_block<n>(updates + ahead * width + w);
          });
    }
  });
}

}  // namespace maskops::cpu::MASKOPS_LEVEL
