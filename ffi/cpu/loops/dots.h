// The dot products of edges' rows.
#pragma once

#include "cpu/loops/rows.h"
#include "cpu/loops/vectors.h"

namespace maskops::cpu::MASKOPS_LEVEL {

// The sum of term(column, lanes) over n columns, in the same order on every level. It calls
// fetch(column) for each cache line's worth of them.
template <class Value, class Term, class Fetch>
MASKOPS_INLINE Value sum_columns(int64_t n, Term term, Fetch fetch) {
  Value total = {};
  int64_t i = 0;
  if constexpr (!kIsComplex<Value>) {
    constexpr int kLanes = 32 / sizeof(Value);
    if (n >= kLanes) {
      Vector<Value, kLanes> even = {}, odd = {};
      for (; i + 2 * kLanes <= n; i += 2 * kLanes) {
        fetch(i);
        even += term(i, Step<kLanes>()), odd += term(i + kLanes, Step<kLanes>());
      }
      if (i + kLanes <= n) fetch(i), even += term(i, Step<kLanes>()), i += kLanes;
      even += odd;
      Vector<Value, kLanes / 2> halves[2];
      memcpy(halves, &even, sizeof(even));
      const auto half = halves[0] + halves[1];
      if constexpr (kLanes == 8) {
        total = (half[0] + half[2]) + (half[1] + half[3]);
      } else {
        total = half[0] + half[1];
      }
    }
  }
  for (; i < n; ++i) total = total + term(i, Step<1>());
  return total;
}

// kWidth is the width of a row's only head, or 0 for any other rows.
template <class T, bool kTied, int kWidth>
void dot_rows(const EdgeRows& given_rows, const EdgeList& given_edges) {
  using Value = Arithmetic<T>;
  const EdgeRows rows = given_rows;
  const EdgeList edges = given_edges;
  const int64_t heads = kWidth ? 1 : rows.heads, width = kWidth ? kWidth : rows.width;
  const int64_t row = heads * width, ahead = rows_ahead(2 * row * sizeof(T));
  const bool straddles = (uintptr_t(rows.senders) | row * sizeof(T)) % 64 != 0;
  for (int64_t i = 0; i < edges.count; ++i) {
    const int64_t edge = edges.numbers[i];
    const auto sender = [=](const char* nodes, int64_t at) MASKOPS_INLINE_LAMBDA {
      return row_at<T>(nodes, edges.senders[at], row);
    };
    const auto receiver = [=](const char* nodes, int64_t at) MASKOPS_INLINE_LAMBDA {
      return row_at<T>(nodes, edges.receivers[at], row);
    };
    const T *a = sender(rows.senders, i), *b = receiver(rows.receivers, i);
    const T *later_a = sender(rows.senders, i + ahead),
            *later_b = receiver(rows.receivers, i + ahead);
    // Asking again for a row that is on its way would hold up the others that come from memory.
    const bool repeats =
        rows.far_rows && edges.receivers[i + ahead] == edges.receivers[i + ahead - 1];
    const auto fetch = [=](int64_t column) MASKOPS_INLINE_LAMBDA {
      prefetch_lines(rows.far_rows, [=](auto prefetch) MASKOPS_INLINE_LAMBDA {
        prefetch(later_a + column);
        if (!repeats) prefetch(later_b + column);
        if (!kTied) return;
        prefetch(sender(rows.ties.senders, i + ahead) + column);
        prefetch(receiver(rows.ties.receivers, i + ahead) + column);
      });
    };
    const auto term = [=](int64_t head, int64_t column, auto lanes) MASKOPS_INLINE_LAMBDA {
      auto product = load_lanes<lanes>(a + column) * load_lanes<lanes>(b + column);
      if constexpr (kTied) {
        const TiedRows& ties = rows.ties;
        const T *from = sender(ties.senders, i), *to = receiver(ties.receivers, i);
        const T weight =
            row_at<T>(ties.weights.data, edge, ties.weights.step)[head * rows.tied_head_step];
        const auto data = load_lanes<lanes>((ties.best_at_senders ? to : from) + column);
        const auto best = load_lanes<lanes>((ties.best_at_senders ? from : to) + column);
        product = if_tied(weight * data, best, product);
      }
      return product;
    };
    Value* out = reinterpret_cast<Value*>(rows.out) + edge * heads;
    if (straddles) fetch(row - 1);
    if (kIsComplex<T> || width * sizeof(Value) < 32) {
      for (int64_t column = 0; column < row; column += 64 / sizeof(T)) fetch(column);
    }
    if (width == 1) {
      MASKOPS_INDEPENDENT
      for (int64_t head = 0; head < heads; ++head) out[head] = term(head, head, Step<1>());
      continue;
    }
    for (int64_t head = 0, at = 0; head < heads; ++head, at += width) {
      out[head] = sum_columns<Value>(
          width,
          [=](int64_t column, auto lanes)
              MASKOPS_INLINE_LAMBDA { return term(head, at + column, lanes); },
          [=](int64_t column) MASKOPS_INLINE_LAMBDA { fetch(at + column); });
    }
  }
}

template <class T, bool kTied>
void dot_edges(const EdgeRows& rows, const EdgeList& edges) {
  // Rows this short take no longer to multiply than to loop over.
  if constexpr (std::is_same_v<T, float> && !kTied) {
    if (rows.heads == 1 && rows.width == 16) return dot_rows<T, false, 16>(rows, edges);
    if (rows.heads == 1 && rows.width == 32) return dot_rows<T, false, 32>(rows, edges);
    if (rows.heads == 1 && rows.width == 64) return dot_rows<T, false, 64>(rows, edges);
  }
  dot_rows<T, kTied, 0>(rows, edges);
}

}  // namespace maskops::cpu::MASKOPS_LEVEL
