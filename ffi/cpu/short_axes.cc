#include "cpu/short_axes.h"

namespace maskops::cpu {

ShortAxes::ShortAxes(const Space& space) {
  int depth = 0;
  while (depth + 1 < space.rank() && 2 * slab_ * space.inner_size(depth) <= kMostEntries)
    slab_ *= space.inner_size(depth++);
  span_ = slab_ * space.inner_size(depth);
  length_ = std::min(span_, kMostEntries);
  steps_.resize(space.operands() * length_);
  for (int operand = 0; operand < space.operands(); ++operand) {
    int64_t* steps = &steps_[operand * length_];
    bool is_dense = true;
    for (int64_t axis = 0, period = 1; axis <= depth; period *= space.inner_size(axis++)) {
      const int64_t stride = space.inner_stride(operand, axis);
      const int64_t end = std::min(period * space.inner_size(axis), length_);
      for (int64_t i = period; i < end; ++i) steps[i] = steps[i - period] + stride;
      is_dense &= stride == period;
    }
    is_dense_.push_back(is_dense);
  }
}

}  // namespace maskops::cpu
