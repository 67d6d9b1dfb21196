#include <bit>

#include "cuda/walk.h"

namespace maskops::cuda {
namespace {

template <class Function>
MASKOPS_KERNEL tabulate(int64_t* table, int64_t points, MASKOPS_CONSTANT Function function) {
  for (int64_t point : thread_share(points)) table[point] = function(point);
}

template <class Function>
const int64_t* table_of(const Function& function, int64_t points, Device& device) {
  int64_t* table = device.reserve<int64_t>(points);
  device.launch(tabulate<Function>, points, table, points, function);
  return table;
}

}  // namespace

// Granlund and Montgomery's method, for numerators of 63 bits.
Divider::Divider(int64_t divisor) : shift_(int(std::bit_width(uint64_t(divisor - 1)))) {
  multiplier_ = uint64_t((__uint128_t{1} << (63 + shift_)) / uint64_t(divisor)) + 1;
}

Offsets::Offsets(const Space& space, int operand, Device& device)
    : origin_(space.origin(operand)), step_(space.inner_stride(operand)) {
  const int64_t points = space.count();
  int64_t inside = 1;
  for (int axis = space.rank() - 1; points > 0 && axis > 0; --axis) {
    inside *= space.size(axis);
    const uint64_t jump =
        space.stride(axis - 1, operand) - space.size(axis) * space.stride(axis, operand);
    if (jump == 0) continue;
    if (count_ == kMostTerms) {
      table_ = table_of(*this, points, device);
      origin_ = step_ = count_ = 0;
    }
    terms_[count_++] = {Divider(inside), jump};
  }
}

Targets::Targets(const Indexed& indexed, Device& device)
    : windows_(indexed.space, Indexed::kTarget, device) {
  int operand = Indexed::kIndex;
  for (const IndexArray& index : indexed.indices) {
    if (count_ == kMostIndices) {
      table_ = table_of(*this, indexed.space.count(), device);
      count_ = 0;
    }
    indices_[count_++] = {index.values.data, index.values.dtype,
                          index.bound,       index.stride,
                          index.wrap_by,     Offsets(indexed.space, operand++, device)};
  }
}

EntryRows::EntryRows(const Indexed& indexed) : entries(indexed) {
  if (!indexed.has_rows()) return;
  width = indexed.space.inner_size();
  target_step = indexed.space.inner_stride(Indexed::kTarget);
  source_step = indexed.space.inner_stride(Indexed::kSource);
  entries.space.pop();
}

int64_t EntryRows::alignment(int64_t item) const {
  if (target_step != 1 || source_step != 1) return item;
  const Space& space = entries.space;
  int64_t elements = width | space.origin(Indexed::kTarget);
  for (int axis = 0; axis < space.rank(); ++axis) {
    elements |= space.stride(axis, Indexed::kTarget) | space.stride(axis, Indexed::kSource);
  }
  for (const IndexArray& index : entries.indices) elements |= index.stride;
  return alignment_of(elements * item);
}

}  // namespace maskops::cuda
