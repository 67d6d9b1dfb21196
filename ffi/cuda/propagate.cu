// Reductions by receiver, whose source looks each row up by the edge's sender.
#include "cuda/destination.h"
#include "cuda/edges.h"
#include "cuda/kernels.h"
#include "cuda/memory.h"
#include "cuda/tiles.h"

namespace maskops::cuda {
namespace {

using enum Graph::Operand;

constexpr size_t kReceiverIdsOperand = 4;

// A source (sources.h) of each edge's weight times its sender's row.
template <class P, class Value = Arithmetic<typename P::Element>>
struct MessageRows {
  static constexpr int kSize = P::kSize;
  struct Located {
    int64_t row, weights;  // the row is kDropped without a sender
  };
  struct Loaded {
    P row;
    Value weight;
  };

  MessageRows(const Graph& graph, const Space& edges, Device& device)
      : weights(reinterpret_cast<const Value*>(graph.edge_values.data)),
        row(graph.heads * graph.width),
        head_step(graph.edge_values.stride(graph.edge_values.shape.size() - 1)),
        head_of(graph.width),
        weight_offsets(edges, kEdgeValues, device),
        senders(sender_end(graph, edges, device)) {}

  MASKOPS_DEVICE Located locate(int64_t edge) const {
    const int64_t id = senders.id(edge);
    return {senders.names_node(id) ? senders.starts(edge) + id * row : kDropped,
            weight_offsets(edge)};
  }
  MASKOPS_DEVICE bool present(const Located& at) const { return at.row != kDropped; }
  MASKOPS_DEVICE Loaded load(const Located& at, int64_t pack) const {
    const int64_t column = pack * kSize;
    return {P::load(senders.nodes, at.row + column),
            weights[at.weights + head_of(column) * head_step]};
  }
  MASKOPS_DEVICE Value value(const Loaded& loaded, int lane) const {
    return loaded.weight * convert<Value>(loaded.row.lanes[lane]);
  }

  const Value* weights;
  int64_t row, head_step;
  Divider head_of;
  Offsets weight_offsets;
  End senders;
};

// The scatter of the edges' rows to their receivers.
Indexed by_receiver(const Graph& graph, const Space& edges) {
  const int64_t row = graph.heads * graph.width;
  Indexed indexed = {Space(Indexed::kIndex + 1), {{graph.receiver_ids, graph.receiver_count, row}}};
  for (int axis = 0; axis < edges.rank(); ++axis) {
    indexed.space.push(edges.size(axis), [&](int operand) -> int64_t {
      if (operand == Indexed::kSource) return 0;
      return edges.stride(axis, operand == Indexed::kTarget ? kReceivers : kReceiverIds);
    });
  }
  return indexed;
}

// It counts for itself, since a segment also holds the edges that have no sender.
template <class T>
struct MeanOfMessages {
  using Value = Arithmetic<T>;
  struct Acc {
    MeanAcc<T> total;
    int64_t count;
  };
  static MASKOPS_INLINE Acc identity() { return {Mean<T>::identity(), 0}; }
  static MASKOPS_INLINE Acc lift(Value value) { return {convert<MeanAcc<T>>(value), 1}; }
  static MASKOPS_INLINE Acc combine(Acc a, Acc b) { return {a.total + b.total, a.count + b.count}; }
  static MASKOPS_INLINE T lower(Acc acc, int64_t) { return Mean<T>::lower(acc.total, acc.count); }
};

// Where means and extrema go.
template <class R, class P, class T = typename P::Element>
struct FilledDestination {
  MASKOPS_DEVICE void operator()(Segment segment, int64_t pack,
                                 const Pack<typename R::Acc, P::kSize>& accs) const {
    if (segment.end == segment.begin && !writes_untouched) return;
    P values = P::load(fill, 0, true);
    [[maybe_unused]] auto tied = Pack<uint32_t, P::kSize>::of(1);
#pragma unroll
    for (int lane = 0; lane < P::kSize; ++lane) {
      const auto acc = accs.lanes[lane];
      if constexpr (kCountsTies<R>) {
        if (acc.ties == 0) continue;
        tied.lanes[lane] = uint32_t(acc.ties);
      } else if (acc.count == 0) {
        continue;
      }
      values.lanes[lane] = R::lower(acc, 1);
    }
    const int64_t at = offsets(segment.cell) + pack * P::kSize;
    values.store(out, at);
    if constexpr (kCountsTies<R>) {
      if (ties) tied.store(ties, at);
    }
  }

  char *out, *ties;  // the latter may be null
  const char* fill;
  bool writes_untouched;
  Offsets offsets;
};

// A call's edges, as rows for their receivers.
struct Sending {
  explicit Sending(const Graph& graph)
      : graph(graph),
        edges(edge_space(graph)),
        rows(by_receiver(graph, edges), graph.heads * graph.width) {}

  // An ordering serves one graph, and a batch is sorted as a whole.
  bool is_ordered() const { return graph.ordering && graph.batch.count() == 1; }

  Partition partition(const Cells& numbering, Device& device) const {
    if (!is_ordered()) return Partition(numbering, kReceiverIdsOperand, device);
    Partition given(graph.ordering);
    given.by_cell = true;  // every receiver is written anyway
    return given;
  }

  const Graph& graph;
  const Space edges;
  const EntryRows rows;
};

void sum_by_tiles(const Sending& s, Device& device) {
  using F = Sum<float, float>;
  const Array& out = s.graph.receivers;
  device.set_bytes(out.data, 0, out.size * out.item);
  visit_atomic_pack<F, float>(has_packed_heads(s.graph), [&]<class P>(Tag<P>) {
    reduce_by_tiles<F>(out.data, s.rows, MessageRows<P>(s.graph, s.edges, device), device);
  });
}

void sum_by_segments(const Sending& s, Device& device) {
  const Array& out = s.graph.receivers;
  const Cells numbering(s.rows.entries, false);
  const Partition partition = s.partition(numbering, device);
  if (!partition.by_cell) device.set_bytes(out.data, 0, out.size * out.item);
  const Offsets offsets(numbering.offsets, 0, device);
  visit_inexact(out.dtype, [&]<class T>(Tag<T>) {
    using R = Sum<T, Arithmetic<T>>;  // the tree adds few terms in a row, so they cannot stall
    visit_row_pack<T>(has_packed_heads(s.graph), [&]<class P>(Tag<P>) {
      const Destination<R, P> destination = {.out = out.data,
                                             .dtype = out.dtype,
                                             .writes_untouched = partition.by_cell,
                                             .offsets = offsets};
      reduce_segments<R>(partition, MessageRows<P>(s.graph, s.edges, device),
                         s.rows.width / P::kSize, destination, device);
    });
  });
}

void fill_all(const PropagateReduceProblem& p, Device& device) {
  copy_all(p.fill, p.receivers, device);
  if (p.count_ties) set_all(p.tie_counts.data, p.tie_counts.item, p.tie_counts.size, 1, device);
}

template <class R, class T>
void reduce_by_segments(const PropagateReduceProblem& p, Device& device) {
  const Sending s(p);
  const Cells numbering(s.rows.entries, false);
  const Partition partition = s.partition(numbering, device);
  if (!partition.by_cell) fill_all(p, device);
  const Offsets offsets(numbering.offsets, 0, device);
  const bool is_packed = has_packed_heads(p) && alignment_of(p.tie_counts.data) == kWidest;
  visit_row_pack<T>(is_packed, [&]<class P>(Tag<P>) {
    const FilledDestination<R, P> destination = {p.receivers.data, p.tie_counts.data, p.fill.data,
                                                 partition.by_cell, offsets};
    reduce_segments<R>(partition, MessageRows<P>(p, s.edges, device), s.rows.width / P::kSize,
                       destination, device);
  });
}

}  // namespace

void propagate(const Call& call, Device& device) {
  const PropagateProblem p(call);
  const Array& out = p.receivers;
  if (out.size == 0) return;
  if (p.edges == 0) return device.set_bytes(out.data, 0, out.size * out.item);
  const Sending s(p);
  const bool by_tiles = !s.is_ordered() && out.dtype == DType::kF32 &&
                        !call.flag("deterministic") &&
                        most_atomics(s.rows.entries) <= kMostRoundings;
  (by_tiles ? sum_by_tiles : sum_by_segments)(s, device);
}

void propagate_reduce(const Call& call, Device& device) {
  const PropagateReduceProblem p(call);
  if (p.receivers.size == 0) return;
  if (p.edges == 0) return fill_all(p, device);
  visit_inexact(p.receivers.dtype, [&]<class T>(Tag<T>) {
    if (p.reduce == Reduce::kMean) return reduce_by_segments<MeanOfMessages<T>, T>(p, device);
    if constexpr (std::is_floating_point_v<T>) {
      p.reduce == Reduce::kMax ? reduce_by_segments<TiedExtremum<T, true>, T>(p, device)
                               : reduce_by_segments<TiedExtremum<T, false>, T>(p, device);
    }
  });
}

}  // namespace maskops::cuda
