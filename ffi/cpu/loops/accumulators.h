// Clears and merges a scatter's accumulators, and writes them into the result.
#pragma once

#include "cpu/loops/reduce.h"

namespace maskops::cpu::MASKOPS_LEVEL {

// From this width on, a row is written by itself.
inline constexpr int64_t kLeastFinishedRow = 16;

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

// The same reduction of f32.
template <template <class...> class Reduction, class T, class... Acc>
Reduction<float, Acc...> of_floats(Reduction<T, Acc...>);
template <class T, bool kMax>
TiedExtremum<float, kMax> of_floats(TiedExtremum<T, kMax>);

// The most elements that are converted or gathered at a time.
inline constexpr int64_t kFinishedElements = 1024;

// Whether it is finished by the loops of f32. Compilers would not vectorise most of its own.
template <class R>
inline constexpr bool kFinishesWidened = kIsHalf<typename R::Value> && !kIsHalf<typename R::Acc> &&
                                         !std::is_same_v<R, Sum<BFloat, float>>;

// For neighbouring elements that have had `count` updates each.
template <class R, class Acc = typename R::Acc, class T = typename R::Value>
MASKOPS_INLINE void finish_row(T* __restrict out, uint32_t* __restrict ties,
                               const Acc* __restrict acc, int64_t width, int64_t count,
                               bool include_self) {
  if constexpr (kFinishesWidened<R>) {
    for_stages(1, width, kFinishedElements, [=](Stage stage) {
      alignas(64) float own[kFinishedElements];
      const int64_t at = stage.column;
      to_floats(own, out + at, stage.columns);
      finish_row<decltype(of_floats(R()))>(own, kCountsTies<R> ? ties + at : nullptr, acc + at,
                                           stage.columns, count, include_self);
      to_halves(out + at, own, stage.columns);
    });
  } else {
    const auto each = [=](int64_t i, auto) {
      const Acc total = include_self ? R::combine(R::lift(out[i]), acc[i]) : acc[i];
      out[i] = R::lower(total, count + include_self);
      if constexpr (kCountsTies<R>) ties[i] = uint32_t(total.ties);
    };
    // Converting halves one at a time, as in the tail of a plain loop, is slow.
    if constexpr (kIsHalf<T>) return for_columns<T>(width, each);
    for (int64_t i = 0; i < width; ++i) each(i, 0);
  }
}

// The same with a count for each, on which a branch would often be mispredicted.
template <class R>
[[gnu::noinline]] void finish_elements(char* result, uint32_t* __restrict ties, const char* data,
                                       const int64_t* __restrict counts, int64_t n,
                                       bool include_self) {
  auto* __restrict out = reinterpret_cast<typename R::Value*>(result);
  if constexpr (kFinishesWidened<R>) {
    alignas(64) float own[kFinishedElements];
    alignas(64) typename R::Value values[kFinishedElements];
    to_floats(own, out, n);
    finish_elements<decltype(of_floats(R()))>(reinterpret_cast<char*>(own), ties, data, counts, n,
                                              include_self);
    to_halves(values, own, n);
    for (int64_t i = 0; i < n; ++i) {
      const auto before = out[i], after = values[i];
      out[i] = counts[i] == 0 ? before : after;
    }
  } else {
    const auto* __restrict acc = reinterpret_cast<const typename R::Acc*>(data);
    for (int64_t i = 0; i < n; ++i) {
      const auto own = out[i];
      const auto total = include_self ? R::combine(R::lift(own), acc[i]) : acc[i];
      const auto value = R::lower(total, counts[i] + (include_self | (counts[i] == 0)));
      out[i] = counts[i] == 0 ? own : value;
      if constexpr (kCountsTies<R>) ties[i] = counts[i] == 0 ? 1 : uint32_t(total.ties);
    }
  }
}

// For rows too narrow or too strided for vectors: many of them go through one loop over elements.
[[gnu::noinline]] inline void finish_together(const Finish& request, int64_t item,
                                              int64_t acc_bytes,
                                              decltype(&finish_elements<Sum<double>>) elements) {
  constexpr int64_t kSpread = 8;
  const Finish f = request;
  const bool is_dense =
      !f.offsets && f.cell_step == f.width && (f.width == 1 || f.column_step == 1);
  for_stages(f.cells, f.width, kFinishedElements, [&](Stage stage) {
    const int64_t n = stage.rows * stage.columns, first = stage.row * f.width + stage.column;
    alignas(64) int64_t spread[kFinishedElements + kSpread];
    for (int64_t row = 0; row < stage.rows && f.width > 1; ++row) {
      for (int64_t column = 0; column < stage.columns; column += kSpread) {
        for_block<kSpread>(
            row * stage.columns + column,
            [&, count = f.counts[stage.row + row]](int64_t i, auto) { spread[i] = count; });
      }
    }
    const auto finish_into = [&](char* out, uint32_t* ties) {
      elements(out, ties, f.acc + first * acc_bytes, f.width > 1 ? spread : f.counts + first, n,
               f.include_self);
    };
    if (is_dense) return finish_into(f.out + first * item, f.ties ? f.ties + first : nullptr);

    alignas(64) char values[kFinishedElements * sizeof(Complex<double>)];
    alignas(64) uint32_t ties[kFinishedElements];
    int64_t offsets[kMostEntries];
    // Cells may run backwards from `out`, but a negative offset would count as dropped.
    const int64_t lowest = f.offsets || f.cell_step > 0 ? 0 : (f.cells - 1) * f.cell_step;
    const int64_t origin = lowest + stage.column * f.column_step;
    for (int64_t i = 0; i < stage.rows; ++i)
      offsets[i] = f.offsets ? f.offsets[stage.row + i] : (stage.row + i) * f.cell_step - lowest;
    const auto put = [&](char* to, const void* from, int64_t bytes) {
      visit_width(bytes, [&]<class T>(Tag<T>) {
        combine_entries<Assign<T>>(
            to + origin * bytes, {offsets, nullptr, 0, stage.columns, stage.rows},
            {static_cast<const char*>(from), stage.columns, 1, f.column_step, 1});
      });
    };
    gather(item, values, f.out + origin * item, offsets, stage.rows,
           {nullptr, stage.columns, 1, f.column_step, 1});
    finish_into(values, ties);
    put(f.out, values, item);
    if (f.ties) put(reinterpret_cast<char*>(f.ties), ties, sizeof(*ties));
  });
}

template <class R>
void finish(const Finish& request) {
  const Finish f = request;
  auto* out = reinterpret_cast<typename R::Value*>(f.out);
  const auto* acc = reinterpret_cast<const typename R::Acc*>(f.acc);
  if constexpr (kIsTuned<R> && std::is_same_v<typename R::Acc, typename R::Value>) {
    if (f.offsets && f.width == 1) {  // gathering them would cost more than this arithmetic
      for (int64_t i = 0; i < f.cells; ++i) {
        auto& cell = out[f.offsets[i]];
        const auto total = f.include_self ? R::combine(cell, acc[i]) : acc[i];
        cell = R::lower(total, f.counts[i] + f.include_self);
      }
      return;
    }
  }
  if (f.counts && (f.width < kLeastFinishedRow || f.column_step != 1))
    return finish_together(f, sizeof(*out), sizeof(*acc), finish_elements<R>);
  const int64_t cells = f.counts ? f.cells : 1, width = f.counts ? f.width : f.cells * f.width;
  for (int64_t cell = 0; cell < cells; ++cell) {
    const int64_t count = f.counts ? f.counts[cell] : 1;
    const int64_t at = f.offsets ? f.offsets[cell] : cell * f.cell_step;
    if (count == 0) continue;
    finish_row<R>(out + at, kCountsTies<R> ? f.ties + at : nullptr, acc + cell * width, width,
                  count, f.include_self);
  }
}

}  // namespace maskops::cpu::MASKOPS_LEVEL
