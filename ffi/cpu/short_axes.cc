#include "cpu/short_axes.h"

namespace maskops::cpu {

int ShortAxes::slab_rank(const Space& space) {
  int depth = 0;
  for (int64_t slab = 1; depth + 1 < space.rank(); ++depth) {
    if (2 * (slab *= space.inner_size(depth)) > kMostEntries) break;
  }
  return depth;
}

ShortAxes::ShortAxes(const Space& space) {
  const int depth = slab_rank(space);
  for (int axis = 0; axis < depth; ++axis) slab_ *= space.inner_size(axis);
  span_ = slab_ * space.inner_size(depth);
  length_ = std::min(span_, kMostEntries);
  steps_.resize(space.operands() * length_);
  for (int operand = 0; operand < space.operands(); ++operand) {
    int64_t* steps = &steps_[operand * length_];
    bool is_even = true;
    for (int64_t axis = 0, period = 1; axis <= depth; period *= space.inner_size(axis++)) {
      const int64_t stride = space.inner_stride(operand, axis);
      const int64_t end = std::min(period * space.inner_size(axis), length_);
      for (int64_t i = period; i < end; ++i) steps[i] = steps[i - period] + stride;
      is_even &= stride == period * space.inner_stride(operand);
    }
    is_even_.push_back(is_even);
  }
}

}  // namespace maskops::cpu
