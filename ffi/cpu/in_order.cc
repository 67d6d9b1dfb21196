#include "cpu/in_order.h"

#include "cpu/long_sums.h"
#include "cpu/sample.h"

namespace maskops::cpu {
namespace {

// Enough to balance the owners within about a tenth.
constexpr int64_t kRangeSamples = 128;

// The edges of ranges of targets that get about as many of entries [begin, end) each.
SmallVector<int64_t, 8> even_ranges(const Walk& walk, int64_t begin, int64_t end, int64_t ranges) {
  SmallVector<int64_t, 8> edges = {0};
  if (ranges > 1) {
    std::vector<int64_t> sample = {0};
    for_sample(walk, begin, end, ceil_div(end - begin, kRangeSamples),
               [&](int64_t, int64_t target) { sample.push_back(target); });
    auto unsorted = sample.begin();
    for (int64_t range = 1; range < ranges; ++range) {
      const auto edge = sample.begin() + sample.size() * range / ranges;
      std::nth_element(std::exchange(unsorted, edge), edge, sample.end());
      edges.push_back(*edge);
    }
  }
  edges.push_back(INT64_MAX);
  return edges;
}

}  // namespace

void combine_in_order(const Scatter& scatter, const Walk& walk, int64_t begin, int64_t end,
                      char* acc, int64_t* counts, Pool pool) {
  const Combine& combine = scatter.loops.accumulate;
  const int64_t owners = scatter.plan.owners;
  const auto edges = even_ranges(walk, begin, end, owners);
  LongSums long_sums;
  if (scatter.plan.guards_long_sums) {
    long_sums = LongSums(walk, begin, end, acc, scatter.loops.acc_bytes / sizeof(float));
  }
  const auto add_block = [&, counts](const Entries& block) {
    combine.entries(acc, block, walk.rows());
    if (!counts) return;
    const Entries own = block;  // local, so that no count can alias it
    for (int64_t i = 0; i < own.count; ++i) ++counts[target_of(own, i)];
  };

  pool.run(owners, [&](int64_t owner) {
    const int64_t low = edges[owner], high = edges[owner + 1];
    const auto owns = [=](const LongSums::Stop& stop) {
      return low <= stop.target && stop.target < high;
    };
    int64_t done = begin;
    const auto add_up_to = [&](int64_t stop) {
      const int64_t start = std::exchange(done, stop);
      if (owners > 1) return walk.pairs_within(start, stop, low, high, add_block);
      counts ? walk.raw_pairs(start, stop, add_block) : walk.combine(combine, acc, start, stop);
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
