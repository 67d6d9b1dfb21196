// The ways to reduce one tile of a scatter. plan.cc chooses between them.
#pragma once

#include "cpu/memory.h"
#include "cpu/ordering.h"
#include "cpu/plan.h"
#include "cpu/walk.h"

namespace maskops::cpu {

// What the tiles of a scatter share.
struct Scatter {
  // Writes accumulators into the result, with this as the offset of their cells.
  Finish finish_at(int64_t offset) const {
    return {
        .out = problem.out.at(offset),
        .ties = problem.count_ties ? reinterpret_cast<uint32_t*>(problem.ties.at(offset)) : nullptr,
        .include_self = problem.include_self};
  }

  const ScatterProblem& problem;
  const Plan& plan;
  const ReduceLoops& loops;
  const Reader* x;  // null unless the plan leaves it to the strategy to copy x into the result
  const SortedEntries* sorted;  // null unless the strategy is kOrdered
};

// Combines each update into the result, in order.
void scatter_direct(const Scatter& scatter, const Indexed& tile, Pool pool);

// Combines the updates into tables with an accumulator for every element that they could reach, and
// then the tables into the result.
void scatter_tables(const Scatter& scatter, const Indexed& tile, Pool pool);

// For targets that ascend: reduces each run of equal ones in registers, and writes it once.
void scatter_runs(const Scatter& scatter, const Indexed& tile, Pool pool);

// Sorts the updates' positions by target, and then does as scatter_runs.
void scatter_sort(const Scatter& scatter, const Indexed& tile, Pool pool);

// The same where the start of each run is known. The tile is the whole scatter.
void scatter_ordered(const Scatter& scatter, const Indexed& tile, Pool pool);

// For rows that are overwritten many times: finds each one's last update, and reads no other.
void scatter_last_writers(const Scatter& scatter, const Indexed& tile, Pool pool);

}  // namespace maskops::cpu
