// A call that does not come from XLA, laid out as XLA would so that the usual decoding reads it.
#pragma once

#include <deque>
#include <map>
#include <string>
#include <variant>
#include <vector>

#include "common/call.h"
#include "xla/ffi/api/ffi.h"

namespace maskops {

using Attributes =
    std::map<std::string, std::variant<bool, int64_t, std::string, std::vector<int64_t>>>;

inline XLA_FFI_Buffer buffer_of(XLA_FFI_DataType dtype, std::vector<int64_t>& shape, void* data) {
  return {XLA_FFI_Buffer_STRUCT_SIZE, nullptr, dtype, data, int64_t(shape.size()), shape.data()};
}

// It refers to the attributes, and to the buffers' shapes.
class DescribedCall {
 public:
  using Buffers = std::vector<XLA_FFI_Buffer>;

  DescribedCall(Buffers operands, Buffers results, Attributes& attributes)
      : operands_(std::move(operands)), results_(std::move(results)) {
    for (auto& [name, value] : attributes) {
      names_.push_back(&texts_.emplace_back(XLA_FFI_ByteSpan{name.data(), name.size()}));
      std::visit([&](auto& held) { add(held); }, value);
    }
    attributes_ = {sizeof(attributes_), nullptr,       int64_t(types_.size()),
                   types_.data(),       names_.data(), values_.data()};
  }
  DescribedCall(const DescribedCall&) = delete;

  Call call() const { return {args_, rets_, attributes_}; }

 private:
  template <class List, auto kBufferType>
  struct BufferList {
    explicit BufferList(Buffers given)
        : buffers(std::move(given)), types(buffers.size(), kBufferType) {
      for (XLA_FFI_Buffer& buffer : buffers) pointers.push_back(&buffer);
      list = {sizeof(List), nullptr, int64_t(types.size()), types.data(), pointers.data()};
    }

    Buffers buffers;
    std::vector<decltype(kBufferType)> types;
    std::vector<void*> pointers;
    List list;
  };

  void add(bool& flag) { add(XLA_FFI_AttrType_SCALAR, scalars_, {XLA_FFI_DataType_PRED, &flag}); }
  void add(int64_t& n) { add(XLA_FFI_AttrType_SCALAR, scalars_, {XLA_FFI_DataType_S64, &n}); }
  void add(std::string& text) { add(XLA_FFI_AttrType_STRING, texts_, {text.data(), text.size()}); }
  void add(std::vector<int64_t>& numbers) {
    add(XLA_FFI_AttrType_ARRAY, arrays_, {XLA_FFI_DataType_S64, numbers.size(), numbers.data()});
  }
  template <class Value>
  void add(XLA_FFI_AttrType type, std::deque<Value>& kept, Value value) {
    types_.push_back(type);
    values_.push_back(&kept.emplace_back(value));
  }

  BufferList<XLA_FFI_Args, XLA_FFI_ArgType_BUFFER> operands_;
  BufferList<XLA_FFI_Rets, XLA_FFI_RetType_BUFFER> results_;
  xla::ffi::RemainingArgs args_{&operands_.list, 0};
  xla::ffi::RemainingRets rets_{&results_.list, 0};

  std::deque<XLA_FFI_Scalar> scalars_;
  std::deque<XLA_FFI_ByteSpan> texts_;
  std::deque<XLA_FFI_Array> arrays_;
  std::vector<XLA_FFI_AttrType> types_;
  std::vector<XLA_FFI_ByteSpan*> names_;
  std::vector<void*> values_;
  XLA_FFI_Attrs attributes_;
};

}  // namespace maskops
