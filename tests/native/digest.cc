// Runs every kernel at every instruction-set level and with several pool sizes, fails unless all
// give the same bits, and prints a digest of them. pytest checks the values on the build machine;
// an equal digest carries that over to other processors.
#include <algorithm>
#include <cstdio>
#include <random>
#include <set>

#include "cpu/levels.h"
#include "cpu/scatter.h"
#include "runtime.h"

namespace native {
namespace {

using namespace maskops;
using namespace maskops::cpu;

std::mt19937_64 random_bits(0);
uint64_t digest = 0;

template <class T, class Make>
Tensor filled(ffi::DataType dtype, Integers shape, Make make) {
  Tensor tensor(dtype, shape);
  std::generate_n(reinterpret_cast<T*>(tensor.bytes.data()), tensor.bytes.size() / sizeof(T), make);
  return tensor;
}

// Floats lie near 1, so that long products stay finite.
Tensor values(ffi::DataType dtype, Integers shape) {
  const auto number = [] { return float(random_bits() % 256 + 3968) / 4096; };
  if (dtype == ffi::F32) return filled<float>(dtype, shape, number);
  const auto on_circle = [&, turn = 0, angle = 0.f]() mutable {
    if (turn++ % 2 == 0) angle = number() - 1;
    return turn % 2 ? 1 - angle * angle / 2 : angle;
  };
  if (dtype == ffi::C64) return filled<float>(dtype, shape, on_circle);
  if (dtype == ffi::F64) return filled<double>(dtype, shape, number);
  if (dtype == ffi::F16) return filled<Half>(dtype, shape, [&] { return to_half(number()); });
  if (dtype == ffi::BF16) return filled<BFloat>(dtype, shape, [&] { return to_bfloat(number()); });
  return filled<uint8_t>(dtype, shape, [] { return uint8_t(random_bits()); });
}

Tensor mask(Integers shape, uint64_t percent) {
  return filled<uint8_t>(ffi::PRED, shape, [=] { return random_bits() % 100 < percent; });
}

enum class Spread { kUniform, kHot, kSorted, kPadded };

// Unless sorted, a few are out of range. Padded ones are sorted, and end in a long run and padding.
Tensor indices(Integers shape, int32_t bound, Spread spread) {
  const int64_t count = element_count(shape);
  return filled<int32_t>(ffi::S32, shape, [=, at = int64_t{0}]() mutable {
    if (spread == Spread::kSorted) return int32_t(at++ * bound / count);
    if (spread == Spread::kPadded) {
      const int64_t position = at++ * 2 * bound / count;
      return int32_t(position < bound ? position : position < bound * 3 / 2 ? bound - 1 : -1);
    }
    if (spread == Spread::kHot && random_bits() % 2) return bound / 2;
    return int32_t(random_bits() % (bound + 2)) - 1;
  });
}

void check_same(const char* name, Kernel kernel, std::vector<Tensor> operands,
                std::vector<Tensor> results, Attributes attributes = {}) {
  std::vector<Tensor> expected = results;
  set_level("baseline");
  call(kernel, operands, expected, attributes, 1);
  int64_t threads = 16;
  for (const std::string& level : levels()) {
    for (Tensor& result : results) std::ranges::fill(result.bytes, 0x5a);
    set_level(level);
    call(kernel, operands, results, attributes, threads);
    if (!std::ranges::equal(results, expected, {}, &Tensor::bytes, &Tensor::bytes)) {
      std::fprintf(stderr, "%s differs at %s with %d threads\n", name, level.c_str(), int(threads));
      std::exit(1);
    }
    threads = threads / 4 + 1;
  }
  for (const Tensor& result : expected) {
    for (char byte : result.bytes) digest = digest * 1099511628211 + uint8_t(byte);
  }
}

const Tensor kToken(ffi::PRED, {});

void masks(ffi::DataType dtype, Integers shape, Integers mask_shape, uint64_t percent) {
  const int64_t length = element_count(shape) / 2 + 1;
  const Tensor x = values(dtype, shape), selected = mask(mask_shape, percent);
  const Tensor packed = values(dtype, {length});
  const Attributes sizes = {{"shape", shape}, {"batch_rank", int64_t{0}}, {"length", length}};
  check_same("expand", expand, {kToken, x, selected, packed}, {x}, sizes);
  check_same("compress", compress, {kToken, x, selected}, {packed}, sizes);
  check_same("fill", fill, {x, selected, values(dtype, {1, 1})}, {x});
  check_same("count", count, {selected}, {Tensor(ffi::S32, {})});
}

// Along axis 0 of [bound, width], with one index for each row or each element.
void indexed(ffi::DataType dtype, int64_t n, int32_t bound, int64_t width, bool rows,
             Spread spread) {
  const Tensor x = values(dtype, {bound, width}), updates = values(dtype, {n, width});
  const Tensor index = indices({n, rows ? 1 : width}, bound, spread);
  Attributes layout = {{"x_shape", x.shape},      {"shape", updates.shape},
                       {"axes", Integers{-1, 1}}, {"starts", Integers{0, 0}},
                       {"steps", Integers{0, 1}}, {"wrap", false},
                       {"include_self", true},    {"count_ties", false}};
  check_same("gather", gather, {kToken, x, index}, {updates}, layout);
  for (const char* reduce : {"assign", "sum", "mean", "prod", "amax"}) {
    layout["reduce"] = std::string(reduce);
    if (dtype == ffi::C64 && reduce == std::string("amax")) continue;
    check_same(reduce, scatter, {kToken, x, updates, index}, {x}, layout);
  }
  if (dtype == ffi::C64) {
    check_same("other_factors", other_factors, {kToken, updates, index}, {updates}, layout);
  }
  if (dtype != ffi::F32) return;
  layout["count_ties"] = true;
  check_same("ties", scatter, {kToken, x, updates, index}, {x, Tensor(ffi::U32, x.shape)}, layout);
  check_same("gather_ties", gather_ties, {kToken, x, x, updates, index}, {updates}, layout);
  check_same("other_factors", other_factors, {kToken, updates, index}, {updates}, layout);
  check_same("softmax", softmax, {kToken, updates, index}, {updates}, layout);
  check_same("softmax_gradient", softmax_gradient, {kToken, updates, updates, index}, {updates},
             layout);
}

void graph(ffi::DataType dtype, int64_t edges, int32_t nodes, int64_t heads, int64_t width,
           Spread spread) {
  const Tensor rows = values(dtype, {nodes, heads, width}),
               weights = values(ffi::F32, {edges, heads});
  const Tensor senders = indices({edges}, nodes, Spread::kUniform);
  const Tensor receivers = indices({edges}, nodes, spread);
  check_same("propagate", propagate, {kToken, rows, weights, senders, receivers}, {rows});
  check_same("edge_dot", edge_dot, {kToken, rows, rows, senders, receivers}, {weights});
  const Tensor fill = values(dtype, {1});
  Attributes reduction = {{"reduce", std::string("mean")}, {"count_ties", false}};
  check_same("mean", propagate_reduce, {kToken, rows, weights, senders, receivers, fill}, {rows},
             reduction);
  if (dtype != ffi::F32) return;

  std::vector<Tensor> ids = {receivers}, ordering = {Tensor(ffi::S32, {2 * edges + nodes + 2})};
  Attributes count = {{"segments", int64_t{nodes}}};
  check_same("sort_ids", sort_ids, ids, ordering, count);
  call(sort_ids, ids, ordering, count, 1);
  std::vector<Tensor> operands = {kToken, rows, weights, senders, receivers, fill, ordering[0]};
  std::vector<Tensor> best = {rows, Tensor(ffi::U32, rows.shape)};
  reduction = {{"reduce", std::string("amin")}, {"count_ties", true}, {"ordering", int64_t{6}}};
  check_same("amin", propagate_reduce, operands, best, reduction);
  call(propagate_reduce, operands, best, reduction, 1);
  const Attributes tied = {{"best_at_senders", false}, {"ordering", int64_t{8}}};
  operands = {kToken, rows, weights, senders, receivers, rows, weights, best[0], ordering[0]};
  check_same("propagate_ties", propagate_ties, operands, {rows}, tied);
  operands[2] = rows;
  check_same("edge_dot_ties", edge_dot_ties, operands, {weights}, tied);

  const Tensor updates = values(dtype, {edges, heads, width});
  Tensor index = receivers;
  index.shape = {edges, 1, 1};
  check_same("ordered_scatter", scatter, {kToken, rows, updates, index, ordering[0]}, {rows},
             {{"x_shape", rows.shape},
              {"shape", updates.shape},
              {"axes", Integers{-1, 1, 2}},
              {"starts", Integers{0, 0, 0}},
              {"steps", Integers{0, 1, 1}},
              {"wrap", false},
              {"include_self", true},
              {"count_ties", false},
              {"reduce", std::string("sum")},
              {"ordering", int64_t{4}}});
}

void require_every_kind_of_plan(const std::vector<PlanRecord>& plans) {
  std::set<std::string> reached;
  for (const PlanRecord& plan : plans) {
    const std::string strategy = std::get<std::string>(plan.at("strategy"));
    reached.insert(strategy);
    for (const char* count : {"tiles", "pieces", "owners"}) {
      if (std::get<int64_t>(plan.at(count)) > 1) reached.insert(strategy + " with " + count);
    }
  }
  for (const char* kind : {"direct", "direct with tiles", "direct with owners", "tables with tiles",
                           "tables with pieces", "tables with owners", "runs", "sort", "ordered",
                           "last writers with pieces"}) {
    if (reached.contains(kind)) continue;
    std::fprintf(stderr, "no scatter was planned as %s\n", kind);
    std::exit(1);
  }
}

void run() {
  record_plans();
  for (const auto dtype : {ffi::U8, ffi::U16, ffi::U32, ffi::U64, ffi::C128}) {
    for (const uint64_t percent : {2, 50, 99}) {
      for (const int64_t n : {1, 63, 64, 129, 1000, 200003}) masks(dtype, {1, n}, {1, n}, percent);
    }
    for (const int64_t width : {3, 100}) masks(dtype, {3001, width}, {3001, 1}, 50);
  }
  for (const auto dtype : {ffi::F32, ffi::F16, ffi::BF16, ffi::S32, ffi::C64}) {
    indexed(dtype, 70001, 900, 1, true, Spread::kPadded);
    indexed(dtype, 3000, 100, 37, true, Spread::kPadded);
    indexed(dtype, 150001, 1000, 1, true, Spread::kHot);
    indexed(dtype, 300, 20000, 7, true, Spread::kUniform);
    indexed(dtype, 5000, 4500, 67, true, Spread::kHot);
  }
  indexed(ffi::F32, 140000, 1200000, 1, true, Spread::kHot);
  indexed(ffi::F32, 40000, 9000, 5, true, Spread::kSorted);
  indexed(ffi::F32, 140000, 900, 1, true, Spread::kSorted);
  indexed(ffi::F32, 1100, 700, 200, false, Spread::kUniform);
  indexed(ffi::F32, 110001, 1000, 2, true, Spread::kUniform);
  indexed(ffi::F32, 60000, 70000, 5, true, Spread::kHot);
  graph(ffi::F32, 9000, 4000, 2, 37, Spread::kHot);
  graph(ffi::F32, 9000, 400, 2, 37, Spread::kPadded);
  graph(ffi::F32, 30000, 4000, 17, 1, Spread::kHot);
  graph(ffi::F32, 9000, 5000, 8, 8, Spread::kUniform);
  graph(ffi::F32, 70000, 40000, 1, 13, Spread::kHot);
  graph(ffi::F32, 9000, 90, 1, 1, Spread::kSorted);
  graph(ffi::F16, 9000, 300, 1, 6, Spread::kHot);
  require_every_kind_of_plan(take_plans());
}

}  // namespace
}  // namespace native

int main() {
  native::run();
  std::fprintf(stderr, "levels up to %s agree\n", maskops::cpu::levels().back().c_str());
  std::printf("%016llx\n", static_cast<unsigned long long>(native::digest));
}
