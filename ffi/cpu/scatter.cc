// Plans a scatter, and runs each tile through the planned strategy.
#include "cpu/scatter.h"

#include <atomic>
#include <mutex>

#include "cpu/ascending.h"
#include "cpu/check.h"
#include "cpu/kernels.h"
#include "cpu/strategies.h"
#include "cpu/tile_cells.h"
#include "cpu/writer.h"

namespace maskops::cpu {
namespace {

// Both in the order of their enumerations.
constexpr struct {
  const char* name;
  void (*run)(const Scatter&, const Indexed&, Pool);
} kStrategies[] = {{"direct", scatter_direct},   {"tables", scatter_tables},
                   {"runs", scatter_runs},       {"sort", scatter_sort},
                   {"ordered", scatter_ordered}, {"last writers", scatter_last_writers}};
constexpr const char* kCopyNames[] = {"first", "with each tile", "in strategy"};

std::atomic<bool> recording = false;
std::mutex records_mutex;
std::vector<PlanRecord> records;

void record(const Plan& plan) {
  const std::lock_guard lock(records_mutex);
  records.push_back({{"strategy", kStrategies[int(plan.strategy)].name},
                     {"tiles", plan.tiles.count()},
                     {"copy_x", kCopyNames[int(plan.copy_x)]},
                     {"guards_long_sums", int64_t{plan.guards_long_sums}},
                     {"pieces", plan.pieces},
                     {"first_piece_in_place", int64_t{plan.first_piece_in_place}},
                     {"owners", plan.owners}});
}

void run_scatter(const ScatterProblem& problem, const ReduceLoops& reducer, Pool pool) {
  const Indexed& indexed = problem.indexed;
  const Array& out = problem.out;
  if (out.size == 0) return;
  if (problem.count_ties) fill_all(problem.ties, uint32_t{1}, pool);
  const Reader x(problem.x, 0, problem.x.size != out.size);
  if (indexed.space.count() == 0) return copy_all(x, out, pool);

  const Pool for_x = pool;
  if (!gains_from_threads(indexed, reducer)) pool = pool.for_job(2 * out.size * out.item);
  TargetOrder order = {.sorted = sorted_entries(problem.ordering)};
  const std::optional<SortedEntries>& sorted = order.sorted;
  if (!(sorted && gains_from_ordering(problem, sorted->in_order()))) {
    order = gains_from_order(problem, reducer) ? find_order(problem, pool) : TargetOrder();
  }
  const Plan plan =
      sorted ? plan_ordered(problem) : plan_scatter(problem, reducer, order.ascends, pool.size());
  if (recording) record(plan);

  plan.copy_x == CopyX::kFirst ? copy_all(x, out, for_x) : advise_huge_pages(out);
  const Scatter scatter = {problem, plan, reducer, plan.copy_x == CopyX::kInStrategy ? &x : nullptr,
                           sorted ? &*sorted : nullptr};
  const Pool within_tile = plan.tiles.count() < 2 * pool.size() ? pool : Pool();
  pool.run(plan.tiles.count(), [&](int64_t i) {
    const Indexed tile = plan.tiles[i];
    if (plan.copy_x == CopyX::kWithEachTile) TileCells(tile).copy_all(x, out, within_tile);
    kStrategies[int(plan.strategy)].run(scatter, tile, within_tile);
  });
}

}  // namespace

void scatter_floats(std::span<float> out, Reduce reduce, float start, const Indexed& indexed,
                    const FloatUpdates& updates, Pool pool) {
  const auto array_of = [](std::span<float> floats) {
    return Array{.data = reinterpret_cast<char*>(floats.data()),
                 .dtype = DType::kF32,
                 .item = sizeof(float),
                 .size = int64_t(floats.size())};
  };
  ScatterProblem problem;
  problem.x = array_of({&start, 1});
  problem.updates.data = static_cast<char*>(updates.source);
  problem.out = array_of(out);
  problem.reduce = reduce;
  problem.indexed = indexed;
  ReduceLoops reducer = float_loops(reduce);
  reducer.accumulate = updates.combine;
  reducer.computes_updates = true;
  run_scatter(problem, reducer, pool);
}

void scatter(const Call& call, Pool pool) {
  ScatterProblem p(call);
  const ReduceLoops reducer = loops().reduce(p.reduce, p.out.dtype, p.out.item, p.count_ties);
  with_own_check(call, p.indexed, pool, [&] { run_scatter(p, reducer, pool); });
}

void record_plans() { recording = true; }

void record_choice(const char* name, int64_t value) {
  if (!recording) return;
  const std::lock_guard lock(records_mutex);
  if (!records.empty()) records.back()[name] = value;
}

std::vector<PlanRecord> take_plans() {
  recording = false;
  const std::lock_guard lock(records_mutex);
  return std::exchange(records, {});
}

}  // namespace maskops::cpu
