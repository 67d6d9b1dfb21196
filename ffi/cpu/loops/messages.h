// The loops that reduce messages. Each column is reduced in the order of its entries, so the shape
// of a strip changes no bit.
#pragma once

#include "cpu/loops/index.h"
#include "cpu/loops/rows.h"
#include "cpu/loops/vectors.h"

namespace maskops::cpu::MASKOPS_LEVEL {

// The running result of a block of columns.
template <MessageOp kOp, class Value, int kLanes, class V = Vector<Value, kLanes>>
struct Total {
  static constexpr bool kCompares = kOp == MessageOp::kMax || kOp == MessageOp::kCountedMax;

  MASKOPS_INLINE static Total empty() {
    if constexpr (kCompares) return Total{V{} - Value(__builtin_inff()), V{}};
    return Total{V{}, V{}};
  }

  // Takes in a later total, or one message with a count of 1.
  MASKOPS_INLINE void add(V later, V later_ties) {
    if constexpr (kOp == MessageOp::kCountedMax) {
      const auto is_nan = later != later;
      const V kept = ((later <= value) | (value != value)) ? ties : V{};
      ties = kept + (((later >= value) | is_nan) ? later_ties : V{});
    }
    if constexpr (kCompares) {
      value = larger(value, later);
    } else {
      value = value + later;
    }
  }

  V value, ties;  // a group has too few entries for the count to be rounded
};

// One strip of runs [from, to).
template <MessageOp kOp, class T, int kLanes, int kBlocks, Weights kWeights>
MASKOPS_INLINE void reduce_strip(const MessageGroup& m, const Strip& strip, int64_t from,
                                 int64_t to) {
  using Value = Arithmetic<T>;
  using V = Vector<Value, kLanes>;
  using Block = Total<kOp, Value, kLanes>;
  const bool is_far = m.far_rows && kLanes * kBlocks * sizeof(T) > 64;
  const bool straddles = (uintptr_t(m.senders) | m.row * sizeof(T)) % 64 != 0;
  const int64_t first = strip.first, last = strip.last - first;
  int64_t heads[kBlocks];  // copied, so that no store can alias them
  unrolled<kBlocks>([&](int block) MASKOPS_INLINE_LAMBDA { heads[block] = strip.heads[block]; });
  const auto column_of = [=](int block) MASKOPS_INLINE_LAMBDA {
    return block < kBlocks - 1 ? block * kLanes : last;
  };
  // The strip's part of a row.
  const auto part =
      [=]<class Of>(Tag<Of>, const char* rows, int64_t number, int64_t step)
          MASKOPS_INLINE_LAMBDA { return row_at<Of>(rows + first * sizeof(Of), number, step); };
  const auto node = [=](const char* nodes, int64_t id)
                        MASKOPS_INLINE_LAMBDA { return part(Tag<T>(), nodes, id, m.row); };
  const auto fetch = [=](const auto* row) MASKOPS_INLINE_LAMBDA {
    prefetch_lines(is_far, [=](auto prefetch) MASKOPS_INLINE_LAMBDA {
      unrolled<kBlocks>([=](int block) MASKOPS_INLINE_LAMBDA {
        if (block * kLanes * sizeof(*row) % 64 == 0) prefetch(row + column_of(block));
      });
      if (straddles) prefetch(row + last + kLanes - 1);
    });
  };
  const auto weight = [=](ByPosition weights, int64_t i, int block) MASKOPS_INLINE_LAMBDA {
    if constexpr (kWeights == Weights::kPerColumn) {
      return load_lanes<kLanes>(part(Tag<Value>(), weights.data, i, weights.step) +
                                column_of(block));
    } else {
      const int64_t head = heads[kWeights == Weights::kPerBlock ? block : 0];
      return row_at<Value>(weights.data, i, weights.step)[head];
    }
  };
  for (int64_t run = from, i = m.runs.starts[from]; run < to; ++run) {
    Block totals[kBlocks];
    unrolled<kBlocks>([&](int block) MASKOPS_INLINE_LAMBDA { totals[block] = Block::empty(); });
    for (const int64_t end = m.runs.starts[run + 1]; i < end; ++i) {
      const int64_t sender = m.sender_ids[i], later = m.sender_ids[i + m.ahead];
      fetch(node(m.senders, later));
      if (kOp == MessageOp::kTiedSum) fetch(node(m.ties.senders, later));
      if (kWeights == Weights::kPerColumn) {
        fetch(part(Tag<Value>(), m.weights.data, i + m.ahead, m.weights.step));
      }
      const T* row = node(m.senders, sender);
      unrolled<kBlocks>([&](int block) MASKOPS_INLINE_LAMBDA {
        const int64_t column = column_of(block);
        V message = weight(m.weights, i, block) * load_lanes<kLanes>(row + column);
        if constexpr (kOp == MessageOp::kTiedSum) {
          const T *far = node(m.ties.senders, sender), *own = node(m.ties.receivers, run);
          const V data = load_lanes<kLanes>((m.ties.best_at_senders ? own : far) + column);
          const V best = load_lanes<kLanes>((m.ties.best_at_senders ? far : own) + column);
          message = if_tied<V>(weight(m.ties.weights, i, block) * data, best, message);
        }
        totals[block].add(message, V{} + convert<Value>(1));
      });
    }
    const auto write = [&](auto store) MASKOPS_INLINE_LAMBDA {
      unrolled<kBlocks>([&](int block) MASKOPS_INLINE_LAMBDA {
        const int64_t at = run * m.row + first + column_of(block);
        store(reinterpret_cast<Value*>(m.totals) + at, totals[block].value);
        if constexpr (kOp == MessageOp::kCountedMax && kLanes == 1) {
          m.tie_counts[at] = int32_t(totals[block].ties);
        } else if constexpr (kOp == MessageOp::kCountedMax) {
          using Counts = Vector<int32_t, kLanes>;
          store(m.tie_counts + at, __builtin_convertvector(totals[block].ties, Counts));
        }
      });
    };

    if (m.streams) {
      write([](auto* at, auto lanes) MASKOPS_INLINE_LAMBDA { stream_lanes(at, lanes); });
    } else {
      write([](auto* at, auto lanes) MASKOPS_INLINE_LAMBDA { store_lanes(at, lanes); });
    }
  }
}

template <MessageOp kOp, class T, int kLanes, int kBlocks, Weights kWeights>
void reduce_strips(const MessageGroup& given) {
  const MessageGroup m = given;
  // A row of several strips is quicker to read whole, so those take one run at a time.
  const int64_t together = m.strip_count == 1 ? m.runs.count : 1;
  for (int64_t run = 0; run < m.runs.count; run += together) {
    for (const Strip* strip = m.strips; strip < m.strips + m.strip_count; ++strip)
      reduce_strip<kOp, T, kLanes, kBlocks, kWeights>(m, *strip, run, run + together);
  }
  if (m.streams) end_streams();
}

template <MessageOp kOp, class Value>
void merge_totals(char* data, uint32_t* ties, const char* later_data, const uint32_t* later_ties,
                  int64_t n) {
  auto* __restrict values = reinterpret_cast<Value*>(data);
  const auto* later = reinterpret_cast<const Value*>(later_data);
  for (int64_t i = 0; i < n; ++i) {
    Total<kOp, Value, 1> total = {values[i], Value{}};
    total.add(later[i], Value{});
    if constexpr (kOp == MessageOp::kCountedMax) {
      ties[i] = ties_with(values[i], total.value) * ties[i] +
                ties_with(later[i], total.value) * later_ties[i];
    }
    values[i] = total.value;
  }
}

// Complex numbers are scaled part by part, since their own arithmetic turns an infinity into NaN.
template <class T>
struct Parts : Tag<T> {};
template <class T>
struct Parts<Complex<T>> : Tag<T> {};

template <class T, class Part = typename Parts<T>::type>
bool divide_totals(char* data, const char* total_data, int64_t n, double by) {
  using Value = Arithmetic<Part>;
  auto* out = reinterpret_cast<Part*>(data);
  const auto* totals = reinterpret_cast<const Value*>(total_data);
  const Value divisor = Value(by);
  int overflows = 0;
  MASKOPS_INDEPENDENT
  for (int64_t i = 0; i < n * int64_t(sizeof(T) / sizeof(Part)); ++i) {
    overflows |= totals[i] - totals[i] != 0;
    out[i] = convert<Part>(totals[i] / divisor);
  }
  return !overflows;
}

template <class Value>
void copy_weights(char* copy, const char* data, const int64_t* edges, int64_t count, int64_t heads,
                  int64_t edge_step, int64_t head_step, double by) {
  using Part = typename Parts<Value>::type;
  auto* __restrict out = reinterpret_cast<Value*>(copy);
  const auto* weights = reinterpret_cast<const Value*>(data);
  const auto scaled = [factor = Part(by)](Value weight) MASKOPS_INLINE_LAMBDA -> Value {
    if constexpr (kIsComplex<Value>) {
      return {weight.re * factor, weight.im * factor};
    } else {
      return weight * factor;
    }
  };
  if (heads == 1) {
    for (int64_t i = 0; i < count; ++i) out[i] = scaled(weights[edges[i] * edge_step]);
    return;
  }
  const auto fetch = [=](int64_t i) MASKOPS_INLINE_LAMBDA {
    if (i < count)
      prefetch_row<kL1>(weights + edges[i] * edge_step, heads * head_step * sizeof(Value));
  };
  for (int64_t i = 0; i < kAhead; ++i) fetch(i);
  for (int64_t i = 0; i < count; ++i, out += heads) {
    fetch(i + kAhead);
    const Value* own = weights + edges[i] * edge_step;
    for (int64_t head = 0; head < heads; ++head) out[head] = scaled(own[head_step ? head : 0]);
  }
}

MASKOPS_INLINE void write_narrow_messages(float* __restrict out, const NarrowMessages m,
                                          const Entries entries) {
  const int64_t count = entries.count, width = m.width;
  alignas(64) int32_t listed_ids[kMostEntries];
  alignas(64) float listed_weights[kMostEntries];
  const int32_t* ids = m.sender_ids + entries.first_source;
  const float* weights = m.weights + entries.first_source * m.weight_step;
  int64_t step = m.weight_step;
  if (entries.sources) {
    for (int64_t i = 0; i < count; ++i) {
      listed_ids[i] = m.sender_ids[entries.sources[i]];
      listed_weights[i] = m.weights[entries.sources[i] * step];
    }
    ids = listed_ids, weights = listed_weights, step = 1;
  }
  if (!are_below(ids, count, m.sender_count)) {
    for (int64_t i = 0; i < count; ++i) {
      const bool kept = uint64_t(int64_t{ids[i]}) < uint64_t(m.sender_count);
      for (int64_t w = 0; w < width; ++w) {
        *out++ = kept ? weights[i * step] * m.senders[ids[i] * width + w] : -0.f;
      }
    }
  } else if (width == 1) {
#pragma GCC unroll 4
    for (int64_t i = 0; i < count; ++i) out[i] = weights[i * step] * m.senders[ids[i]];
  } else {
    for_rows<float, true>(
        count, width, m.sender_count * width * int64_t{sizeof(float)} > kCoreCacheBytes / 4,
        [=](int64_t i, auto prefetch) {
          prefetch(m.senders + ids[i] * width, width * sizeof(float));
        },
        [=](int64_t i) {
          return [to = out + i * width, row = m.senders + ids[i] * width,
                  weight = weights[i * step]](int64_t w, auto) { to[w] = weight * row[w]; };
        });
  }
}

template <MessageOp kOp, class T, int kLanes, int kBlocks, Weights kWeights = Weights::kPerStrip>
inline constexpr StripLoop kStrip = {kLanes, kBlocks, kWeights,
                                     reduce_strips<kOp, T, kLanes, kBlocks, kWeights>};

// Every shape costs build time, so only the common cases have many.
template <MessageOp kOp, class T>
MessageLoops message_loops_of() {
  using Value = Arithmetic<T>;
  using enum Weights;
  constexpr int kFull = kIsComplex<T> ? 1 : kVectorBytes / sizeof(Value);
  constexpr int kHalf = kFull > 4 ? kFull / 2 : kFull;
  constexpr int kMost = kOp == MessageOp::kCountedMax ? 4 : 8;  // that the registers hold
  const auto with = [](const auto& strips) {
    return MessageLoops{strips, sizeof(strips) / sizeof(*strips), merge_totals<kOp, Value>,
                        divide_totals<T>, copy_weights<Value>};
  };
  if constexpr (kOp == MessageOp::kSum && std::is_same_v<T, float>) {
    static constexpr StripLoop kStrips[] = {kStrip<kOp, T, kFull, 8>,
                                            kStrip<kOp, T, kFull, 7>,
                                            kStrip<kOp, T, kFull, 6>,
                                            kStrip<kOp, T, kFull, 5>,
                                            kStrip<kOp, T, kFull, 4>,
                                            kStrip<kOp, T, kFull, 3>,
                                            kStrip<kOp, T, kFull, 2>,
                                            kStrip<kOp, T, kHalf, 2>,
                                            kStrip<kOp, T, 4, 2>,
                                            kStrip<kOp, T, 1, 3>,
                                            kStrip<kOp, T, 1, 1>,
                                            kStrip<kOp, T, kFull, 8, kPerBlock>,
                                            kStrip<kOp, T, kFull, 4, kPerBlock>,
                                            kStrip<kOp, T, kHalf, 8, kPerBlock>,
                                            kStrip<kOp, T, 4, 8, kPerBlock>,
                                            kStrip<kOp, T, 1, 8, kPerBlock>,
                                            kStrip<kOp, T, kFull, 8, kPerColumn>,
                                            kStrip<kOp, T, kFull, 4, kPerColumn>,
                                            kStrip<kOp, T, 4, 2, kPerColumn>};
    return with(kStrips);
  } else if constexpr (std::is_same_v<Value, float>) {
    static constexpr StripLoop kStrips[] = {
        kStrip<kOp, T, kFull, kMost>, kStrip<kOp, T, kFull, kMost / 2>,
        kStrip<kOp, T, kFull, 2>,     kStrip<kOp, T, 4, 2>,
        kStrip<kOp, T, 1, 2>,         kStrip<kOp, T, kFull, 4, kPerColumn>};
    return with(kStrips);
  } else {
    static constexpr StripLoop kStrips[] = {kStrip<kOp, T, kFull, 4>, kStrip<kOp, T, 1, 2>,
                                            kStrip<kOp, T, kFull, 2, kPerColumn>};
    return with(kStrips);
  }
}

}  // namespace maskops::cpu::MASKOPS_LEVEL
