// What the message-passing kernels share. The edges of all the problems in a batch are one list.
#pragma once

#include "common/graph.h"
#include "cuda/walk.h"

namespace maskops::cuda {

// The batch, then the edges.
inline Space edge_space(const Graph& graph) {
  Space space = graph.batch;
  const int64_t value_step = graph.edge_values.stride(graph.edge_values.shape.size() - 2);
  space.push(graph.edges, [&](int operand) -> int64_t {
    using enum Graph::Operand;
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

inline End sender_end(const Graph& g, const Space& edges, Device& device) {
  return {g.senders,      Graph::kSenders, g.sender_ids, Graph::kSenderIds,
          g.sender_count, edges,           device};
}

inline bool has_packed_heads(const Graph& g) {
  return alignment_of(g.width * g.senders.item, g.senders.data, g.receivers.data) == kWidest;
}

}  // namespace maskops::cuda
