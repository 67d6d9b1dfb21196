// The buffers and attributes of one custom call, without XLA's headers.
#pragma once

#include <initializer_list>
#include <string_view>
#include <vector>

#include "common/dtype.h"
#include "common/reductions.h"
#include "common/space.h"

struct XLA_FFI_Attrs;
namespace xla::ffi {
class RemainingArgs;
class RemainingRets;
}  // namespace xla::ffi

namespace maskops {

// A dense row-major buffer.
struct Array {
  char* data = nullptr;
  DType dtype = DType::kBool;
  Shape shape;
  int64_t item = 1;  // bytes per element
  int64_t size = 0;  // elements

  char* at(int64_t offset) const { return data + offset * item; }
  // The stride along an axis, or 0 where the axis has size 1.
  int64_t stride(size_t axis) const {
    int64_t result = shape[axis] != 1;
    for (int64_t inner : shape.subspan(axis + 1)) result *= inner;
    return result;
  }
  bool has_shape(Shape other) const { return std::ranges::equal(shape, other); }
  // Same rank, and every size either the same or 1.
  bool broadcasts_to(Shape other) const;
};

// The space of axes [begin, end) of `shape`, with the strides of arrays that broadcast along them.
Space space_of(Shape shape, size_t begin, size_t end, std::initializer_list<const Array*> arrays);

// The number of elements in a shape. Throws if a size is negative or the product is absurd.
int64_t element_count(Shape shape);

// Of the attribute `reduce`.
Reduce reduce_named(std::string_view name);

// Accessors throw if the buffer or attribute is missing or of another type.
//
// If the attribute `reshaped` gives an operand's position, that operand and the first result, which
// is the same buffer, are seen in the shape `reshaped_to`.
class Call {
 public:
  Call(const xla::ffi::RemainingArgs& operands, const xla::ffi::RemainingRets& results,
       const XLA_FFI_Attrs& attributes)
      : operands_(operands), results_(results), attributes_(attributes) {}

  size_t operand_count() const;
  Array operand(size_t position) const;
  Array result(size_t position) const;

  bool has(std::string_view name) const;
  bool flag(std::string_view name) const;
  int64_t integer(std::string_view name) const;
  Shape integers(std::string_view name) const;
  std::string_view text(std::string_view name) const;

 private:
  const xla::ffi::RemainingArgs& operands_;
  const xla::ffi::RemainingRets& results_;
  const XLA_FFI_Attrs& attributes_;
};

}  // namespace maskops
