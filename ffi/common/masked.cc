#include "common/masked.h"

namespace maskops {

FillProblem::FillProblem(const Call& call)
    : x(call.operand(0)), mask(call.operand(1)), value(call.operand(2)), out(call.result(0)) {
  require(mask.dtype == DType::kBool, "the mask must be bool");
  require(x.dtype == out.dtype && value.dtype == out.dtype, "dtypes differ");
  require(
      x.broadcasts_to(out.shape) && mask.broadcasts_to(out.shape) && value.broadcasts_to(out.shape),
      "an operand does not broadcast to the result");
  space = space_of(out.shape, 0, out.shape.size(), {&x, &mask, &value});
}

Selection::Selection(const Call& call, const Array& x, const Array& mask, const Array& packed)
    : x(x), mask(mask), packed(packed), length(call.integer("length")) {
  const Shape shape = call.integers("shape");
  const size_t batch_rank = call.integer("batch_rank");
  element_count(shape);
  require(mask.dtype == DType::kBool, "the mask must be bool");
  require(x.dtype == packed.dtype, "dtypes differ");
  require(x.broadcasts_to(shape) && mask.broadcasts_to(shape),
          "x or the mask does not match shape");
  require(batch_rank <= shape.size() && length >= 0, "batch_rank or length is out of range");
  std::vector<int64_t> packed_shape(shape.begin(), shape.begin() + batch_rank);
  packed_shape.push_back(length);
  require(packed.broadcasts_to(packed_shape), "the packed array does not match batch and length");

  batch = space_of(shape, 0, batch_rank, {&mask, &x, &packed});
  cells = space_of(shape, batch_rank, shape.size(), {&mask});
  const int64_t x_cells = element_count(x.shape.subspan(batch_rank));
  x_repeats = x_cells != cells.count();
  require(!x_repeats || x_cells == 1, "x must have every cell or only one");
}

ExpandProblem::ExpandProblem(const Call& call)
    : Selection(call, call.operand(1), call.operand(2), call.operand(3)), out(call.result(0)) {
  require(out.has_shape(call.integers("shape")) && out.dtype == x.dtype,
          "the result does not match x");
}

CompressProblem::CompressProblem(const Call& call)
    : Selection(call, call.operand(1), call.operand(2), call.result(0)) {
  require(packed.shape.back() == length && packed.size == batch.count() * length,
          "the result does not match batch and length");
}

CountProblem::CountProblem(const Call& call) : mask(call.operand(0)), counts(call.result(0)) {
  require(mask.dtype == DType::kBool, "the mask must be bool");
  require(counts.shape.size() <= mask.shape.size() &&
              counts.has_shape(mask.shape.first(counts.shape.size())),
          "the counts must have the mask's leading axes");
  cells = element_count(mask.shape.subspan(counts.shape.size()));
  require(counts.dtype == DType::kS64 || (counts.dtype == DType::kS32 && cells <= INT32_MAX),
          "the counts must be int32 or int64, and wide enough");
}

ListCellsProblem::ListCellsProblem(const Call& call)
    : counts(call.operand(0)), numbers(call.result(0)), totals(call.result(1)) {
  const size_t rank = totals.shape.size();
  require(counts.shape.size() >= rank && totals.has_shape(counts.shape.first(rank)) &&
              numbers.shape.size() == rank + 1 && totals.has_shape(numbers.shape.first(rank)),
          "the batch axes do not match");
  cells = element_count(counts.shape.subspan(rank));
  length = numbers.shape.back();
  require(numbers.dtype == DType::kS64 ||
              (numbers.dtype == DType::kS32 && std::max(cells, length) <= INT32_MAX),
          "the numbers must be int64, or int32 if they fit");
  require(totals.dtype == numbers.dtype &&
              (counts.dtype == DType::kBool || counts.dtype == numbers.dtype),
          "dtypes do not match");
}

}  // namespace maskops
