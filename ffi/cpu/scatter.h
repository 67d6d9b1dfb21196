#pragma once

#include <map>
#include <string>
#include <variant>

#include "common/indexed.h"
#include "cpu/loops.h"
#include "cpu/pool.h"

namespace maskops::cpu {

// Runs a scatter with the given loops. Only their Combine reads `problem.updates.data`, which can
// thus point to anything.
void run_scatter(const ScatterProblem& problem, const ReduceLoops& reducer, Pool pool);

// For tests: between these two calls, the plan of every scatter in the process is recorded.
using PlanRecord = std::map<std::string, std::variant<int64_t, std::string>>;
void record_plans();
std::vector<PlanRecord> take_plans();

}  // namespace maskops::cpu
