// The Python module: the handlers, what each one needs, and recorded errors. Importing it needs no
// driver.
#include <nanobind/nanobind.h>
#include <nanobind/stl/array.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "common/handler.h"
#include "cuda/check.h"
#include "cuda/dry_run.h"
#include "cuda/kernels.h"
#include "cuda/memory.h"

namespace maskops::cuda {
namespace {

namespace nb = nanobind;

constexpr uint32_t kJoinsGraphs = XLA_FFI_HANDLER_TRAITS_COMMAND_BUFFER_COMPATIBLE;

template <Kernel kKernel>
void on_stream(const Call& call, cudaStream_t stream) {
  Device device(call, stream);
  kKernel(call, device);
  enqueue_something(device);
}

// XLA runs this for every call of a program before it starts the first kernel or collective.
XLA_FFI_Error* initialize(XLA_FFI_CallFrame* frame) {
  namespace ffi = xla::ffi;
  static auto* const bound =
      ffi::Ffi::BindInitialize()
          .To([] { return caught(Card::current); }, {ffi::Traits(kJoinsGraphs)})
          .release();
  return bound->Call(frame);
}

template <Kernel kKernel, uint32_t kTraits = kJoinsGraphs>
void add(nb::module_& module, const char* name) {
  using Stream = xla::ffi::PlatformStream<cudaStream_t>;
  module.attr("handlers")[name] =
      nb::capsule(reinterpret_cast<void*>(handler<Stream, on_stream<kKernel>, kTraits>));
  module.attr("dry_runs")[name] =
      nb::cpp_function([](Buffers operands, Buffers results, Attributes attributes) -> nb::tuple {
        const auto [workspace, sort] = dry_run(kKernel, operands, results, attributes);
        if (!sort) return nb::make_tuple(workspace, nb::none());
        return nb::make_tuple(workspace, nb::make_tuple(sort->first, sort->indices, sort->sizes,
                                                        sort->wide, sort->attributes));
      });
}

}  // namespace

NB_MODULE(_cuda, module) {
  module.def("why_unusable", why_unusable, nb::call_guard<nb::gil_scoped_release>());
  module.def("take_error", take_error);
  module.attr("initialize") = nb::capsule(reinterpret_cast<void*>(initialize));
  module.attr("handlers") = nb::dict();
  module.attr("dry_runs") = nb::dict();
  module.attr("runtime_version") = CUDART_VERSION;
  add<check, 0>(module, "check");  // it waits for the device
  add<record>(module, "record");
  add<fill>(module, "fill");
  add<count>(module, "count");
  add<expand>(module, "expand");
  add<compress>(module, "compress");
  add<scatter>(module, "scatter");
  add<scatter>(module, "ordered_scatter");
  add<gather>(module, "gather");
  add<gather_ties>(module, "gather_ties");
  add<other_factors>(module, "other_factors");
  add<propagate>(module, "propagate");
  add<propagate_reduce>(module, "propagate_reduce");
  add<edge_dot>(module, "edge_dot");
  add<order>(module, "order");
  add<superseded>(module, "superseded");
  add<split_long_sums>(module, "split_long_sums");
}

}  // namespace maskops::cuda
