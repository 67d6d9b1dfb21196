// Reduces one tile of a scatter, in one of five ways:
//   in place: in order, straight into the result, where its own precision is enough;
//   sparsely: into accumulators for only the cells that are touched;
//   in pieces: stretches of the updates go to private tables, which are merged in order;
//   by last writers: of many overwrites of few rows, only those that will stay are read;
//   by buckets: the updates are partitioned by target, and each bucket goes one of those ways.
#pragma once

#include "common/indexed.h"
#include "cpu/memory.h"

namespace maskops::cpu {

inline constexpr int64_t kBlockBytes = 256 << 10;   // accumulators that stay in L2
inline constexpr int64_t kUncutRowBytes = 1 << 20;  // from here on, wide rows are partitioned
inline constexpr int64_t kCachedBytes = 8 << 20;    // a table that stays in the last cache
inline constexpr int64_t kTileUpdates = 32 << 10;   // elements that are worth a task
inline constexpr int64_t kSparse = 4;  // cells per update from which sweeping them loses

struct TileScatter {
  void run(Indexed tile, Pool pool) const;
  // Whether tiles of this size need no threads of their own.
  bool is_serial(int64_t updates) const { return tiles >= 16 || updates <= 4 * kTileUpdates; }

  const ScatterProblem& problem;
  const Reducer& reducer;
  const Reader* pending_x;  // null if x has been copied into the result
  bool whole_rows, short_sums;
  int64_t tiles;
};

}  // namespace maskops::cpu
