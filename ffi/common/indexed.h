// Scatters and gathers, decoded and validated.
//
// Both pair each point of an update space with one element of x. Each axis of x is addressed either
// by an index array or by a window: start + step * (the position along one update axis).
//
// Attributes: `x_shape`; `shape`, the update space; `wrap`; and for each axis of x, `axes` (its
// update axis, or -1 for the next index array), `starts` and `steps`.
// Operand 0 is the token of the bounds check. It orders the call and is never read.
#pragma once

#include "common/call.h"
#include "common/ordering.h"
#include "common/reductions.h"

namespace maskops {

struct IndexArray {
  Array values;
  int64_t bound;   // the size of its axis of x
  int64_t stride;  // what one step along that axis adds to the target
  // What is added to a negative index: `bound`, or 0 if that is out of range. An unsigned index can
  // only look negative.
  int64_t wrap_by = 0;
};

struct Indexed {
  // The operands of `space`. Index array k is operand kIndex + k.
  enum Operand { kTarget, kSource, kIndex };

  Space space;
  SmallVector<IndexArray, 2> indices;
  bool* saw_bad_index = nullptr;  // if given, the CPU kernels set it when they drop an update

  // In a scatter, points that differ along a windowed axis never share a target.
  bool is_windowed(int axis) const { return space.stride(axis, kTarget) != 0; }
  bool varies(int axis) const;  // whether some index changes along it
  // Whether no index changes along the inner axis, so that whole rows move.
  bool has_rows() const;
  // The most updates that one element of x can receive.
  int64_t most_duplicates() const;
  // The number of targets that the indices choose between, at one position of the windows.
  int64_t index_combinations() const;
  // The number of elements of x that the indices could reach.
  int64_t reachable_elements() const;
};

// The elements that a scatter can reach, numbered densely as cells. With `by_rows`, a cell is a
// whole run of the inner axis. It must reach at least one.
struct Cells {
  Cells(Indexed tile, bool by_rows);

  Space offsets;     // from a cell to its offset in the result
  Indexed numbered;  // the scatter with cell numbers as its targets
};

// (token, x, updates, indices...) -> (out[, ties]). x is whole, or one element standing for all.
// Attributes: `reduce`, `include_self`, `count_ties`. Updates with a bad index are dropped.
//
// ordered_scatter: (token, x, updates, ids, ordering), with the attribute `ordering` too. It is by
// segments, and the ids do not wrap.
struct ScatterProblem {
  explicit ScatterProblem(const Call& call);
  ScatterProblem() = default;

  Array x, updates, out;
  Array ties;  // uint32: how many operands equal the extremum, or 1 where nothing was written
  Reduce reduce = Reduce::kSum;
  bool include_self = true, count_ties = false;
  // x is [segments, row...], the updates are [entries, row...] and not broadcast, the ids are
  // [entries, 1...], and the reduction is any but "assign".
  bool is_by_segments = false;
  Indexed indexed;
  Ordering ordering;
};

// (token, x, indices...) -> out, with 0 at a bad index. x may be broadcast.
struct GatherProblem {
  explicit GatherProblem(const Call& call);

  Array x, out;
  Indexed indexed;
};

// (token, shares, best, updates, indices...) -> out: the gather of `shares` where an update ties
// with the gather of `best`, and 0 elsewhere. Nothing but the indices is broadcast.
struct GatherTiesProblem {
  explicit GatherTiesProblem(const Call& call);

  Array shares, best, updates, out;
  Indexed indexed;
};

// (token, updates, indices...) -> out: for each update, the product of the other updates with its
// target, or 0 at a bad index.
struct OtherFactorsProblem {
  explicit OtherFactorsProblem(const Call& call);

  Array updates, out;
  Indexed indexed;
};

// (indices...) -> out, one value of a fixed dtype for each update. There is no token, so that calls
// on the same indices are equal.
struct IndicesProblem {
  IndicesProblem(const Call& call, DType dtype);

  Array out;
  Indexed indexed;
};

// (token, values, indices...) -> out: the softmax of the values that share a target; and
// (token, values, weights, indices...) -> out: the gradient of a softmax that gave `weights`, for
// the cotangent `values`. All are f32 and fill the update space.
struct SoftmaxProblem {
  SoftmaxProblem(const Call& call, size_t arrays);

  Array values, weights, out;
  Indexed indexed;
  int64_t segments;  // elements of x_shape
};

}  // namespace maskops
