#include "cpu/in_order.h"

#include "cpu/long_sums.h"
#include "cpu/sample.h"
#include "cpu/scatter.h"

namespace maskops::cpu {
namespace {

// Enough to balance the owners within about a tenth.
constexpr int64_t kRangeSamples = 128;
constexpr double kNearlyAll = 0.8;

// The edges of ranges of targets that get about as many of entries [begin, end) each. There is one
// range if one target gets nearly all, since picking out an owner's entries would then be in vain.
SmallVector<int64_t, 8> even_ranges(const Walk& walk, int64_t begin, int64_t end, int64_t ranges) {
  SmallVector<int64_t, 8> edges = {0};
  if (ranges > 1) {
    std::vector<int64_t> sample = {0};
    for_sample(walk, begin, end, ceil_div(end - begin, kRangeSamples),
               [&](int64_t, int64_t target) { sample.push_back(target); });
    std::ranges::sort(sample);
    const int64_t size = sample.size();
    const bool is_lopsided = std::ranges::count(sample, sample[size / 2]) > kNearlyAll * size;
    for (int64_t range = 1; range < ranges && !is_lopsided; ++range)
      edges.push_back(sample[size * range / ranges]);
  }
  edges.push_back(INT64_MAX);
  return edges;
}

// Counts the entries of each target, as a sum of ones.
class Counter {
 public:
  Counter(int64_t* counts, bool far_targets)
      : counts_(reinterpret_cast<char*>(counts)),
        ones_{reinterpret_cast<const char*>(&kOne), 1, 1, 1, 1, far_targets} {
    if (counts) add_ = loops().reduce(Reduce::kSum, DType::kS64, sizeof(kOne), false).accumulate;
  }

  void operator()(const Entries& block) const {
    add_.entries(counts_, {block.targets, nullptr, 0, 0, block.count, block.raw}, ones_);
  }

 private:
  static constexpr int64_t kOne = 1;

  char* counts_;
  RowLayout ones_;
  Combine add_;
};

}  // namespace

void combine_in_order(const Scatter& scatter, const Walk& walk, int64_t begin, int64_t end,
                      char* acc, int64_t* counts, Pool pool) {
  const Combine& combine = scatter.loops.accumulate;
  const auto edges = even_ranges(walk, begin, end, scatter.plan.owners);
  const int64_t owners = edges.size() - 1;
  // A thread that has nothing else to do takes over the counting.
  const bool counts_apart = counts && end - begin >= kTaskUpdates && pool.size() > owners;
  const bool owners_count = counts && !counts_apart;
  const Counter count(counts, walk.rows().far_targets && walk.rows().width == 1);
  record_choice("owners_at_work", owners);
  record_choice("counts_apart", counts_apart);
  record_choice("has_short_axes", walk.has_short_axes());
  record_choice("is_cached", walk.rows().is_cached);
  LongSums long_sums;
  if (scatter.plan.guards_long_sums) {
    long_sums = LongSums(walk, begin, end, acc, scatter.loops.acc_bytes / sizeof(float));
  }
  const auto add_block = [&](const Entries& block) {
    combine.entries(acc, block, walk.rows());
    if (owners_count) count(block);
  };

  pool.run(owners + counts_apart, [&](int64_t owner) {
    if (owner == owners) return walk.raw_pairs(begin, end, count);
    const int64_t low = edges[owner], high = edges[owner + 1];
    const auto owns = [=](const LongSums::Stop& stop) {
      return low <= stop.target && stop.target < high;
    };
    int64_t done = begin;
    const auto add_up_to = [&](int64_t stop) {
      const int64_t start = std::exchange(done, stop);
      if (owners > 1) return walk.pairs_within(start, stop, low, high, add_block);
      owners_count ? walk.raw_pairs(start, stop, add_block)
                   : walk.combine(combine, acc, start, stop);
    };
    for (const LongSums::Stop& stop : long_sums.stops()) {
      if (owns(stop)) add_up_to(stop.entry), long_sums.set_aside(stop);
    }
    add_up_to(end);
    for (const LongSums::Stop& stop : long_sums.stops()) {
      if (owns(stop)) long_sums.put_back(stop);
    }
  });
}

void scatter_direct(const Scatter& scatter, const Indexed& tile, Pool pool) {
  const Walk walk(tile, tile.has_rows(), scatter.problem.updates.data);
  combine_in_order(scatter, walk, 0, walk.entries(), scatter.problem.out.data, nullptr, pool);
}

}  // namespace maskops::cpu
