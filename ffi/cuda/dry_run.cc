#include "cuda/dry_run.h"

namespace maskops::cuda {
namespace {

XLA_FFI_DataType dtype_named(const std::string& name) {
  static const std::map<std::string, XLA_FFI_DataType> kTypes = {
      {"bool", XLA_FFI_DataType_PRED},      {"int8", XLA_FFI_DataType_S8},
      {"int16", XLA_FFI_DataType_S16},      {"int32", XLA_FFI_DataType_S32},
      {"int64", XLA_FFI_DataType_S64},      {"uint8", XLA_FFI_DataType_U8},
      {"uint16", XLA_FFI_DataType_U16},     {"uint32", XLA_FFI_DataType_U32},
      {"uint64", XLA_FFI_DataType_U64},     {"float16", XLA_FFI_DataType_F16},
      {"bfloat16", XLA_FFI_DataType_BF16},  {"float32", XLA_FFI_DataType_F32},
      {"float64", XLA_FFI_DataType_F64},    {"complex64", XLA_FFI_DataType_C64},
      {"complex128", XLA_FFI_DataType_C128}};
  if (name.starts_with("float8")) return XLA_FFI_DataType_F8E5M2;  // they only move
  require(kTypes.contains(name), "unsupported dtype");
  return kTypes.at(name);
}

// They have no data.
DescribedCall::Buffers described(Buffers& buffers) {
  DescribedCall::Buffers result;
  for (auto& [dtype, shape] : buffers)
    result.push_back(buffer_of(dtype_named(dtype), shape, nullptr));
  return result;
}

}  // namespace

Needs dry_run(Kernel kernel, Buffers operands, Buffers results, Attributes attributes) {
  Device device;
  kernel(DescribedCall(described(operands), described(results), attributes).call(), device);
  return device.needs();
}

}  // namespace maskops::cuda
