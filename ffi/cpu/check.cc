#include "cpu/check.h"

#include <mutex>
#include <utility>

#include "cpu/kernels.h"
#include "cpu/levels.h"

namespace maskops::cpu {
namespace {

std::mutex errors_mutex;
std::optional<std::string> errors[kSlots];

// The extremes of an operand if it leaves its range. They do not depend on the number of threads.
std::optional<Extremes> bad_extremes(const CheckProblem& problem, size_t operand, Pool pool) {
  const Array& values = problem.values[operand];
  std::mutex mutex;
  std::optional<Extremes> bad;
  pool = pool.for_job(values.size * values.item);
  pool.for_ranges(values.size, values.item, [&](int64_t begin, int64_t end) {
    const Extremes own = loops().extremes(values.dtype, values.at(begin), end - begin);
    if (own.lowest >= problem.lows[operand] && own.highest <= problem.highs[operand]) return;
    const std::lock_guard lock(mutex);
    const Extremes known = bad.value_or(own);
    bad = {std::min(known.lowest, own.lowest), std::max(known.highest, own.highest)};
  });
  return bad;
}

}  // namespace

void run_check(const Call& call, const CheckProblem& problem, Pool pool) {
  auto* error = call.has("slot") ? &errors[valid_slot(call.integer("slot"))] : nullptr;
  for (size_t operand = 0; operand < problem.values.size(); ++operand) {
    const auto bad = bad_extremes(problem, operand, pool);
    if (!bad) continue;
    if (!error) return problem.raise_if_outside(operand, bad->lowest, bad->highest);
    const Range range = problem.range(operand);
    const std::lock_guard lock(errors_mutex);
    if (!*error) *error = range.describe(*range.offender(bad->lowest, bad->highest));
  }
}

void check(const Call& call, Pool pool) {
  const CheckProblem problem(call);
  run_check(call, problem, pool);
  *problem.token.data = true;
}

std::optional<std::string> take_error(int64_t slot) {
  const std::lock_guard lock(errors_mutex);
  return std::exchange(errors[valid_slot(slot)], std::nullopt);
}

}  // namespace maskops::cpu
