// The run-wise reduction, for entries that have been put in order by any means.
#pragma once

#include <functional>

#include "cpu/strategies.h"

namespace maskops::cpu {

using VisitBlock = std::function<void(const Entries&)>;

// Entries whose targets, which are offsets in the result, never descend.
struct AscendingEntries {
  int64_t count;
  // Covers entries [begin, end) in order with blocks that are not empty. It may leave entries out.
  std::function<void(int64_t begin, int64_t end, const VisitBlock&)> for_blocks;
};

void reduce_runs(const Scatter& scatter, const AscendingEntries& entries, const RowLayout& rows,
                 Pool pool);

}  // namespace maskops::cpu
