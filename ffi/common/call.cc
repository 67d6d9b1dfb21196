#include "common/call.h"

#include <stdexcept>
#include <string>

#include "xla/ffi/api/ffi.h"

namespace maskops {
namespace {

namespace ffi = xla::ffi;

DType dtype_of(ffi::DataType type) {
  switch (type) {
    case ffi::PRED:
      return DType::kBool;
    case ffi::S8:
      return DType::kS8;
    case ffi::S16:
      return DType::kS16;
    case ffi::S32:
      return DType::kS32;
    case ffi::S64:
      return DType::kS64;
    case ffi::U8:
      return DType::kU8;
    case ffi::U16:
      return DType::kU16;
    case ffi::U32:
      return DType::kU32;
    case ffi::U64:
      return DType::kU64;
    case ffi::F16:
      return DType::kF16;
    case ffi::BF16:
      return DType::kBF16;
    case ffi::F32:
      return DType::kF32;
    case ffi::F64:
      return DType::kF64;
    case ffi::C64:
      return DType::kC64;
    case ffi::C128:
      return DType::kC128;
    case ffi::F8E3M4:
    case ffi::F8E4M3:
    case ffi::F8E4M3B11FNUZ:
    case ffi::F8E4M3FN:
    case ffi::F8E4M3FNUZ:
    case ffi::F8E5M2:
    case ffi::F8E5M2FNUZ:
    case ffi::F8E8M0FNU:
      return DType::kFloat8;
    default:
      fail("unsupported dtype");
  }
}

Array array_of(const ffi::AnyBuffer& buffer) {
  const auto dims = buffer.dimensions();
  const DType dtype = dtype_of(buffer.element_type());
  return {static_cast<char*>(buffer.untyped_data()), dtype, Shape(dims.begin(), dims.size()),
          int64_t(ffi::ByteWidth(buffer.element_type())), int64_t(buffer.element_count())};
}

Array reshaped(Array array, Shape shape) {
  require(element_count(shape) == array.size, "reshaped_to does not match its buffer");
  array.shape = shape;
  return array;
}

// The position of an attribute, or -1. The FFI's own dictionary calls memcmp at each step of a
// search, which took a third of a small call.
int64_t find(const XLA_FFI_Attrs& attributes, std::string_view name) {
  for (int64_t i = 0; i < attributes.size; ++i) {
    const XLA_FFI_ByteSpan& own = *attributes.names[i];
    if (own.len != name.size()) continue;
    size_t same = 0;
    while (same < own.len && own.ptr[same] == name[same]) ++same;
    if (same == own.len) return i;
  }
  return -1;
}

template <class T>
T attribute(const XLA_FFI_Attrs& attributes, std::string_view name) {
  ffi::DiagnosticEngine unread;
  if (const int64_t i = find(attributes, name); i >= 0) {
    const auto value =
        ffi::AttrDecoding<T>::Decode(attributes.types[i], attributes.attrs[i], unread);
    if (value) return *value;
  }
  fail(("attribute '" + std::string(name) + "' is missing or mistyped").c_str());
}

}  // namespace

void fail(const char* message) { throw std::invalid_argument(message); }

Reduce reduce_named(std::string_view name) {
  if (name == "assign") return Reduce::kAssign;
  if (name == "sum") return Reduce::kSum;
  if (name == "prod") return Reduce::kProd;
  if (name == "mean") return Reduce::kMean;
  if (name == "amax") return Reduce::kMax;
  if (name == "amin") return Reduce::kMin;
  fail("unknown reduction");
}

bool Array::broadcasts_to(Shape other) const {
  return std::ranges::equal(shape, other, [](int64_t a, int64_t b) { return a == b || a == 1; });
}

Space space_of(Shape shape, size_t begin, size_t end, std::initializer_list<const Array*> arrays) {
  Space space(int(arrays.size()));
  for (size_t axis = begin; axis < end; ++axis) {
    space.push(shape[axis], [&](int operand) { return arrays.begin()[operand]->stride(axis); });
  }
  return space;
}

int64_t element_count(Shape shape) {
  constexpr int64_t kMost = int64_t{1} << 56;
  int64_t count = 1;
  for (int64_t size : shape) {
    require(size >= 0 && !__builtin_mul_overflow(count, size, &count) && count <= kMost,
            "a shape is negative or too large");
  }
  return count;
}

size_t Call::operand_count() const { return operands_.size(); }

Array Call::operand(size_t position) const {
  auto buffer = operands_.get<ffi::AnyBuffer>(position);
  require(buffer.has_value(), "too few operands");
  const bool is_reshaped = has("reshaped") && integer("reshaped") == int64_t(position);
  return is_reshaped ? reshaped(array_of(*buffer), integers("reshaped_to")) : array_of(*buffer);
}

Array Call::result(size_t position) const {
  auto buffer = results_.get<ffi::AnyBuffer>(position);
  require(buffer.has_value(), "too few results");
  const bool is_reshaped = position == 0 && has("reshaped");
  return is_reshaped ? reshaped(array_of(**buffer), integers("reshaped_to")) : array_of(**buffer);
}

bool Call::has(std::string_view name) const { return find(attributes_, name) >= 0; }

bool Call::flag(std::string_view name) const { return attribute<bool>(attributes_, name); }

int64_t Call::integer(std::string_view name) const { return attribute<int64_t>(attributes_, name); }

Shape Call::integers(std::string_view name) const {
  const auto values = attribute<ffi::Span<const int64_t>>(attributes_, name);
  return {values.begin(), values.size()};
}

std::string_view Call::text(std::string_view name) const {
  return attribute<std::string_view>(attributes_, name);
}

}  // namespace maskops
