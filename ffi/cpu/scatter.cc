// Plans a scatter: picks its accumulator, and cuts it into tiles that share no target.
// Every choice that affects rounding follows from shapes and indices, never from the thread count.
#include "cpu/scatter.h"

#include "cpu/check.h"
#include "cpu/kernels.h"
#include "cpu/levels.h"
#include "cpu/survey.h"
#include "cpu/tile_scatter.h"
#include "cpu/tiles.h"

namespace maskops::cpu {
namespace {

constexpr int64_t kNarrowTile = 32;  // columns

// Counting costs about as much as adding narrow rows into a wide table that stays in cache.
bool has_short_sums(const Indexed& indexed, const ReduceLoops& short_sums, Pool pool) {
  if (indexed.most_duplicates() <= kShortSum) return true;
  const int64_t updates = indexed.space.count(), reach = indexed.reach();
  if (reach == 0 || updates / reach > kShortSum / 4) return false;
  const Space& space = indexed.space;
  const int64_t columns =
      space.inner_stride(Indexed::kTarget) == 0 ? 1 : std::min(space.inner_size(), kNarrowTile);
  const bool cached = indexed.choices() * columns * 8 <= 4 * kBlockBytes;
  const bool narrow = !indexed.has_rows() || space.inner_size() <= 4;
  if (cached && narrow && 2 * updates >= reach) return false;
  // Wide rows of a large table go by buckets, each of which counts for itself, and more quickly.
  const int64_t row_bytes = indexed.has_rows() ? space.inner_size() * short_sums.acc_bytes : 0;
  if (short_sums.in_place && row_bytes >= 64 && indexed.choices() * row_bytes > kUncutRowBytes &&
      updates * kSparse >= reach)
    return false;
  return has_few_duplicates(indexed, pool);
}

int64_t tiles_wanted(const Indexed& indexed, const ReduceLoops& reducer) {
  const int64_t updates = indexed.space.count(), reach = indexed.reach();
  const int64_t for_threads = std::min<int64_t>(updates / kTileUpdates, 256);
  if (updates * kSparse < reach) return for_threads;
  return std::max(for_threads, reach * reducer.acc_bytes / kBlockBytes);
}

// Narrow tiles read the updates in short strides, which only pays if their cells then fit in cache.
int64_t least_inner(const Indexed& indexed, const ReduceLoops& reducer) {
  if (indexed.has_rows()) {
    const bool fills_buckets = std::min(indexed.choices(), indexed.most_duplicates()) >= 64;
    return fills_buckets ? kBlockBytes / 4 / reducer.acc_bytes : 1024;
  }
  const bool fits = 16 * indexed.choices() * reducer.acc_bytes <= kCachedBytes;
  const bool has_table = reducer.merge && indexed.space.count() * kSparse >= indexed.reach();
  return !fits ? 4096 : has_table ? kNarrowTile : 256;
}

// Tiles copy their own part of x, just before they need it, if together they cover it in order.
bool tiles_copy_x(const ScatterProblem& problem) {
  const Indexed& indexed = problem.indexed;
  const int64_t updates = indexed.space.count(), size = problem.out.size;
  return problem.x.data != problem.out.data && indexed.reach() == size &&
         updates * kSparse >= size && updates > kTileUpdates &&
         (!indexed.has_rows() || indexed.space.inner_stride(Indexed::kTarget) == 1);
}

// Sorted updates need no tables: they are cut between targets, and streamed into the result.
bool try_sorted(const ScatterProblem& problem, const ReduceLoops& reducer, const Reader& x,
                Pool pool) {
  const Indexed& indexed = problem.indexed;
  if (!reducer.in_place || indexed.space.count() <= 4 * kTileUpdates) return false;
  if (!reducer.merge && !indexed.has_rows()) return false;  // looking takes as long as overwriting
  Walk walk(indexed, indexed.has_rows(), problem.updates.data);
  walk.keep_targets_near();
  const int64_t entries = walk.entries();
  if (entries < kShortSum || !ascends_in_short_runs(walk, pool)) return false;

  // Unless rows interleave, a stretch of updates owns a stretch of the result, and copies x into
  // it.
  const Array& out = problem.out;
  const bool copies = walk.rows().target_step == 1 && problem.x.data != out.data &&
                      indexed.space.count() >= out.size;
  copies ? will_overwrite(out) : copy_all(x, out, pool);
  const auto edge = [&](int64_t entry) {
    return entry == 0 ? 0 : entry == entries ? out.size : target_of(walk, entry);
  };
  pool.for_ranges(entries, 2 * walk.rows().width * out.item + 4, [&](int64_t begin, int64_t end) {
    begin = start_of_run(walk, begin);
    end = start_of_run(walk, end);
    if (copies) x.copy(out.at(edge(begin)), edge(begin), edge(end) - edge(begin));
    walk.combine(reducer.accumulate, out.data, begin, end);
  });
  return true;
}

}  // namespace

void run_scatter(const ScatterProblem& problem, Reducer reducer, bool whole_rows, Pool pool) {
  const Indexed& indexed = problem.indexed;
  const Array& out = problem.out;
  if (out.size == 0) return;
  if (problem.count_ties) fill_all(problem.ties, uint32_t{1}, pool);
  const Reader x(problem.x, 0, problem.x.size != out.size);
  if (!problem.include_self && problem.reduce != Reduce::kAssign) {
    reducer.any.in_place = reducer.short_sums.in_place = false;  // it must know what was touched
  }
  if (try_sorted(problem, reducer.short_sums.clear ? reducer.short_sums : reducer.any, x, pool))
    return;
  const bool tiles_copy = tiles_copy_x(problem);
  tiles_copy ? will_overwrite(out) : copy_all(x, out, pool);
  const int64_t updates = indexed.space.count();
  if (updates == 0) return;

  const bool short_sums =
      reducer.short_sums.clear && has_short_sums(indexed, reducer.short_sums, pool);
  if (short_sums) reducer.any = reducer.short_sums;
  if (updates <= kTileUpdates && reducer.any.in_place) {  // planning would take as long
    const Walk walk(indexed, indexed.has_rows(), problem.updates.data);
    return walk.combine(reducer.any.accumulate, out.data, 0, walk.entries());
  }
  const Tiles tiles(indexed, tiles_wanted(indexed, reducer.any),
                    whole_rows ? updates : least_inner(indexed, reducer.any));
  const TileScatter scatter{problem,    reducer,    tiles_copy ? &x : nullptr,
                            whole_rows, short_sums, tiles.count()};
  const int64_t tile_bytes = updates / tiles.count() * (2 * out.item + 8 * !indexed.has_rows());
  if (tiles.count() > 1 && scatter.is_serial(updates / tiles.count()) &&
      tiles.count() * tile_bytes >= 2 * kMinTaskBytes) {
    pool.run(tiles.count(), [&](int64_t i) { scatter.run(tiles[i], Pool()); });
  } else {
    pool.for_problems(tiles.count(), tile_bytes,
                      [&](int64_t i, Pool pool) { scatter.run(tiles[i], pool); });
  }
}

void scatter(const Call& call, Pool pool) {
  ScatterProblem p(call);
  const Reducer reducer = loops().reduce(p.reduce, p.out.dtype, p.out.item, p.count_ties);
  with_own_check(call, p.indexed, pool, [&] { run_scatter(p, reducer, false, pool); });
}

}  // namespace maskops::cpu
