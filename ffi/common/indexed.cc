#include "common/indexed.h"

#include <cstdlib>
#include <utility>

namespace maskops {
namespace {

bool window_fits(int64_t start, int64_t step, int64_t length, int64_t bound) {
  if (length == 0) return true;
  const __int128 last = start + __int128{step} * (length - 1);
  return step != 0 && start >= 0 && start < bound && last >= 0 && last < bound;
}

// Targets are offsets into `x` and sources offsets into `updates`.
Indexed decode(const Call& call, size_t first_index, const Array& x, const Array& updates) {
  const Shape x_shape = call.integers("x_shape"), shape = call.integers("shape");
  const Shape axes = call.integers("axes"), starts = call.integers("starts"),
              steps = call.integers("steps");
  element_count(x_shape);
  const bool empty = element_count(shape) == 0;
  require(x.broadcasts_to(x_shape), "x does not match x_shape");
  require(updates.broadcasts_to(shape), "the updates do not match the update space");
  require(
      axes.size() == x_shape.size() && starts.size() == axes.size() && steps.size() == axes.size(),
      "expected one axis, start and step for each axis of x");

  Indexed result;
  const bool wrap = call.flag("wrap");
  int64_t origin = 0;
  for (size_t axis = 0; axis < axes.size(); ++axis) {
    if (axes[axis] < 0) {
      const Array index = call.operand(first_index + result.indices.size());
      require(is_integer(index.dtype), "indices must be integers");
      require(index.broadcasts_to(shape), "an index does not match the update space");
      const int64_t wrap_by = wrap && is_signed_integer(index.dtype) ? x_shape[axis] : 0;
      result.indices.push_back({index, x_shape[axis], x.stride(axis), wrap_by});
      continue;
    }
    require(size_t(axes[axis]) < shape.size() && std::ranges::count(axes, axes[axis]) == 1,
            "each window needs an update axis of its own");
    require(window_fits(starts[axis], steps[axis], shape[axes[axis]], x_shape[axis]),
            "a window leaves x");
    if (!empty) origin += starts[axis] * x.stride(axis);
  }
  // An ordering may follow the indices, and on CUDA the results of a sort.
  const size_t end = call.has("ordering") ? call.integer("ordering")
                     : call.has("sorted") ? call.integer("sorted")
                                          : call.operand_count();
  require(end == first_index + result.indices.size(), "too many index arrays");

  result.space = Space(Indexed::kIndex + int(result.indices.size()));
  result.space.origin(Indexed::kTarget) = origin;
  if (empty) result.space.push(0, [](int) { return 0; });
  for (size_t axis = 0; !empty && axis < shape.size(); ++axis) {
    const size_t window = std::ranges::find(axes, int64_t(axis)) - axes.begin();
    result.space.push(shape[axis], [&](int operand) -> int64_t {
      if (operand == Indexed::kSource) return updates.stride(axis);
      if (operand != Indexed::kTarget) {
        return result.indices[operand - Indexed::kIndex].values.stride(axis);
      }
      return window < axes.size() ? steps[window] * x.stride(window) : 0;
    });
  }
  return result;
}

bool moves_whole_rows(const Call& call, const ScatterProblem& p) {
  if (p.indexed.indices.size() != 1) return false;
  const Shape shape = call.integers("shape"), axes = call.integers("axes"),
              steps = call.integers("steps");
  if (axes[0] >= 0 || shape.empty()) return false;
  const Array& ids = p.indexed.indices[0].values;
  for (size_t axis = 1; axis < axes.size(); ++axis) {
    if (axes[axis] != int64_t(axis) || steps[axis] != 1) return false;
  }
  return ids.size == shape[0] && ids.shape[0] == shape[0] && p.updates.has_shape(shape) &&
         std::ranges::equal(shape.subspan(1), p.out.shape.subspan(1));
}

}  // namespace

bool Indexed::varies(int axis) const {
  for (int operand = kIndex; operand < space.operands(); ++operand) {
    if (space.stride(axis, operand) != 0) return true;
  }
  return false;
}

bool Indexed::has_rows() const {
  return space.inner_stride(kTarget) != 0 && !varies(space.rank() - 1);
}

int64_t Indexed::most_duplicates() const {
  int64_t count = 1;
  for (int axis = 0; axis < space.rank(); ++axis) count *= is_windowed(axis) ? 1 : space.size(axis);
  return count;
}

int64_t Indexed::index_combinations() const {
  int64_t count = 1;
  for (const IndexArray& index : indices) count *= index.bound;
  return count;
}

int64_t Indexed::reachable_elements() const {
  int64_t count = index_combinations();
  for (int axis = 0; axis < space.rank(); ++axis) count *= is_windowed(axis) ? space.size(axis) : 1;
  return count;
}

Cells::Cells(Indexed tile, bool by_rows) : offsets(1), numbered(std::move(tile)) {
  struct Axis {
    int64_t size;
    int64_t* stride;
  };
  Space& space = numbered.space;
  std::vector<Axis> axes;
  for (IndexArray& index : numbered.indices) axes.push_back({index.bound, &index.stride});
  for (int axis = 0; axis < space.rank() - by_rows; ++axis) {
    if (numbered.is_windowed(axis)) {
      axes.push_back({space.size(axis), &space.stride(axis, Indexed::kTarget)});
    }
  }
  std::ranges::sort(axes, std::greater(), [](Axis axis) { return std::abs(*axis.stride); });

  offsets.origin(0) = std::exchange(space.origin(Indexed::kTarget), 0);
  for (Axis axis : axes) offsets.push(axis.size, [&](int) { return *axis.stride; });
  int64_t stride = offsets.count();
  for (Axis axis : axes) *axis.stride = stride /= axis.size;
}

ScatterProblem::ScatterProblem(const Call& call)
    : x(call.operand(1)),
      updates(call.operand(2)),
      out(call.result(0)),
      reduce(reduce_named(call.text("reduce"))),
      include_self(call.flag("include_self")),
      count_ties(call.flag("count_ties")),
      indexed(decode(call, 3, out, updates)) {
  require(out.has_shape(call.integers("x_shape")), "the result does not match x_shape");
  require(x.size == 1 || x.has_shape(out.shape), "x must be one element or the result's shape");
  require(x.dtype == out.dtype && updates.dtype == out.dtype, "dtypes differ");
  if (count_ties) {
    ties = call.result(1);
    require(reduce != Reduce::kAssign, "only amax and amin have ties");
    require(ties.dtype == DType::kU32 && ties.has_shape(out.shape), "ties must be uint32 like x");
  }
  is_by_segments = reduce != Reduce::kAssign && moves_whole_rows(call, *this);
  if (call.has("ordering")) {
    require(is_by_segments && !call.flag("wrap"),
            "an ordering serves only to reduce whole rows by one vector of ids");
    ordering = ordering_of(call, updates.shape[0], out.shape[0]);
    require(ordering.array.shape.size() == 1, "a scatter's ordering has no batch axes");
  }
}

GatherProblem::GatherProblem(const Call& call)
    : x(call.operand(1)), out(call.result(0)), indexed(decode(call, 2, x, out)) {
  require(out.has_shape(call.integers("shape")), "the result does not match the update space");
  require(x.dtype == out.dtype, "dtypes differ");
}

GatherTiesProblem::GatherTiesProblem(const Call& call)
    : shares(call.operand(1)),
      best(call.operand(2)),
      updates(call.operand(3)),
      out(call.result(0)),
      indexed(decode(call, 4, best, out)) {
  require(best.has_shape(call.integers("x_shape")) && shares.has_shape(best.shape),
          "shares and best must have x_shape");
  require(out.has_shape(call.integers("shape")) && updates.has_shape(out.shape),
          "the updates and the result must fill the update space");
  require(shares.dtype == out.dtype && best.dtype == out.dtype && updates.dtype == out.dtype,
          "dtypes differ");
}

OtherFactorsProblem::OtherFactorsProblem(const Call& call)
    : updates(call.operand(1)),
      out(call.result(0)),
      indexed(decode(call, 2, Array{.shape = call.integers("x_shape")}, out)) {
  require(out.has_shape(call.integers("shape")) && updates.has_shape(out.shape),
          "the updates and the result must fill the update space");
  require(updates.dtype == out.dtype && is_inexact(out.dtype) && !is_half(out.dtype),
          "expected one inexact dtype of 32 bits or more");
}

IndicesProblem::IndicesProblem(const Call& call, DType dtype)
    : out(call.result(0)), indexed(decode(call, 0, Array{.shape = call.integers("x_shape")}, out)) {
  require(out.has_shape(call.integers("shape")) && out.dtype == dtype,
          "the result must fill the update space, in the kernel's dtype");
}

SoftmaxProblem::SoftmaxProblem(const Call& call, size_t arrays)
    : values(call.operand(1)),
      weights(call.operand(arrays)),
      out(call.result(0)),
      indexed(decode(call, arrays + 1, Array{.shape = call.integers("x_shape")}, out)),
      segments(element_count(call.integers("x_shape"))) {
  for (const Array& array : {values, weights, out}) {
    require(array.dtype == DType::kF32 && array.has_shape(call.integers("shape")),
            "expected f32 arrays that fill the update space");
  }
}

}  // namespace maskops
