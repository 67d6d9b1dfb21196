#include "cpu/propagate_narrow.h"

#include <utility>

#include "cpu/scatter.h"
#include "cpu/walk.h"

namespace maskops::cpu {
namespace {

using enum Graph::Operand;

constexpr int64_t kMostColumns = 16;

// As RowLayout::source. An entry's source is the number of its edge.
struct Source {
  NarrowMessages messages;
  Combine sum;
};

// Calls combine(sum, entries, rows) with the messages of entries [begin, end) as their sources.
template <class Visit>
auto with_messages(const Entries& block, const RowLayout& rows, int64_t begin, int64_t end,
                   Visit combine) {
  const Source& source = *reinterpret_cast<const Source*>(rows.source);
  alignas(64) float staged[kMostEntries * kMostColumns];
  loops().narrow_messages(staged + begin * rows.width, source.messages, slice(block, begin, end));
  return combine(source.sum, Entries{block.targets, nullptr, 0, rows.width, block.count, block.raw},
                 RowLayout{reinterpret_cast<const char*>(staged), rows.width, 1, rows.target_step,
                           rows.target_scale, rows.far_targets});
}

void add_entries(char* target, const Entries& block, const RowLayout& rows) {
  with_messages(block, rows, 0, block.count,
                [=](const Combine& sum, const auto&... staged) { sum.entries(target, staged...); });
}

bool add_runs(char* acc, const Runs& runs, const Entries& block, const RowLayout& rows) {
  return with_messages(
      block, rows, runs.starts[0], runs.starts[runs.count],
      [&](const Combine& sum, const auto&... staged) { return sum.runs(acc, runs, staged...); });
}

}  // namespace

bool has_narrow_messages(const Graph& graph) {
  return graph.senders.dtype == DType::kF32 && graph.sender_ids.dtype == DType::kS32 &&
         graph.edge_values.shape.back() == 1 && graph.heads * graph.width <= kMostColumns;
}

void scatter_messages(const Graph& graph, int64_t problem, Pool pool) {
  const auto start = [&](const Array& array, int operand) {
    return array.at(graph.batch.offset(problem, operand));
  };
  const int64_t row = graph.heads * graph.width;
  ReduceLoops reducer = loops().reduce(Reduce::kSum, DType::kF32, 4, false);
  Source source = {
      {.senders = reinterpret_cast<const float*>(start(graph.senders, kSenders)),
       .weights = reinterpret_cast<const float*>(start(graph.edge_values, kEdgeValues)),
       .sender_ids = reinterpret_cast<const int32_t*>(start(graph.sender_ids, kSenderIds)),
       .sender_count = graph.sender_count,
       .width = row,
       .weight_step = graph.edge_values.stride(graph.edge_values.shape.size() - 2)},
      std::exchange(reducer.accumulate, {add_entries, add_runs})};

  float zero = 0;
  ScatterProblem scatter;
  scatter.x = {.data = reinterpret_cast<char*>(&zero), .item = 4, .size = 1};
  scatter.updates.data = reinterpret_cast<char*>(&source);
  scatter.out = {.data = start(graph.receivers, kReceivers),
                 .dtype = DType::kF32,
                 .item = 4,
                 .size = graph.receiver_count * row};
  Array ids = graph.receiver_ids;
  ids.data = start(ids, kReceiverIds);
  scatter.indexed.indices.push_back({ids, graph.receiver_count, row});
  Space& space = scatter.indexed.space = Space(Indexed::kIndex + 1);
  space.push(graph.edges, [](int operand) { return operand != Indexed::kTarget; });
  space.push(row, [](int operand) { return operand == Indexed::kTarget; });
  run_scatter(scatter, reducer, pool);
}

}  // namespace maskops::cpu
