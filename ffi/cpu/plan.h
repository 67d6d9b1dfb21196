// Decides how a scatter runs. Whatever affects rounding follows from the shapes, and from whether
// the targets ascend. The number of threads decides only what changes no result.
#pragma once

#include "common/indexed.h"
#include "cpu/loops.h"
#include "cpu/tiles.h"

namespace maskops::cpu {

// The least work for a thread. Fewer updates are done before it has woken up.
inline constexpr int64_t kTaskUpdates = 32 << 10;
// How work is cut changes its rounding, so that must not depend on the number of threads. This many
// tasks are enough for the largest pools.
inline constexpr int64_t kMostTasks = 256;
// From this size on, moving a row costs more than sorting its id, or than every thread reading it.
inline constexpr int64_t kWideRowBytes = 64;

// strategies.h has one function for each.
enum class Strategy { kDirect, kTables, kRuns, kSort, kOrdered, kLastWriters };

// When x is copied into the result. A later copy is more likely to be in cache for its updates.
enum class CopyX { kFirst, kWithEachTile, kInStrategy };

struct Plan {
  Strategy strategy;
  Tiles tiles;  // each goes through the strategy by itself
  CopyX copy_x = CopyX::kFirst;
  bool guards_long_sums = false;  // whether a sum could grow long enough to need LongSums
  int64_t pieces = 1;             // stretches of a tile's updates, each with a table of its own
  bool first_piece_in_place = false;
  int64_t owners = 1;  // ranges of a piece's targets, each with a thread of its own
};

// Whether there are enough updates for more than one thread.
bool gains_from_threads(const Indexed& indexed, const ReduceLoops& loops);

// Whether it is worth finding out if the targets ascend.
bool gains_from_order(const ScatterProblem& problem, const ReduceLoops& loops);

// Whether it is worth listing where the runs of ascending ids start, so that they are read only
// once.
bool gains_from_starts(const ScatterProblem& problem);

// The problem must have updates and reach some element.
Plan plan_scatter(const ScatterProblem& problem, const ReduceLoops& loops, bool ascending,
                  int64_t threads);

// Whether a problem that has an ordering is quicker with it.
bool gains_from_ordering(const ScatterProblem& problem, bool in_order);

// For a problem by segments, whose starts are known.
Plan plan_ordered(const ScatterProblem& problem);

// Whether the updates are few beside the elements that they could reach.
bool is_sparse(const Indexed& indexed);

// Whether the result itself can hold the running results.
bool reduces_in_place(const ScatterProblem& problem, const ReduceLoops& loops);

}  // namespace maskops::cpu
