// A scatter whose entries come sorted, with the start of each run, so that no id is read.
#include "cpu/scatter_runs.h"

namespace maskops::cpu {
namespace {

// Single elements that follow each other are reduced where they are, in lanes, so a block of them
// can be this long and still be a short sum.
constexpr int64_t kMostElements = 8 * kMostEntries;

}  // namespace

void scatter_ordered(const Scatter& scatter, const Indexed& tile, Pool pool) {
  const SortedEntries& sorted = *scatter.sorted;
  Walk walk(tile, tile.has_rows(), scatter.problem.updates.data);
  walk.keep_targets_near();
  const int64_t width = walk.rows().width, entries = walk.entries();
  const bool is_stream = sorted.in_order() && width == 1 && !is_complex(scatter.problem.out.dtype);

  const auto for_blocks = [&](int64_t at, int64_t end, const VisitBlock& visit) {
    int64_t segment = sorted.first_segment([&](int64_t i) { return sorted.starts[i + 1] > at; });
    int64_t targets[kMostElements], sources[kMostEntries + kRowsAhead];
    int32_t starts[kMostEntries + 1];
    while (at < end) {
      // The loops copy the very first block, as they read some elements before each run.
      const int64_t room = std::min(is_stream && at > 0 ? kMostElements : kMostEntries, end - at);
      int64_t runs = 0, count = 0;
      sorted.starts.visit([&](const auto* segment_starts) {
        while (count < room && runs < kMostEntries) {
          const int64_t stop = segment_starts[segment + 1] - at;
          starts[runs] = int32_t(count), targets[count] = segment * width;
          runs += stop > count;
          count = std::min(stop, room);
          segment += stop <= room;
        }
      });
      starts[runs] = int32_t(count);
      Entries block = {targets, nullptr, at * width, width, count};
      block.following = std::min(kRowsAhead, entries - at - count);
      block.runs = {starts, runs};
      if (!sorted.in_order()) {
        for (int64_t i = 0; i < count + block.following; ++i) {
          sources[i] = std::min<uint64_t>(sorted.order[at + i], entries - 1) * width;
        }
        block.sources = sources;
      }
      visit(block);
      at += count;
    }
  };
  reduce_runs(scatter, {sorted.kept(), for_blocks}, walk.rows(), pool);
}

}  // namespace maskops::cpu
