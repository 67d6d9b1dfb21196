// Message passing. The edges of all the problems in a batch are numbered as one list.
#include <bit>

#include "common/graph.h"
#include "cuda/destination.h"
#include "cuda/kernels.h"
#include "cuda/tiles.h"

namespace maskops::cuda {
namespace {

using enum Graph::Operand;

// The batch, then the edges.
Space edge_space(const Graph& graph) {
  Space space = graph.batch;
  const int64_t value_step = graph.edge_values.stride(graph.edge_values.shape.size() - 2);
  space.push(graph.edges, [&](int operand) -> int64_t {
    return operand == kEdgeValues ? value_step : operand == kSenderIds || operand == kReceiverIds;
  });
  return space;
}

// The node at one end of each edge.
struct End {
  End(const Array& nodes, int nodes_operand, const Array& ids, int ids_operand, int64_t count,
      const Space& edges, Device& device)
      : nodes(nodes.data),
        ids(ids.data),
        wide(ids.item == 8),
        count(count),
        starts(edges, nodes_operand, device),
        id_offsets(edges, ids_operand, device) {}

  MASKOPS_DEVICE int64_t id(int64_t edge) const {
    const int64_t at = id_offsets(edge);
    return wide ? read_as<int64_t, int64_t>(ids, at) : read_as<int64_t, int32_t>(ids, at);
  }
  MASKOPS_DEVICE bool names_node(int64_t id) const { return uint64_t(id) < uint64_t(count); }

  const char *nodes, *ids;
  bool wide;
  int64_t count;
  Offsets starts, id_offsets;
};

End sender_end(const Graph& g, const Space& edges, Device& device) {
  return {g.senders, kSenders, g.sender_ids, kSenderIds, g.sender_count, edges, device};
}

// A source (sources.h) of each edge's weight times its sender's row.
template <class P, class Value = Arithmetic<typename P::Element>>
struct Messages {
  static constexpr int kSize = P::kSize;
  struct Located {
    int64_t row, weights;  // the row is kDropped without a sender
  };
  struct Loaded {
    P row;
    Value weight;
  };

  Messages(const Graph& graph, const Space& edges, Device& device)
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

template <class T>
MASKOPS_DEVICE T from_lane(T value, int distance) {
  if constexpr (kIsComplex<T>) {
    return {from_lane(value.re, distance), from_lane(value.im, distance)};
  } else {
    return __shfl_xor_sync(kAllLanes, value, distance);
  }
}

struct Ends {
  End senders, receivers;
};

// A team of 2^team_bits lanes shares each product. `products` has a row for each edge.
template <class P, class Value = Arithmetic<typename P::Element>>
MASKOPS_KERNEL dot_rows(Value* out, Grid products, int64_t width, int team_bits,
                        MASKOPS_CONSTANT Ends ends) {
  const int team = 1 << team_bits, member = threadIdx.x & (team - 1);
  const int64_t threads = products.points << team_bits, row = products.columns * width;
  // Whole warps, since every lane takes part in a shuffle.
  for (int64_t thread : thread_share((threads + kWarp - 1) & -kWarp)) {
    const int64_t product = thread >> team_bits;
    Value total = {};
    if (thread < threads) {
      const auto [edge, head] = products(product);
      const int64_t sender = ends.senders.id(edge), receiver = ends.receivers.id(edge);
      if (ends.senders.names_node(sender) && ends.receivers.names_node(receiver)) {
        const int64_t left = ends.senders.starts(edge) + sender * row + head * width;
        const int64_t right = ends.receivers.starts(edge) + receiver * row + head * width;
        for (int64_t column = member * P::kSize; column < width; column += team * P::kSize) {
          const P a = P::load(ends.senders.nodes, left + column);
          const P b = P::load(ends.receivers.nodes, right + column);
#pragma unroll
          for (int lane = 0; lane < P::kSize; ++lane) {
            total = total + convert<Value>(a.lanes[lane]) * convert<Value>(b.lanes[lane]);
          }
        }
      }
    }
    for (int distance = team / 2; distance > 0; distance /= 2) {
      total = total + from_lane(total, distance);
    }
    if (thread < threads && member == 0) out[product] = total;
  }
}

bool has_packed_heads(const Graph& g) {
  return alignment_of(g.width * g.senders.item, g.senders.data, g.receivers.data) == kWidest;
}

void propagate_by_tiles(const Graph& graph, const Space& edges, const Rows& rows, Device& device) {
  using F = Sum<float, float>;
  const Array& out = graph.receivers;
  device.set_bytes(out.data, 0, out.size * out.item);
  visit_atomic_pack<F, float>(has_packed_heads(graph), [&]<class P>(Tag<P>) {
    reduce_by_tiles<F>(out.data, rows, Messages<P>(graph, edges, device), device);
  });
}

void propagate_sorted(const Graph& graph, const Space& edges, const Rows& rows, Device& device) {
  const Array& out = graph.receivers;
  const Cells numbering(rows.entries, false);
  const Partition partition(numbering, device);
  if (!partition.by_cell) device.set_bytes(out.data, 0, out.size * out.item);
  const Offsets offsets(numbering.offsets, 0, device);
  visit_inexact(out.dtype, [&]<class T>(Tag<T>) {
    visit_row_pack<T>(has_packed_heads(graph), [&]<class P>(Tag<P>) {
      const Destination<Sum<T>, P> destination = {.out = out.data,
                                                  .dtype = out.dtype,
                                                  .writes_untouched = partition.by_cell,
                                                  .offsets = offsets};
      reduce_segments<Sum<T>>(partition, Messages<P>(graph, edges, device), rows.width / P::kSize,
                              destination, device);
    });
  });
}

}  // namespace

// A row sum by receiver, whose source looks each row up by the edge's sender.
void propagate(const Call& call, Device& device) {
  const PropagateProblem p(call);
  const Array& out = p.receivers;
  if (out.size == 0) return;
  if (p.edges == 0) return device.set_bytes(out.data, 0, out.size * out.item);

  const Space edges = edge_space(p);
  const Rows rows(by_receiver(p, edges), p.heads * p.width);
  const bool by_tiles = out.dtype == DType::kF32 && !call.flag("deterministic") &&
                        most_atomics(rows.entries) <= kMostRoundings;
  (by_tiles ? propagate_by_tiles : propagate_sorted)(p, edges, rows, device);
}

void edge_dot(const Call& call, Device& device) {
  const EdgeDotProblem p(call);
  if (p.edge_values.size == 0) return;
  const Space edges = edge_space(p);
  const Ends ends = {
      sender_end(p, edges, device),
      End(p.receivers, kReceivers, p.receiver_ids, kReceiverIds, p.receiver_count, edges, device)};
  const Grid products(edges.count(), p.heads);
  visit_inexact(p.senders.dtype, [&]<class T>(Tag<T>) {
    visit_row_pack<T>(has_packed_heads(p), [&]<class P>(Tag<P>) {
      const uint64_t packs = std::clamp<int64_t>(p.width / P::kSize, 1, kWarp);
      const int team_bits = int(std::bit_width(packs)) - 1;
      device.launch(dot_rows<P>, products.points << team_bits,
                    reinterpret_cast<Arithmetic<T>*>(p.edge_values.data), products, p.width,
                    team_bits, ends);
    });
  });
}

}  // namespace maskops::cuda
