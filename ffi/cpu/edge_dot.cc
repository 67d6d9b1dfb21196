// The dot product of each edge's two rows.
#include "common/graph.h"
#include "cpu/check.h"
#include "cpu/kernels.h"
#include "cpu/levels.h"
#include "cpu/ordering.h"
#include "cpu/prefetch.h"

namespace maskops::cpu {
namespace {

using enum Graph::Operand;

// Taking the edges by receiver reads each receiver's row once, but the senders' ids and the results
// in random order. That pays for rows of this many bytes, if they are not all in cache anyway.
constexpr int64_t kLeastOrderedRowBytes = 256;

EdgeRows rows_of(const Graph& graph, int64_t problem) {
  EdgeRows rows = {.senders = graph.start(graph.senders, kSenders, problem),
                   .receivers = graph.start(graph.receivers, kReceivers, problem),
                   .out = graph.start(graph.edge_values, kEdgeValues, problem),
                   .heads = graph.heads,
                   .width = graph.width,
                   .far_rows = exceeds_shared_cache(graph.sender_count * graph.row_bytes())};
  if (const Ties& ties = graph.ties) {
    const size_t edge_axis = ties.weights.shape.size() - 2;
    rows.ties = {graph.start(ties.data, kTiedData, problem),
                 graph.start(ties.best, kBest, problem),
                 {graph.start(ties.weights, kTiedWeights, problem), ties.weights.stride(edge_axis)},
                 ties.best_at_senders};
    rows.tied_head_step = ties.weights.stride(edge_axis + 1);
    if (ties.best_at_senders) std::swap(rows.ties.senders, rows.ties.receivers);
  }
  return rows;
}

// The edges at positions [begin, end) of `order`, or of their own order if that is empty.
template <class Id>
void dot_range(const Graph& graph, const EdgeRows& rows, const Id* sender_ids,
               const Id* receiver_ids, Numbers order, int64_t begin, int64_t end) {
  const DotEdges dot = loops().edge_dot(graph.senders.dtype, bool(graph.ties));
  const int64_t out_bytes = graph.heads * graph.edge_values.item;
  const uint64_t last_edge = graph.edges - 1, last_sender = graph.sender_count - 1,
                 last_receiver = graph.receiver_count - 1;
  constexpr int64_t kRoom = kMostEntries + kRowsAhead;
  int64_t numbers[kRoom], senders[kRoom], receivers[kRoom];
  // Negative if an id is out of range.
  const auto signs_of = [&](int64_t i) {
    return senders[i] | (last_sender - senders[i]) | receivers[i] | (last_receiver - receivers[i]);
  };
  for (int64_t at = begin; at < end; at += kMostEntries) {
    const int64_t count = std::min(kMostEntries, end - at), known = std::min(kRoom, end - at);
    bool are_in_range = true;
    if (order.data) {
      for (int64_t i = 0; i < known; ++i) {
        const int64_t edge = numbers[i] = std::min<uint64_t>(order[at + i], last_edge);
        senders[i] = sender_ids[edge], receivers[i] = receiver_ids[edge];
        are_in_range &= int64_t(signs_of(i)) >= 0;
      }
      for (int64_t edge : std::span(numbers, count))
        __builtin_prefetch(rows.out + edge * out_bytes, 1);
    } else {
      const auto read = [&](int64_t* to, const Id* ids, int64_t bound) {
        prefetch_row(ids + at + known, std::min(count, end - at - known) * sizeof(Id));
        return loops().widen_ids(to, reinterpret_cast<const char*>(ids + at), sizeof(Id), 1, known,
                                 bound);
      };
      loops().ramp(numbers, 1, count, {at, 0, 1});
      are_in_range &= read(senders, sender_ids, graph.sender_count);
      are_in_range &= read(receivers, receiver_ids, graph.receiver_count);
    }
    for (int64_t* ids : {senders, receivers}) std::fill(ids + known, ids + count + kRowsAhead, 0);
    if (!are_in_range) graph.note_bad_id();
    int64_t kept = are_in_range ? count : 0;
    for (int64_t i = kept; i < count; ++i) {
      if (int64_t(signs_of(i)) < 0) {
        memset(rows.out + numbers[i] * out_bytes, 0, out_bytes);
      } else {
        numbers[kept] = numbers[i], senders[kept] = senders[i], receivers[kept] = receivers[i];
        ++kept;
      }
    }
    dot(rows, {numbers, senders, receivers, kept});
  }
}

void run(const Graph& graph, Pool pool) {
  if (graph.edge_values.size == 0) return;
  advise_huge_pages(graph.edge_values);
  const int64_t row_bytes = graph.row_bytes();
  const int64_t bytes_per_edge = 2 * row_bytes + 16;
  const bool gains_from_order =
      row_bytes >= kLeastOrderedRowBytes && graph.receiver_count * row_bytes > kCoreCacheBytes;
  pool.for_problems(graph.batch.count(), graph.edges * bytes_per_edge, [&](int64_t i, Pool pool) {
    const auto sorted = gains_from_order
                            ? sorted_entries(graph.ordering, graph.batch.offset(i, kOrdering))
                            : std::nullopt;
    const EdgeRows rows = rows_of(graph, i);
    Numbers(graph.sender_ids, graph.batch.offset(i, kSenderIds))
        .visit([&]<class Id>(const Id* senders) {
          const auto* receivers =
              reinterpret_cast<const Id*>(graph.start(graph.receiver_ids, kReceiverIds, i));
          pool.for_ranges(graph.edges, bytes_per_edge, [&](int64_t begin, int64_t end) {
            dot_range(graph, rows, senders, receivers, sorted ? sorted->order : Numbers(), begin,
                      end);
          });
        });
  });
}

}  // namespace

void edge_dot(const Call& call, Pool pool) {
  EdgeDotProblem p(call);
  with_own_check(call, p, pool, [&] { run(p, pool); });
}

void edge_dot_ties(const Call& call, Pool pool) { run(EdgeDotProblem(call, Ties(call)), pool); }

}  // namespace maskops::cpu
