#include "common/ordering.h"

namespace maskops {

Ordering::Ordering(const Array& array, int64_t entries, int64_t segments)
    : array(array), entries(entries), segments(segments) {
  require(segments >= 0 && !array.shape.empty() && array.shape.back() - 2 * entries - 2 == segments,
          "the ordering does not match its ids");
  require(array.dtype == DType::kS64 ||
              (array.dtype == DType::kS32 && std::max(entries, segments) <= INT32_MAX),
          "an ordering must be int64, or int32 if its numbers fit");
}

Ordering ordering_of(const Call& call, int64_t entries, int64_t segments) {
  if (!call.has("ordering")) return {};
  return {call.operand(call.integer("ordering")), entries, segments};
}

SortIdsProblem::SortIdsProblem(const Call& call) : ids(call.operand(0)) {
  const Array result = call.result(0);
  require(!ids.shape.empty() && result.shape.size() == ids.shape.size() &&
              std::equal(ids.shape.begin(), ids.shape.end() - 1, result.shape.begin()) &&
              result.dtype == ids.dtype,
          "the ids and their ordering must have the same batch axes and dtype");
  out = {result, ids.shape.back(), call.integer("segments")};
}

}  // namespace maskops
