#include "common/graph.h"

namespace maskops {

Ties::Ties(const Call& call)
    : data(call.operand(5)),
      weights(call.operand(6)),
      best(call.operand(7)),
      best_at_senders(call.flag("best_at_senders")) {
  require(data.shape.size() >= 3, "node arrays need axes for nodes, heads and width");
  require((data.dtype == DType::kF32 || data.dtype == DType::kF64) && weights.dtype == data.dtype &&
              best.dtype == data.dtype,
          "ties are found among f32 or among f64");
}

Graph::Graph(const Call& call, const Array& senders, const Array& receivers,
             const Array& edge_values, const Ties& ties)
    : senders(senders),
      receivers(receivers),
      edge_values(edge_values),
      sender_ids(call.operand(3)),
      receiver_ids(call.operand(4)),
      ties(ties) {
  require(senders.shape.size() >= 3, "node arrays need axes for nodes, heads and width");
  const size_t rank = senders.shape.size() - 3;
  require(receivers.shape.size() == rank + 3 && edge_values.shape.size() == rank + 2 &&
              sender_ids.shape.size() == rank + 1 && receiver_ids.shape.size() == rank + 1,
          "operands differ in their number of batch axes");
  sender_count = senders.shape[rank];
  receiver_count = receivers.shape[rank];
  edges = sender_ids.shape[rank];
  heads = senders.shape[rank + 1];
  width = senders.shape[rank + 2];
  ordering = ordering_of(call, edges, receiver_count);

  const Shape batch_shape = call.result(0).shape.first(rank);
  const auto broadcasts = [&](const Array& array, std::initializer_list<int64_t> inner) {
    std::vector<int64_t> shape(batch_shape.begin(), batch_shape.end());
    shape.insert(shape.end(), inner);
    return array.broadcasts_to(shape);
  };
  const auto fits = [&](const Array& array, std::initializer_list<int64_t> inner) {
    return broadcasts(array, inner) && std::ranges::equal(array.shape.subspan(rank), inner);
  };
  require(fits(senders, {sender_count, heads, width}) &&
              fits(receivers, {receiver_count, heads, width}) &&
              broadcasts(edge_values, {edges, heads}) && fits(sender_ids, {edges}) &&
              fits(receiver_ids, {edges}) && (!ordering || fits(ordering.array, {ordering.size()})),
          "operand shapes do not match");
  require(!ties ||
              (fits(ties.best_at_senders ? ties.best : ties.data, {sender_count, heads, width}) &&
               fits(ties.best_at_senders ? ties.data : ties.best, {receiver_count, heads, width}) &&
               broadcasts(ties.weights, {edges, heads})),
          "the shapes of the ties do not match");
  require(sender_ids.dtype == receiver_ids.dtype &&
              (sender_ids.dtype == DType::kS32 || sender_ids.dtype == DType::kS64),
          "ids must both be int32 or both int64");
  require(is_inexact(senders.dtype) && receivers.dtype == senders.dtype &&
              edge_values.dtype == (is_half(senders.dtype) ? DType::kF32 : senders.dtype) &&
              (!ties || ties.data.dtype == senders.dtype),
          "dtypes do not match");

  const Array* const operands[] = {&senders,    &receivers,    &edge_values,
                                   &sender_ids, &receiver_ids, &ordering.array,
                                   &ties.data,  &ties.weights, &ties.best};
  batch = Space(int(std::size(operands)));
  for (size_t axis = 0; axis < rank; ++axis) {
    batch.push(batch_shape[axis], [&](int operand) {
      return operands[operand]->shape.empty() ? 0 : operands[operand]->stride(axis);
    });
  }
}

PropagateProblem::PropagateProblem(const Call& call, const Ties& ties)
    : Graph(call, call.operand(1), call.result(0), call.operand(2), ties) {}

PropagateReduceProblem::PropagateReduceProblem(const Call& call)
    : PropagateProblem(call),
      reduce(reduce_named(call.text("reduce"))),
      count_ties(call.flag("count_ties")),
      fill(call.operand(5)) {
  require(fill.size == 1 && fill.dtype == senders.dtype, "fill must be one element of a node");
  const bool compares = (reduce == Reduce::kMax || reduce == Reduce::kMin) &&
                        (senders.dtype == DType::kF32 || senders.dtype == DType::kF64);
  require(compares || (reduce == Reduce::kMean && !count_ties),
          "expected a mean, or amax or amin of f32 or f64");
  if (count_ties) {
    tie_counts = call.result(1);
    require(tie_counts.dtype == DType::kU32 && tie_counts.has_shape(receivers.shape),
            "tie counts must be uint32 like the receivers");
  }
}

EdgeDotProblem::EdgeDotProblem(const Call& call, const Ties& ties)
    : Graph(call, call.operand(1), call.operand(2), call.result(0), ties) {
  require(edge_values.size == batch.count() * edges * heads, "the result must have every edge");
}

}  // namespace maskops
