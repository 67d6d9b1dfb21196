// The dot product of each edge's two rows.
#include "common/graph.h"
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
  const auto start = [&](const Array& array, int operand) {
    return array.at(graph.batch.offset(problem, operand));
  };
  EdgeRows rows = {.senders = start(graph.senders, kSenders),
                   .receivers = start(graph.receivers, kReceivers),
                   .out = start(graph.edge_values, kEdgeValues),
                   .heads = graph.heads,
                   .width = graph.width};
  if (const Ties& ties = graph.ties) {
    const size_t edge_axis = ties.weights.shape.size() - 2;
    rows.ties = {start(ties.data, kTiedData),
                 start(ties.best, kBest),
                 {start(ties.weights, kTiedWeights), ties.weights.stride(edge_axis)},
                 ties.best_at_senders};
    rows.tied_head_step = ties.weights.stride(edge_axis + 1);
    if (ties.best_at_senders) std::swap(rows.ties.senders, rows.ties.receivers);
  }
  return rows;
}

// `order` lists the edges, unless it is empty.
void dot_range(const Graph& graph, int64_t problem, Numbers order, int64_t begin, int64_t end) {
  const auto dot = loops().edge_dot(graph.senders.dtype, bool(graph.ties));
  const EdgeRows rows = rows_of(graph, problem);
  const int64_t out_bytes = graph.heads * graph.edge_values.item;
  const uint64_t edges = graph.edges, senders = graph.sender_count, receivers = graph.receiver_count;
  Numbers(graph.sender_ids, graph.batch.offset(problem, kSenderIds)).visit([&](const auto* from) {
    const auto* to = reinterpret_cast<decltype(from)>(
        graph.receiver_ids.at(graph.batch.offset(problem, kReceiverIds)));
    Edge block[kMostEntries + kRowsAhead];
    int64_t count = 0;
    for (int64_t at = begin; at < end; ++at) {
      const int64_t edge = order.data ? order[at] : at;
      if (uint64_t(edge) >= edges) continue;
      block[count] = {edge, from[edge], to[edge]};
      if (uint64_t(block[count].sender) >= senders || uint64_t(block[count].receiver) >= receivers) {
        memset(rows.out + edge * out_bytes, 0, out_bytes);
      } else if (++count == int64_t(std::size(block))) {
        dot(rows, block, kMostEntries);
        std::copy_n(block + kMostEntries, count = kRowsAhead, block);
      }
    }
    for (int64_t done = 0; done < count; done += kMostEntries) {
      const int64_t n = std::min(count - done, kMostEntries);
      memmove(block, block + done, (count - done) * sizeof(Edge));
      std::fill(block + count - done, block + std::max(count - done, n + kRowsAhead), block[0]);
      dot(rows, block, n);
    }
  });
}

void run(const Graph& graph, Pool pool) {
  if (graph.edge_values.size == 0) return;
  will_overwrite(graph.edge_values);
  const int64_t row_bytes = graph.heads * graph.width * graph.senders.item;
  const int64_t bytes_per_edge = 2 * row_bytes + 16;
  const bool gains_from_order =
      row_bytes >= kLeastOrderedRowBytes && graph.receiver_count * row_bytes > kCoreCacheBytes;
  pool.for_problems(graph.batch.count(), graph.edges * bytes_per_edge, [&](int64_t i, Pool pool) {
    const auto sorted = gains_from_order
                            ? sorted_entries(graph.ordering, graph.batch.offset(i, kOrdering))
                            : std::nullopt;
    pool.for_ranges(graph.edges, bytes_per_edge, [&](int64_t begin, int64_t end) {
      dot_range(graph, i, sorted ? sorted->order : Numbers(), begin, end);
    });
  });
}

}  // namespace

void edge_dot(const Call& call, Pool pool) { run(EdgeDotProblem(call), pool); }

void edge_dot_ties(const Call& call, Pool pool) { run(EdgeDotProblem(call, Ties(call)), pool); }

}  // namespace maskops::cpu
