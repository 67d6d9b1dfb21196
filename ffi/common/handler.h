// The edge between XLA and a kernel. Every handler of every back end has this one signature.
#pragma once

#include <new>
#include <stdexcept>
#include <string>

#include "common/call.h"
#include "xla/ffi/api/ffi.h"

// Hands a handler its attributes as they come, for Call to look up.
template <>
struct xla::ffi::AttrDecoding<const XLA_FFI_Attrs*> {
  using Type = const XLA_FFI_Attrs*;
  static std::optional<Type> Decode(XLA_FFI_AttrType, void* attributes, DiagnosticEngine&) {
    return static_cast<Type>(attributes);
  }
};

namespace maskops {

// An exception that reached XLA would lose its message.
template <class Run>
xla::ffi::Error caught(Run run) {
  namespace ffi = xla::ffi;
  try {
    run();
    return ffi::Error::Success();
  } catch (const std::out_of_range& error) {
    return {ffi::ErrorCode::kOutOfRange, error.what()};
  } catch (const std::invalid_argument& error) {
    return ffi::Error::InvalidArgument(std::string("jax_maskops: ") + error.what());
  } catch (const std::bad_alloc&) {
    return {ffi::ErrorCode::kResourceExhausted, "jax_maskops: out of memory"};
  } catch (const std::exception& error) {
    return ffi::Error::Internal(std::string("jax_maskops: ") + error.what());
  }
}

// Binds kernel(call, context), where Context is decoded by the FFI: a thread pool or a stream.
template <class Context, class Kernel>
[[gnu::noinline]] const xla::ffi::Ffi* bound(Kernel kernel, uint32_t traits) {
  namespace ffi = xla::ffi;
  return ffi::Ffi::Bind()
      .Ctx<Context>()
      .RemainingArgs()
      .RemainingRets()
      .template Attrs<const XLA_FFI_Attrs*>()
      .To(
          [kernel](auto context, ffi::RemainingArgs operands, ffi::RemainingRets results,
                   const XLA_FFI_Attrs* attributes) -> ffi::Error {
            return caught([&] { kernel(Call(operands, results, *attributes), context); });
          },
          {ffi::Traits(traits)})
      .release();
}

template <class Context, auto kKernel, uint32_t kTraits = 0>
XLA_FFI_Error* handler(XLA_FFI_CallFrame* frame) {
  static const xla::ffi::Ffi* const own = bound<Context>(kKernel, kTraits);
  return own->Call(frame);
}

}  // namespace maskops
