// Reduces the messages of each receiver in registers, and writes its row once.
//
// Tasks take whole segments, a group at a time. A segment that is longer than a group is the sum of
// its parts, and a very long one is shared between threads in chunks. Parts and chunks follow from
// the shapes and the segment's length alone, so no bit depends on the number of threads.
#include <atomic>
#include <bit>
#include <mutex>
#include <numeric>

#include "common/graph.h"
#include "cpu/check.h"
#include "cpu/kernels.h"
#include "cpu/levels.h"
#include "cpu/ordering.h"
#include "cpu/plan.h"
#include "cpu/prefetch.h"
#include "cpu/propagate_blocking.h"
#include "cpu/propagate_narrow.h"
#include "cpu/writer.h"

namespace maskops::cpu {
namespace {

using enum Graph::Operand;

// The fewest edges in a part of a segment that threads share.
constexpr int64_t kLeastChunk = 1 << 10;
// Reading this many bytes of rows leaves little else in the caches.
constexpr int64_t kLeastEvictingBytes = 32 << 20;

// An edge array, as it is read for one problem.
struct EdgeValues {
  EdgeValues() = default;
  EdgeValues(const Array& array, int64_t offset)
      : data(array.at(offset)),
        edge_step(array.stride(array.shape.size() - 2)),
        head_step(array.stride(array.shape.size() - 1)) {}

  const char* data = nullptr;
  int64_t edge_step = 0, head_step = 0;
};

// One problem of a batch. The arrays of the edges are read at the entries of `sorted`.
struct Problem {
  const Graph& graph;
  const Blocking& blocking;
  Reduce reduce;
  const Reader* fill;  // null for a sum
  SortedEntries sorted;
  Numbers sender_ids;
  int64_t id_step;
  EdgeValues weights, tied_weights;
  const char *senders, *tied_senders, *tied_receivers;
  char* out;
  uint32_t* tie_counts;
  bool streams;  // whether whole groups are written past the caches
};

// Rows of accumulators, and beside them any counts of ties.
struct Totals {
  char* values;
  uint32_t* ties;
};

class ScratchTotals {
 public:
  ScratchTotals(const Problem& p, int64_t rows)
      : blocking_(p.blocking), values_(rows * blocking_.row * blocking_.acc_item) {
    if (p.tie_counts) ties_.emplace(rows * blocking_.row);
  }

  Totals operator[](int64_t i) const {
    const int64_t at = i * blocking_.row;
    return {&values_[at * blocking_.acc_item], ties_ ? &(*ties_)[at] : nullptr};
  }

 private:
  const Blocking& blocking_;
  Scratch<char> values_;
  std::optional<Scratch<uint32_t>> ties_;
};

// One thread's work on a problem. Weights are multiplied by a `factor` that changes no digit: -1
// turns a minimum into a maximum, and a power of two keeps a mean's sum from overflowing.
class Worker {
 public:
  explicit Worker(const Problem& p)
      : p_(p),
        blocking_(p.blocking),
        weight_bytes_(blocking_.group_entries * blocking_.heads * blocking_.acc_item),
        weights_(weight_bytes_ * (p.graph.ties ? 2 : 1)),
        in_place_(p.graph.senders.item == blocking_.acc_item),
        totals_(p, in_place_ ? 2 : std::max<int64_t>(blocking_.group_runs, 2)) {}

  // Writes segments [first, end), but for those that are to be shared.
  void write_segments(int64_t first, int64_t end, std::vector<int64_t>& shared) {
    while (first < end) {
      if (const int64_t empty = take_empty(first, end)) {
        write_empty(first, empty);
        first += empty;
        continue;
      }
      const int64_t begin = p_.sorted.starts[first], runs = take_runs(first, end);
      if (runs > 0) {
        write_group(first, runs, begin);
      } else if (p_.sorted.starts[first + 1] - begin > blocking_.most_unshared) {
        shared.push_back(first);
      } else {
        write_alone(first, Pool());
      }
      first += std::max<int64_t>(runs, 1);
    }
  }

  // A segment of any length.
  void write_alone(int64_t segment, Pool pool) {
    const int64_t begin = p_.sorted.starts[segment], end = p_.sorted.starts[segment + 1];
    for (const double factor : {sign(), 1.0 / std::bit_ceil(uint64_t(end - begin))}) {
      const Totals total = {totals_[0].values, ties_of(segment)};
      const int64_t count = end - begin > blocking_.most_unshared
                                ? reduce_in_chunks(segment, begin, end, factor, total, pool)
                                : reduce_in_parts(segment, begin, end, factor, total);
      if (finish(segment, total.values, count, factor)) return;
    }
  }

 private:
  double sign() const { return p_.reduce == Reduce::kMin ? -1 : 1; }
  char* row_of(int64_t segment) const {
    return p_.out + segment * blocking_.row * p_.graph.senders.item;
  }
  uint32_t* ties_of(int64_t segment) const {
    return p_.tie_counts ? p_.tie_counts + segment * blocking_.row : nullptr;
  }

  // How many segments from `first` on have no edges, counted in whole groups.
  int64_t take_empty(int64_t first, int64_t end) const {
    const Numbers starts = p_.sorted.starts;
    int64_t past = first;
    while (past + blocking_.group_runs <= end &&
           starts[past + blocking_.group_runs] == starts[first])
      past += blocking_.group_runs;
    return past - first;
  }

  // Writes `count` segments that have no edges.
  void write_empty(int64_t first, int64_t count) const {
    const int64_t elements = count * blocking_.row;
    if (p_.fill) {
      p_.fill->copy(row_of(first), 0, elements);
    } else {
      memset(row_of(first), 0, elements * p_.graph.senders.item);
    }
    if (p_.tie_counts) std::fill_n(ties_of(first), elements, 1);
  }

  // Sets starts_ to the segments from `first` on that fit into a group, and returns their number.
  int64_t take_runs(int64_t first, int64_t end) {
    const int64_t most = std::min(end - first, blocking_.group_runs),
                  room = blocking_.group_entries;
    constexpr int64_t kSkipped = 8;
    return p_.sorted.starts.visit([&](const auto* starts) {
      const int64_t begin = starts[first];
      const auto* own = starts + first;
      int64_t runs = 0;
      while (runs + kSkipped <= most && own[runs + kSkipped] - begin <= room) runs += kSkipped;
      while (runs < most && own[runs + 1] - begin <= room) ++runs;
      int32_t* __restrict found = starts_;
      for (int64_t run = 0; run <= runs; ++run) found[run] = int32_t(own[run] - begin);
      return runs;
    });
  }

  void write_group(int64_t first, int64_t runs, int64_t begin) {
    char* totals = in_place_ ? row_of(first) : totals_[0].values;
    reduce(first, runs, begin, sign(), {totals, ties_of(first)}, p_.streams);
    if (p_.reduce == Reduce::kSum) {
      if (!in_place_) blocking_.loops.divide(row_of(first), totals, runs * blocking_.row, 1);
      return;
    }
    std::vector<int64_t> overflowed;
    for (int64_t run = 0; run < runs; ++run, totals += blocking_.row * blocking_.acc_item) {
      if (!finish(first + run, totals, starts_[run + 1] - starts_[run], sign())) {
        overflowed.push_back(first + run);
      }
    }
    for (const int64_t segment : overflowed) write_alone(segment, Pool());
  }

  // Writes a row from the total of `count` messages. Returns false if a mean's is not finite.
  bool finish(int64_t segment, const char* total, int64_t count, double factor) const {
    char* out = row_of(segment);
    if (count == 0 && p_.fill) return write_empty(segment, 1), true;
    if (p_.reduce == Reduce::kMax && total == out) return true;
    const bool is_mean = p_.reduce == Reduce::kMean;
    return blocking_.loops.divide(out, total, blocking_.row, is_mean ? count * factor : factor) ||
           !is_mean;
  }

  // These two reduce positions [begin, end) of a segment, and return how many edges took part.
  int64_t reduce_in_parts(int64_t segment, int64_t begin, int64_t end, double factor,
                          Totals total) {
    int64_t count = 0;
    for (int64_t at = begin; at < end; at += blocking_.group_entries) {
      const Totals part = at == begin ? total : totals_[1];
      starts_[0] = 0, starts_[1] = int32_t(std::min(blocking_.group_entries, end - at));
      reduce(segment, 1, at, factor, part);
      if (at > begin) merge(total, part);
      count += starts_[1];
    }
    return count;
  }

  int64_t reduce_in_chunks(int64_t segment, int64_t begin, int64_t end, double factor, Totals total,
                           Pool pool) {
    const int64_t length = end - begin, chunks = std::min(length / kLeastChunk, kMostTasks);
    const ScratchTotals later(p_, chunks);
    std::atomic<int64_t> count = 0;
    const int64_t bytes = length / chunks * blocking_.row * blocking_.acc_item;
    pool.for_ranges(chunks, bytes, [&](int64_t first, int64_t last) {
      Worker worker(p_);
      for (int64_t i = first; i < last; ++i) {
        count += worker.reduce_in_parts(segment, begin + Pool::cut(length, chunks, i),
                                        begin + Pool::cut(length, chunks, i + 1), factor,
                                        i == 0 ? total : later[i]);
      }
    });
    for (int64_t i = 1; i < chunks; ++i) merge(total, later[i]);
    return count;
  }

  void merge(Totals total, Totals later) const {
    blocking_.loops.merge(total.values, total.ties, later.values, later.ties, blocking_.row);
  }

  // Reduces the runs of starts_, which count from position `begin`, and takes any edges that are
  // dropped out of them. Run r belongs to segment `first` + r.
  void reduce(int64_t first, int64_t runs, int64_t begin, double factor, Totals totals,
              bool streams = false) {
    const bool are_consecutive = look_up(begin, runs);
    const int64_t count = starts_[runs];
    // The weights by position: where they are, if they can be read there, or else a copy.
    const auto in_order = [&](EdgeValues values, double factor, char* copy) -> ByPosition {
      if (factor == 1 && (are_consecutive || values.edge_step == 0) &&
          (blocking_.heads == 1 || values.head_step == 1)) {
        return {values.data + begin * values.edge_step * blocking_.acc_item, values.edge_step};
      }
      if (are_consecutive) std::iota(edges_, edges_ + count, begin);
      blocking_.loops.copy_weights(copy, values.data, edges_, count, blocking_.heads,
                                   values.edge_step, values.head_step, factor);
      return {copy, blocking_.heads};
    };
    MessageGroup messages = {.runs = {starts_, runs},
                             .sender_ids = senders_,
                             .senders = p_.senders,
                             .row = blocking_.row,
                             .ahead = blocking_.ahead,
                             .far_rows = blocking_.far_rows,
                             .weights = in_order(p_.weights, factor, weights_.get()),
                             .strips = blocking_.strips.data(),
                             .strip_count = int64_t(blocking_.strips.size()),
                             .totals = totals.values,
                             .tie_counts = totals.ties,
                             .streams = streams};
    if (p_.graph.ties) {
      messages.ties = {
          p_.tied_senders, p_.tied_receivers + first * blocking_.row * blocking_.acc_item,
          in_order(p_.tied_weights, 1, &weights_[weight_bytes_]), p_.graph.ties.best_at_senders};
    }
    blocking_.loop.run(messages);
  }

  // Sets senders_ for the runs and the rows ahead of them. Returns whether the runs' edges follow
  // each other from `begin`, and otherwise lists them in edges_.
  bool look_up(int64_t begin, int64_t runs) {
    const int64_t count = starts_[runs], edges = p_.graph.edges, step = p_.id_step;
    const int64_t known = std::min(count + blocking_.ahead, edges - begin);
    const bool are_in_range =
        p_.sorted.in_order() ? read_senders(begin, known) : list_senders(begin, known);
    // Prefetches the next group's ids, as the hardware loses their stream between groups.
    const Numbers& stream = p_.sorted.in_order() ? p_.sender_ids : p_.sorted.order;
    prefetch_row(stream.data + (begin + known) * step * stream.item,
                 std::min(count, edges - begin - known) * step * stream.item);
    std::fill(senders_ + known, senders_ + count + blocking_.ahead, 0);
    if (are_in_range) return p_.sorted.in_order();
    if (p_.sorted.in_order()) std::iota(edges_, edges_ + count, begin);
    drop_bad_senders(runs);
    return false;
  }

  // These two return whether every sender is in range.
  bool read_senders(int64_t begin, int64_t count) {
    const auto [ids, item] = p_.sender_ids;
    return loops().widen_ids(senders_, ids + begin * p_.id_step * item, item, p_.id_step, count,
                             p_.graph.sender_count);
  }

  bool list_senders(int64_t begin, int64_t count) {
    const int64_t edges = p_.graph.edges;
    const uint64_t last = p_.graph.sender_count - 1;
    int64_t* __restrict senders = senders_, * __restrict listed = edges_;
    uint64_t signs = 0;
    p_.sender_ids.visit([&](const auto* ids) {
      p_.sorted.order.visit([&](const auto* order) {
        for (int64_t i = 0; i < count; ++i) {
          const bool is_edge = uint64_t(listed[i] = order[begin + i]) < uint64_t(edges);
          const uint64_t id = senders[i] = is_edge ? ids[listed[i]] : -1;
          signs |= id | (last - id);
        }
      });
    });
    return int64_t(signs) >= 0;
  }

  void drop_bad_senders(int64_t runs) {
    p_.graph.note_bad_id();
    int32_t kept = 0, i = 0;
    for (int64_t run = 1; run <= runs; starts_[run++] = kept) {
      for (; i < starts_[run]; ++i) {
        senders_[kept] = senders_[i], edges_[kept] = edges_[i];
        kept += uint64_t(senders_[i]) < uint64_t(p_.graph.sender_count);
      }
    }
    memmove(senders_ + kept, senders_ + i, blocking_.ahead * sizeof(*senders_));
  }

  const Problem& p_;
  const Blocking& blocking_;
  const int64_t weight_bytes_;
  const Scratch<char> weights_;
  const bool in_place_;  // the result has the accumulators' type
  const ScratchTotals totals_;
  int32_t starts_[kMostEntries + 1];
  int64_t senders_[kMostEntries + kRowsAhead], edges_[kMostEntries + kRowsAhead];
};

int64_t bytes_per_row(const Graph& graph) { return graph.row_bytes() + 16; }

void solve(const Problem& p, Pool pool) {
  const SortedEntries& sorted = p.sorted;
  const int64_t rows = sorted.kept() + sorted.segments;  // that are read or written
  if (sorted.kept() < p.graph.edges) p.graph.note_bad_id();
  std::vector<int64_t> shared;
  std::mutex mutex;
  pool.for_ranges(rows, bytes_per_row(p.graph), [&](int64_t begin, int64_t end) {
    const auto segment_at = [&](int64_t row) {
      return sorted.first_segment([&](int64_t i) { return sorted.starts[i] + i >= row; });
    };
    std::vector<int64_t> own;
    Worker(p).write_segments(segment_at(begin), segment_at(end), own);
    const std::lock_guard lock(mutex);
    shared.insert(shared.end(), own.begin(), own.end());
  });
  for (const int64_t segment : shared) Worker(p).write_alone(segment, pool);
}

// Each edge's sender and weight can be moved as a pair of four bytes each.
bool has_pairs(const Problem& p) {
  return p.sender_ids.item == 4 && p.blocking.acc_item == 4 && p.blocking.heads == 1 &&
         p.tied_weights.edge_step == 0;
}

WordArrays pairs_of(const Problem& p) {
  return {p.sender_ids.data, p.weights.data, p.weights.edge_step};
}

// `pairs` are in the order of the receivers.
void solve_pairs(Problem p, const WordPair* pairs, Pool pool) {
  p.sorted.order = {};
  p.sender_ids.data = reinterpret_cast<const char*>(&pairs->first);
  p.weights.data = reinterpret_cast<const char*>(&pairs->second);
  p.id_step = p.weights.edge_step = 2;
  solve(p, pool);
}

// Takes the pairs along in the sort, as looking them up afterwards would miss the cache.
void sort_and_solve(Problem p, Numbers receiver_ids, Pool pool) {
  const WordArrays pairs = pairs_of(p);
  const IdSort sort(receiver_ids, p.graph.edges, p.graph.receiver_count, pool,
                    has_pairs(p) ? &pairs : nullptr);
  p.sorted = sort.entries();
  sort.pairs() ? solve_pairs(p, sort.pairs(), pool) : solve(p, pool);
}

// Looks all pairs up first if the rows would push them out of the cache in between.
void look_up_and_solve(const Problem& p, Pool pool) {
  const int64_t edges = p.graph.edges;
  if (p.sorted.in_order() || !has_pairs(p) ||
      edges * bytes_per_row(p.graph) < kLeastEvictingBytes) {
    return solve(p, pool);
  }
  const Scratch<WordPair> pairs(edges);
  pool.for_ranges(edges, 4 * sizeof(WordPair), [&](int64_t begin, int64_t end) {
    p.sorted.order.visit([=, out = pairs.get(), pair_of = pairs_of(p)](const auto* order) {
      for (int64_t i = begin; i < end; ++i)
        out[i] = pair_of(std::min<uint64_t>(order[i], edges - 1));
    });
  });
  solve_pairs(p, pairs.get(), pool);
}

void run(const Graph& graph, MessageOp op, Reduce reduce, const Reader* fill,
         const Array& tie_counts, Pool pool) {
  if (graph.receivers.size == 0) return;
  advise_huge_pages(graph.receivers);
  advise_huge_pages(tie_counts);
  const Blocking blocking(graph, op);
  const Space& batch = graph.batch;
  const bool is_narrow_sum = op == MessageOp::kSum && !fill && has_narrow_messages(graph);
  // Only rows that are final as they leave the registers, in whole cache lines.
  const bool is_final =
      graph.senders.item == blocking.acc_item && (reduce == Reduce::kSum || reduce == Reduce::kMax);
  const uintptr_t addresses = uintptr_t(graph.receivers.data) | uintptr_t(tie_counts.data);
  const bool streams = is_final && !is_narrow_sum && addresses % 64 == 0 &&
                       blocking.span(blocking.loop) % 16 == 0 && is_streamed(graph.receivers);
  std::optional<IdSort> shared;
  if (!is_narrow_sum && !graph.ordering && batch.count() > 1 &&
      graph.receiver_ids.size == graph.edges) {
    shared.emplace(Numbers(graph.receiver_ids, 0), graph.edges, graph.receiver_count, pool);
  }
  const int64_t bytes = (graph.edges + graph.receiver_count) * bytes_per_row(graph);
  pool.for_problems(batch.count(), bytes, [&](int64_t i, Pool pool) {
    const auto offset = [&](int operand) { return batch.offset(i, operand); };
    Problem p = {.graph = graph,
                 .blocking = blocking,
                 .reduce = reduce,
                 .fill = fill,
                 .sender_ids = {graph.sender_ids, offset(kSenderIds)},
                 .id_step = 1,
                 .weights = {graph.edge_values, offset(kEdgeValues)},
                 .senders = graph.senders.at(offset(kSenders)),
                 .out = graph.receivers.at(offset(kReceivers)),
                 .streams = streams};
    if (tie_counts.data)
      p.tie_counts = reinterpret_cast<uint32_t*>(tie_counts.at(offset(kReceivers)));
    if (const Ties& ties = graph.ties) {
      p.tied_weights = {ties.weights, offset(kTiedWeights)};
      p.tied_senders = ties.data.at(offset(kTiedData)),
      p.tied_receivers = ties.best.at(offset(kBest));
      if (ties.best_at_senders) std::swap(p.tied_senders, p.tied_receivers);
    }
    auto sorted = shared ? shared->entries() : sorted_entries(graph.ordering, offset(kOrdering));
    const Numbers receiver_ids(graph.receiver_ids, offset(kReceiverIds));
    std::optional<FoundStarts> found;
    if (is_narrow_sum) {
      // Rows whose edges are in order need no sort. Single elements would still fill no vector,
      // and few edges do not repay a start for each receiver.
      if (!sorted && blocking.row > 1 && graph.edges >= graph.receiver_count)
        found = find_starts(receiver_ids, graph.edges, graph.receiver_count, pool);
      if (found) sorted = found->entries;
      if (!sorted || !sorted->in_order()) {
        graph.note_bad_id();  // it does not look for them
        return scatter_messages(graph, i, pool);
      }
    }
    if (!sorted) return sort_and_solve(p, receiver_ids, pool);
    p.sorted = *sorted;
    look_up_and_solve(p, pool);
  });
}

}  // namespace

void propagate(const Call& call, Pool pool) {
  PropagateProblem p(call);
  with_own_check(call, p, pool, [&] { run(p, MessageOp::kSum, Reduce::kSum, nullptr, {}, pool); });
}

void propagate_ties(const Call& call, Pool pool) {
  run(PropagateProblem(call, Ties(call)), MessageOp::kTiedSum, Reduce::kSum, nullptr, {}, pool);
}

void propagate_reduce(const Call& call, Pool pool) {
  const PropagateReduceProblem p(call);
  const Reader fill(p.fill, 0, true);
  const MessageOp op = p.reduce == Reduce::kMean ? MessageOp::kSum
                       : p.count_ties            ? MessageOp::kCountedMax
                                                 : MessageOp::kMax;
  run(p, op, p.reduce, &fill, p.tie_counts, pool);
}

}  // namespace maskops::cpu
