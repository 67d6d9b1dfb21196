#pragma once

#include <map>
#include <string>
#include <variant>

#include "common/indexed.h"
#include "cpu/levels.h"
#include "cpu/pool.h"

namespace maskops::cpu {

// Updates of f32. Only `combine` reads `source`, which can thus point to what they are computed
// from.
struct FloatUpdates {
  void* source;
  Combine combine;
};

// Sets each element of `out` to the reduction of `start` and its updates.
void scatter_floats(std::span<float> out, Reduce reduce, float start, const Indexed& indexed,
                    const FloatUpdates& updates, Pool pool);

// Those of updates that are stored.
inline ReduceLoops float_loops(Reduce reduce) {
  return loops().reduce(reduce, DType::kF32, sizeof(float), false);
}

// For tests: between these two calls, the plan of every scatter in the process is recorded.
using PlanRecord = std::map<std::string, std::variant<int64_t, std::string>>;
void record_plans();
std::vector<PlanRecord> take_plans();
// Adds a choice that depends on the data to the latest record.
void record_choice(const char* name, int64_t value);

}  // namespace maskops::cpu
