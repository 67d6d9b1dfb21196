// The Python module: the handlers, recorded errors and plans, and the choice of instruction set.
#include <nanobind/nanobind.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "common/check.h"
#include "common/handler.h"
#include "cpu/check.h"
#include "cpu/kernels.h"
#include "cpu/levels.h"
#include "cpu/scatter.h"
#include "cpu/writer.h"

namespace maskops::cpu {
namespace {

namespace nb = nanobind;

template <auto kKernel>
void on_pool(const Call& call, xla::ffi::ThreadPool& threads) {
  const KeepSubnormals exact;
  kKernel(call, Pool(threads));
}

template <auto kKernel>
nb::capsule capsule() {
  return nb::capsule(reinterpret_cast<void*>(handler<xla::ffi::ThreadPool, on_pool<kKernel>>));
}

}  // namespace

NB_MODULE(_cpu, module) {
  nb::dict handlers;
  handlers["check"] = capsule<check>();
  handlers["record"] = capsule<check>();
  handlers["fill"] = capsule<fill>();
  handlers["count"] = capsule<count>();
  handlers["expand"] = capsule<expand>();
  handlers["compress"] = capsule<compress>();
  handlers["list_cells"] = capsule<list_cells>();
  handlers["scatter"] = capsule<scatter>();
  handlers["ordered_scatter"] = capsule<scatter>();
  handlers["gather"] = capsule<gather>();
  handlers["gather_ties"] = capsule<gather_ties>();
  handlers["other_factors"] = capsule<other_factors>();
  handlers["softmax"] = capsule<softmax>();
  handlers["softmax_gradient"] = capsule<softmax_gradient>();
  handlers["propagate"] = capsule<propagate>();
  handlers["propagate_reduce"] = capsule<propagate_reduce>();
  handlers["propagate_ties"] = capsule<propagate_ties>();
  handlers["edge_dot"] = capsule<edge_dot>();
  handlers["edge_dot_ties"] = capsule<edge_dot_ties>();
  handlers["sort_ids"] = capsule<sort_ids>();
  module.attr("handlers") = handlers;
  module.attr("jaxlib_version") = MASKOPS_JAXLIB_VERSION;  // whose headers it is built with
  module.attr("least_streamed_bytes") = kLeastStreamedBytes;
  module.attr("most_roundings") = kMostRoundings;
  module.attr("slots") = kSlots;
  module.def("take_error", take_error);
  module.def("record_plans", record_plans);
  module.def("take_plans", take_plans);
  module.def("streamed_results", streamed_results);
  module.def("levels", levels);
  module.def("level", level);
  module.def("set_level", set_level);
}

}  // namespace maskops::cpu
