// The mask kernels' calls, decoded and validated. A mask may be broadcast along any axis.
#pragma once

#include "common/call.h"

namespace maskops {

// (x, mask, value) -> out, which has value where the mask is set. Every operand may be broadcast.
struct FillProblem {
  enum Operand { kX, kMask, kValue };
  explicit FillProblem(const Call& call);

  Array x, mask, value, out;
  Space space;
};

// What expand and compress share. The first `batch_rank` axes of `shape` are independent problems.
// Each pairs its selected cells, in row-major order, with the first `length` packed elements.
struct Selection {
  enum Operand { kMask, kX, kPacked };
  Selection(const Call& call, const Array& x, const Array& mask, const Array& packed);

  Array x, mask;
  Array packed;  // shape: the batch axes, then `length`
  int64_t length;
  bool x_repeats;  // one element of x stands for all the cells of a problem
  Space batch;     // every Operand
  Space cells;     // kMask only
};

// (token, x, mask, source) -> out. Cells past the end of the source keep x. The source's last axis
// may be broadcast.
struct ExpandProblem : Selection {
  explicit ExpandProblem(const Call& call);

  Array out;
};

// (token, x, mask) -> packed, cut at `length` or padded to it with zeros.
struct CompressProblem : Selection {
  explicit CompressProblem(const Call& call);
};

// (mask) -> counts, int32 or int64, which has the mask's leading axes.
struct CountProblem {
  explicit CountProblem(const Call& call);

  Array mask, counts;
  int64_t cells;  // per count
};

// (counts) -> (numbers, totals). After the batch axes, which are all that the totals have, the
// numbers list each cell's row-major position as often as its count says, cut to their length or
// padded with the number of cells. Both results are int32 or both int64, and the counts are bool or
// of that type too. A negative count is 0, and a total that does not fit is some large number.
struct ListCellsProblem {
  explicit ListCellsProblem(const Call& call);

  Array counts, numbers, totals;
  int64_t cells, length;  // of each problem
};

}  // namespace maskops
