#include "cpu/plan.h"

#include <bit>

#include "cpu/prefetch.h"

namespace maskops::cpu {
namespace {

// The traffic that takes as long as an update, as one that is computed, and as finding a target.
constexpr int64_t kUpdateBytes = 8, kComputedUpdateBytes = 32, kEntryBytes = 16;

// With fewer entries, looking at their order costs more than knowing it can save.
constexpr int64_t kLeastOrderedEntries = 2048;
// Updates in place hardly wait for each other if no more than this many can share a target.
constexpr int64_t kMostUnorderedDuplicates = 64;
// With more reachable elements than this for each update, a pass over them costs more than a sort.
constexpr int64_t kSparse = 4;
// The same for a table of single halves that needs no counts, whose passes are all in vectors.
constexpr int64_t kSparseHalves = 16;

// Narrow runs that cannot be updated in place must be this long on average to beat a table.
constexpr int64_t kLeastRunBesideTable = 12;

// A sum of up to this many terms stays in f32, as LongSums would rarely split it anyway.
constexpr int64_t kUnguardedTerms = 2 * kShortSum;

// A tile's accumulators should stay in L2, beside the updates that stream through it.
constexpr int64_t kTileBytes = 256 << 10;
// Tiles cut rows no shorter than this many elements, which the hardware still streams.
constexpr int64_t kRowTile = 1024;
// With an index for each element, tiles are strips of columns: a few cache lines wide for a table,
// wider for updates in place, and long where not even the narrowest would stay in cache.
constexpr int64_t kTableStrip = 32, kDirectStrip = 256, kUncachedStrip = 4096;
// A strip of an x that is this many times wider falls into too few cache sets to be updated there.
constexpr int64_t kStripsThatCollide = 8;
// This many tiles keep the threads busy without pieces.
constexpr int64_t kEnoughTiles = 16;

// A table that can expect to stay in the shared cache, and the most that could.
constexpr int64_t kSharedCacheBytes = 8 << 20, kLargestCacheBytes = 24 << 20;

// Rows of this size are read in any order almost as quickly as in a stream.
constexpr int64_t kVeryWideRowBytes = 256;
// With this many updates of each row, it pays to prepare for writing it only once.
constexpr int64_t kRepeats = 2;
// The same for few rows, or narrow ones in the cache, which cost little more to write than to note.
constexpr int64_t kCheapRepeats = 6, kCheapRowBytes = 32;

// Each piece costs a pass over its table. So a second one needs this many updates of each element,
// and more for wide rows, which are quick to update.
constexpr int64_t kDuplicatesForTwoPieces = 2, kWideDuplicatesForTwoPieces = 4;
// Further pieces are of use only on more cores, so they must be nearly free.
constexpr int64_t kDuplicatesPerPiece = 16;

// Every owner reads all indices. This many may, and one more for each kRowBytesPerOwner of a row.
constexpr int64_t kOwnersOfElements = 4, kRowBytesPerOwner = 16;

int64_t row_width(const Indexed& indexed) {
  return indexed.has_rows() ? indexed.space.inner_size() : 1;
}

bool has_order_to_use(const ScatterProblem& problem) {
  const Indexed& indexed = problem.indexed;
  return problem.reduce != Reduce::kAssign &&  // overwrites do not wait for each other
         indexed.space.count() >= kLeastOrderedEntries * row_width(indexed);
}

bool is_too_sparse_for_tables(const ScatterProblem& problem, const Indexed& indexed) {
  const bool is_cheap = is_half(problem.out.dtype) && problem.include_self && !indexed.has_rows() &&
                        (problem.reduce == Reduce::kSum || problem.reduce == Reduce::kProd);
  return indexed.space.count() * (is_cheap ? kSparseHalves : kSparse) <
         indexed.reachable_elements();
}

Tiles tiles_for(const ScatterProblem& problem, const ReduceLoops& loops) {
  const Indexed& indexed = problem.indexed;
  const bool overwrites = problem.reduce == Reduce::kAssign;
  const int64_t updates = indexed.space.count();
  const int64_t for_threads =
      gains_from_threads(indexed, loops) ? std::min(updates / kTaskUpdates, kMostTasks) : 1;
  const bool sparse = is_too_sparse_for_tables(problem, indexed);
  const int64_t for_cache =
      sparse ? 1 : indexed.reachable_elements() * loops.acc_bytes / kTileBytes;
  const bool strip_is_cached =
      indexed.index_combinations() * kTableStrip * loops.acc_bytes <= 2 * kSharedCacheBytes;
  const int64_t strip = !strip_is_cached         ? kUncachedStrip
                        : !overwrites && !sparse ? kTableStrip
                                                 : kDirectStrip;
  return {indexed, std::max(for_threads, for_cache), indexed.has_rows() ? kRowTile : strip};
}

bool is_colliding_strip(const Indexed& tile) {
  return !tile.has_rows() && tile.space.inner_stride(Indexed::kTarget) != 0 &&
         tile.indices.size() == 1 &&
         tile.indices[0].stride >= kStripsThatCollide * tile.space.inner_size();
}

// What the choices for a tile rest on.
struct Measures {
  Measures(const Indexed& tile, int64_t item, int64_t acc_bytes)
      : updates(tile.space.count()),
        duplicates(updates / tile.reachable_elements()),
        row_bytes(row_width(tile) * item),
        table_bytes(tile.reachable_elements() * acc_bytes),
        is_wide(row_bytes >= kWideRowBytes),
        is_cached(table_bytes <= (is_wide ? kCoreCacheBytes : kSharedCacheBytes)) {}

  int64_t updates, duplicates;  // in all, and on average for each element
  int64_t row_bytes, table_bytes;
  bool is_wide, is_cached;
};

// A power of two, which divides evenly among most pools.
int64_t pieces_for(const Measures& tile) {
  const int64_t for_two = tile.is_wide ? kWideDuplicatesForTwoPieces : kDuplicatesForTwoPieces;
  const int64_t worthwhile =
      std::max<int64_t>(tile.duplicates >= for_two ? 2 : 1,
                        tile.is_cached ? tile.duplicates / kDuplicatesPerPiece : 1);
  const int64_t pieces = std::min({worthwhile, tile.updates / kTaskUpdates, kMostTasks});
  return std::bit_floor(uint64_t(std::max<int64_t>(pieces, 1)));
}

int64_t owners_for(const Measures& tile, bool has_rows, int64_t threads) {
  // Every owner reads all the indices. For narrow rows that costs as much as the updates, unless
  // those miss the cache.
  if (!tile.is_wide && tile.table_bytes <= (has_rows ? kCoreCacheBytes : kLargestCacheBytes))
    return 1;
  const int64_t most = kOwnersOfElements + tile.row_bytes / kRowBytesPerOwner;
  return std::max<int64_t>(std::min({threads, most, tile.updates / kTaskUpdates}), 1);
}

Strategy strategy_for(const ScatterProblem& problem, const Indexed& tile, const Measures& measures,
                      bool ascending, bool in_place, int64_t pieces) {
  using enum Strategy;
  const bool has_short_runs =
      !measures.is_wide && !is_sparse(tile) && measures.duplicates < kLeastRunBesideTable;
  if (ascending && (in_place || !has_short_runs)) return kRuns;
  const bool repeats = measures.duplicates >= kRepeats;
  if (problem.reduce == Reduce::kAssign) {
    const bool is_cheap = measures.updates < 2 * kTaskUpdates ||
                          (measures.row_bytes <= kCheapRowBytes && measures.is_cached);
    const bool pays = measures.duplicates >= (is_cheap ? kCheapRepeats : kRepeats);
    return pays && tile.has_rows() ? kLastWriters : kDirect;
  }
  if (is_too_sparse_for_tables(problem, tile)) return in_place ? kDirect : kSort;
  if (!in_place) return measures.is_wide && !measures.is_cached ? kSort : kTables;
  if (repeats && measures.row_bytes >= kVeryWideRowBytes &&
      measures.table_bytes > kSharedCacheBytes)
    return kSort;
  return pieces > 1 || (measures.is_cached && is_colliding_strip(tile)) ? kTables : kDirect;
}

CopyX copy_x_for(const ScatterProblem& problem, const Plan& plan) {
  const Indexed& indexed = problem.indexed;
  const bool rows_are_dense =
      !indexed.has_rows() || indexed.space.inner_stride(Indexed::kTarget) == 1;
  if (problem.x.data == problem.out.data || !rows_are_dense ||
      indexed.space.count() <= kTaskUpdates || indexed.space.count() * kSparse < problem.out.size) {
    return CopyX::kFirst;
  }
  const bool by_runs = plan.strategy == Strategy::kRuns || plan.strategy == Strategy::kSort ||
                       plan.strategy == Strategy::kOrdered;
  if (by_runs && plan.tiles.count() == 1) return CopyX::kInStrategy;
  if (indexed.reachable_elements() != problem.out.size)
    return CopyX::kFirst;  // the tiles do not cover x
  return by_runs || plan.strategy == Strategy::kDirect ? CopyX::kWithEachTile : CopyX::kInStrategy;
}

}  // namespace

bool gains_from_threads(const Indexed& indexed, const ReduceLoops& loops) {
  const int64_t updates = indexed.space.count();
  const int64_t update_bytes = loops.computes_updates ? kComputedUpdateBytes : kUpdateBytes;
  return updates * update_bytes + updates / row_width(indexed) * kEntryBytes >= kLeastSharedBytes;
}

bool is_sparse(const Indexed& indexed) {
  return indexed.space.count() * kSparse < indexed.reachable_elements();
}

bool reduces_in_place(const ScatterProblem& problem, const ReduceLoops& loops) {
  // To leave x out, it must be known which elements get an update.
  return loops.in_place && (problem.include_self || problem.reduce == Reduce::kAssign);
}

bool gains_from_order(const ScatterProblem& problem, const ReduceLoops& loops) {
  return has_order_to_use(problem) &&
         !(reduces_in_place(problem, loops) &&
           problem.indexed.most_duplicates() <= kMostUnorderedDuplicates);
}

bool gains_from_starts(const ScatterProblem& problem) {
  if (!problem.is_by_segments) return false;
  const Array& ids = problem.indexed.indices[0].values;
  const Measures measures(problem.indexed, problem.out.item, problem.out.item);
  return (ids.dtype == DType::kS32 || ids.dtype == DType::kS64) && !measures.is_wide &&
         measures.duplicates >= kLeastRunBesideTable;
}

bool gains_from_ordering(const ScatterProblem& problem, bool in_order) {
  const Indexed& indexed = problem.indexed;
  const Measures measures(indexed, problem.out.item, problem.out.item);
  // Narrow rows are quicker to stream into a table than to read out of order, or in short runs.
  const bool has_long_runs = in_order && measures.duplicates >= kLeastRunBesideTable;
  return has_order_to_use(problem) && (measures.is_wide || has_long_runs);
}

Plan plan_ordered(const ScatterProblem& problem) {
  Plan plan = {Strategy::kOrdered, Tiles(problem.indexed, 1, problem.indexed.space.count())};
  plan.copy_x = copy_x_for(problem, plan);
  return plan;
}

Plan plan_scatter(const ScatterProblem& problem, const ReduceLoops& loops, bool ascending,
                  int64_t threads) {
  const Tiles tiles = tiles_for(problem, loops);
  const Indexed tile = tiles[0];
  const Measures measures(tile, problem.out.item, loops.acc_bytes);
  const bool in_place = reduces_in_place(problem, loops);
  const bool needs_pieces =
      gains_from_threads(problem.indexed, loops) && tiles.count() < kEnoughTiles;
  const int64_t pieces = needs_pieces ? pieces_for(measures) : 1;

  Plan plan = {strategy_for(problem, tile, measures, ascending, in_place, pieces), tiles};
  if (plan.strategy == Strategy::kLastWriters) {
    // Its tables hold a position for each row, and nothing is rounded.
    plan.pieces = std::clamp<int64_t>(tile.space.count() / row_width(tile) / kTaskUpdates, 1,
                                      std::min(threads, measures.duplicates / kRepeats));
  }
  if (plan.strategy == Strategy::kTables) {
    plan.pieces = pieces;
    plan.first_piece_in_place = in_place && plan.pieces > 1 && !is_colliding_strip(tile);
  }
  if (plan.strategy == Strategy::kDirect || plan.strategy == Strategy::kTables) {
    plan.guards_long_sums = loops.sums_in_f32 && tile.most_duplicates() > kUnguardedTerms;
    plan.owners = owners_for(measures, tile.has_rows(), threads / (tiles.count() * plan.pieces));
  }
  plan.copy_x = copy_x_for(problem, plan);
  return plan;
}

}  // namespace maskops::cpu
