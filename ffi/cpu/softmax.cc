// Softmax over segments and its gradient: scatters and gathers whose element-wise steps happen in
// cache, with the result as the only array of the data's size.
#include "cpu/check.h"
#include "cpu/gather.h"
#include "cpu/kernels.h"
#include "cpu/levels.h"
#include "cpu/memory.h"
#include "cpu/scatter.h"

namespace maskops::cpu {
namespace {

// Narrower rows fill too little of a vector for their terms to be computed a row at a time.
constexpr int64_t kLeastFusedWidth = 8;
// Logits that need a shift nearly always show it among the first few.
constexpr int64_t kProbedLogits = 1024;

float* floats(const Array& array, int64_t offset) {
  return reinterpret_cast<float*>(array.at(offset));
}

SoftmaxArrays arrays_at(const SoftmaxProblem& p, int64_t offset) {
  return {floats(p.values, offset), floats(p.weights, offset), floats(p.out, offset)};
}

// The fused loops take dense rows, or single elements. A tile that cuts a row down to one column
// has the latter unless the next axis is a window.
bool has_fusable_rows(const Indexed& indexed) {
  const Space& space = indexed.space;
  return indexed.has_rows() && space.inner_size() >= kLeastFusedWidth &&
         space.inner_stride(Indexed::kTarget) == 1 && space.inner_stride(Indexed::kTarget, 1) == 0;
}

// One value for each segment.
class Table {
 public:
  Table(const SoftmaxProblem& problem, Pool pool)
      : indexed_(problem.indexed), pool_(pool), storage_(problem.segments * sizeof(float)) {
    values_ = {.data = storage_.get(), .dtype = DType::kF32, .item = 4, .size = problem.segments};
  }

  void reduce(Reduce reduce, float start, const Array& updates) const {
    scatter(reduce, start, {updates.data, float_loops(reduce).accumulate});
  }

  // Sums terms that `fused` computes as it adds them. For narrow rows, compute(offset, n) puts them
  // into the result first.
  template <class Compute>
  void sum(const SoftmaxProblem& p, const Combine& fused, Compute compute) const {
    if (has_fusable_rows(indexed_)) {
      SoftmaxArrays arrays = arrays_at(p, 0);
      return scatter(Reduce::kSum, 0, {&arrays, fused});
    }
    pool_.for_ranges(p.out.size, 4 * sizeof(float),
                     [&](int64_t at, int64_t end) { compute(at, end - at); });
    reduce(Reduce::kSum, 0, p.out);
  }

  bool has_nan() const { return loops().softmax.has_nan(floats(values_, 0), values_.size); }

  // Calls step(offset, each point's segment's value, n) to cover the data.
  template <class Step>
  void spread(Step step) const {
    for_stretches(indexed_, sizeof(float), true, pool_, [&](const Stretch& stretch) {
      alignas(64) float values[Stretch::kStagedBytes / sizeof(float)];
      stretch.read(values_, values);
      step(stretch.first, values, stretch.size());
    });
  }

  // The same, or for dense rows `fused`, whose cache misses overlap the stream of the data.
  template <class Step>
  void spread(const SoftmaxProblem& p, SpreadRows fused, Step step) const {
    if (!has_fusable_rows(indexed_)) return spread(step);
    for_stretches(indexed_, sizeof(float), false, pool_, [&](const Stretch& stretch) {
      fused(arrays_at(p, stretch.first),
            {floats(values_, 0), stretch.targets, stretch.count, stretch.rows.width});
    });
  }

 private:
  void scatter(Reduce reduce, float start, const FloatUpdates& updates) const {
    scatter_floats({floats(values_, 0), size_t(values_.size)}, reduce, start, indexed_, updates,
                   pool_);
  }

  const Indexed& indexed_;
  Pool pool_;
  Scratch<char> storage_;
  Array values_;
};

// Most logits are moderate, and then finding each segment's largest is work for nothing.
bool try_unshifted(const SoftmaxProblem& p, const Table& table) {
  const SoftmaxLoops& steps = loops().softmax;
  const auto compute = [&](int64_t at, int64_t n) {
    steps.unshifted_exponentials(floats(p.out, at), floats(p.values, at), n);
  };
  const int64_t probed = std::min(p.out.size, kProbedLogits);
  compute(0, probed);
  if (steps.has_nan(floats(p.out, 0), probed)) return false;
  table.sum(p, steps.sum_exponentials, compute);
  return !table.has_nan();
}

void run_softmax(const SoftmaxProblem& p, Pool pool) {
  const Table table(p, pool);
  advise_huge_pages(p.out);
  if (!try_unshifted(p, table)) {
    table.reduce(Reduce::kMax, -__builtin_inff(), p.values);
    table.spread([&](int64_t at, const float* tops, int64_t n) {
      loops().softmax.exponentials(floats(p.out, at), floats(p.values, at), tops, n);
    });
    table.reduce(Reduce::kSum, 0, p.out);
  }
  table.spread(p, loops().softmax.normalize_rows, [&](int64_t at, const float* totals, int64_t n) {
    loops().softmax.normalize(floats(p.out, at), totals, n);
  });
}

}  // namespace

void softmax(const Call& call, Pool pool) {
  SoftmaxProblem p(call, 1);
  with_own_check(call, p.indexed, pool, [&] { run_softmax(p, pool); });
}

void softmax_gradient(const Call& call, Pool pool) {
  const SoftmaxProblem p(call, 2);
  const Table table(p, pool);
  advise_huge_pages(p.out);
  table.sum(p, loops().softmax.sum_weighed, [&](int64_t at, int64_t n) {
    loops().softmax.weigh(floats(p.out, at), floats(p.weights, at), floats(p.values, at), n);
  });
  table.spread(p, loops().softmax.weigh_row_differences,
               [&](int64_t at, const float* means, int64_t n) {
                 loops().softmax.weigh_difference(floats(p.out, at), floats(p.weights, at),
                                                  floats(p.values, at), means, n);
               });
}

}  // namespace maskops::cpu
