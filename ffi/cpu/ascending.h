// Finds out whether a scatter's targets never descend, leaving out dropped ones.
#pragma once

#include "common/indexed.h"
#include "cpu/ordering.h"

namespace maskops::cpu {

struct TargetOrder {
  bool ascends = false;
  std::optional<SortedEntries> sorted;  // if the same pass could find where the runs start
  Scratch<int32_t> starts;              // what that points at
};

// Only targets that pass a small sample are read in full.
TargetOrder find_order(const ScatterProblem& problem, Pool pool);

}  // namespace maskops::cpu
