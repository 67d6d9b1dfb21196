// The dot products of edges' rows.
#pragma once

#include "cpu/loops/rows.h"
#include "cpu/loops/vectors.h"

namespace maskops::cpu::MASKOPS_LEVEL {

// The sum of term(column, lanes) over n columns, in the same order on every level.
template <class Value, class Term>
MASKOPS_INLINE Value sum_columns(int64_t n, Term term) {
  Value total = {};
  int64_t i = 0;
  if constexpr (!kIsComplex<Value>) {
    constexpr int kLanes = 32 / sizeof(Value);
    if (n >= kLanes) {
      Vector<Value, kLanes> even = {}, odd = {};
      for (; i + 2 * kLanes <= n; i += 2 * kLanes) {
        even += term(i, Step<kLanes>()), odd += term(i + kLanes, Step<kLanes>());
      }
      if (i + kLanes <= n) even += term(i, Step<kLanes>()), i += kLanes;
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

template <class T, bool kTied>
void dot_edges(const EdgeRows& given, const Edge* edges, int64_t count) {
  using Value = Arithmetic<T>;
  const EdgeRows rows = given;
  const int64_t row = rows.heads * rows.width, row_bytes = row * sizeof(T);
  const int64_t ahead = rows_ahead(2 * row_bytes);
  const auto at = [=](const char* nodes, int64_t id)
                      MASKOPS_INLINE_LAMBDA { return reinterpret_cast<const T*>(nodes) + id * row; };
  // The hardware follows the rows of an end whose ids ascend.
  bool senders_jump = false, receivers_jump = false;
  for (int64_t i = 1; i < count && i < kRowsAhead; ++i) {
    senders_jump |= uint64_t(edges[i].sender - edges[i - 1].sender) > 4;
    receivers_jump |= uint64_t(edges[i].receiver - edges[i - 1].receiver) > 4;
  }
  for (const Edge* edge = edges; edge < edges + count; ++edge) {
    if (senders_jump) {
      prefetch_row<kL1>(at(rows.senders, edge[ahead].sender), row_bytes);
      if (kTied) prefetch_row<kL1>(at(rows.ties.senders, edge[ahead].sender), row_bytes);
    }
    if (receivers_jump) {
      prefetch_row<kL1>(at(rows.receivers, edge[ahead].receiver), row_bytes);
      if (kTied) prefetch_row<kL1>(at(rows.ties.receivers, edge[ahead].receiver), row_bytes);
    }
    const T *a = at(rows.senders, edge->sender), *b = at(rows.receivers, edge->receiver);
    Value* out = reinterpret_cast<Value*>(rows.out) + edge->number * rows.heads;
    prefetch_line<kL1>(reinterpret_cast<Value*>(rows.out) + edge[ahead].number * rows.heads);
    const auto term = [=](int64_t head, int64_t column, auto lanes) MASKOPS_INLINE_LAMBDA {
      auto product = load_lanes<lanes>(a + column) * load_lanes<lanes>(b + column);
      if constexpr (kTied) {
        const T *from = at(rows.ties.senders, edge->sender), *to = at(rows.ties.receivers, edge->receiver);
        const T weight = reinterpret_cast<const T*>(
            rows.ties.weights.data)[edge->number * rows.ties.weights.step + head * rows.tied_head_step];
        const auto data = load_lanes<lanes>((rows.ties.best_at_senders ? to : from) + column);
        const auto best = load_lanes<lanes>((rows.ties.best_at_senders ? from : to) + column);
        product = if_tied(weight * data, best, product);
      }
      return product;
    };
    if (rows.width == 1) {
      MASKOPS_INDEPENDENT
      for (int64_t head = 0; head < rows.heads; ++head) out[head] = term(head, head, Step<1>());
      continue;
    }
    for (int64_t head = 0; head < rows.heads; ++head) {
      out[head] = sum_columns<Value>(rows.width, [=](int64_t i, auto lanes) MASKOPS_INLINE_LAMBDA {
        return term(head, head * rows.width + i, lanes);
      });
    }
  }
}

}  // namespace maskops::cpu::MASKOPS_LEVEL
