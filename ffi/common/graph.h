// The fused message-passing calls, decoded and validated.
//
// After any number of batch axes, along which operands may be broadcast, node arrays have shape
// [nodes, heads, width], edge arrays [edges, heads] and ids [edges]. A weight for each element is a
// head of width 1. Edge arrays are f32 beside half-precision nodes, and as operands may be
// broadcast along both their axes. Both id arrays are int32, or both int64. An edge with an id out
// of range is dropped.
//
// Every call may end in the Ordering of its receiver ids, whose position the attribute `ordering`
// then gives. It changes only the order of a sum.
#pragma once

#include "common/call.h"
#include "common/ordering.h"
#include "common/reductions.h"

namespace maskops {

// The operands and the result of an earlier propagate_reduce by amax or amin, all f32 or all f64.
// They leave out each element of a message unless
//   ties_with(weights[e] * data[sender_ids[e]], best[receiver_ids[e]]).
// With the attribute `best_at_senders`, that call went the other way along the edges, so the two
// ids change places in this test.
struct Ties {
  Ties() = default;
  explicit Ties(const Call& call);  // operands 5 to 7

  explicit operator bool() const { return !data.shape.empty(); }

  Array data, weights, best;
  bool best_at_senders = false;
};

struct Graph {
  enum Operand {
    kSenders,
    kReceivers,
    kEdgeValues,
    kSenderIds,
    kReceiverIds,
    kOrdering,
    kTiedData,
    kTiedWeights,
    kBest,
  };
  // The ids are operands 3 and 4.
  Graph(const Call& call, const Array& senders, const Array& receivers, const Array& edge_values,
        const Ties& ties);

  int64_t row_bytes() const { return heads * width * senders.item; }
  void note_bad_id() const {
    if (saw_bad_index) __atomic_store_n(saw_bad_index, true, __ATOMIC_RELAXED);
  }
  // Where one problem of the batch begins in the array of an operand.
  char* start(const Array& array, Operand operand, int64_t problem) const {
    return array.at(batch.offset(problem, operand));
  }

  Array senders, receivers, edge_values, sender_ids, receiver_ids;
  Ordering ordering;
  Ties ties;
  int64_t sender_count, receiver_count, edges, heads, width;
  Space batch;                    // every Operand, with strides of 0 for those that the call lacks
  bool* saw_bad_index = nullptr;  // for a call that checks its own ids
};

// propagate: (token, senders, edge_values, sender_ids, receiver_ids) -> receivers
//   receivers[receiver_ids[e]] += edge_values[e] * senders[sender_ids[e]], from 0
// propagate_ties: the same with (data, weights, best) after the ids, and only the elements that
// tie.
struct PropagateProblem : Graph {
  explicit PropagateProblem(const Call& call, const Ties& ties = {});
};

// propagate_reduce: (token, senders, edge_values, sender_ids, receiver_ids, fill) ->
// (receivers[, tie_counts])
// Reduces the same messages by the attribute `reduce`. A receiver that has none gets the one
// element of `fill`, which has the nodes' dtype.
// - "mean" divides by the number of edges that are not dropped, and does not overflow.
// - "amax" and "amin" take f32 and f64 only. NaN propagates. With the attribute `count_ties`, a
//   uint32 like the receivers says how many messages tie with each result, or 1 if there are none.
struct PropagateReduceProblem : PropagateProblem {
  explicit PropagateReduceProblem(const Call& call);

  Reduce reduce;
  bool count_ties;
  Array fill, tie_counts;
};

// edge_dot: (token, senders, receivers, sender_ids, receiver_ids) -> edge_values
//   edge_values[e] = dot(senders[sender_ids[e]], receivers[receiver_ids[e]]) over the width, or 0
//   for an edge that is dropped
// edge_dot_ties: the same with (data, weights, best) after the ids, and only the elements that tie.
struct EdgeDotProblem : Graph {
  explicit EdgeDotProblem(const Call& call, const Ties& ties = {});
};

}  // namespace maskops
