#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "common/check.h"
#include "cpu/pool.h"

namespace maskops::cpu {

// Raises the problem's error, or records it if the call has the attribute `slot`.
void run_check(const Call& call, const CheckProblem& problem, Pool pool);

// Runs a kernel that sets problem.saw_bad_index unless it has seen every index in range. A call
// that also has the attributes of a check does that too, and needs no pass over the indices for it
// unless one of them may be bad.
template <class Problem, class Run>
void with_own_check(const Call& call, Problem& problem, Pool pool, Run run) {
  bool saw_bad_index = false;
  if (call.has("messages")) problem.saw_bad_index = &saw_bad_index;
  run();
  if (saw_bad_index)
    run_check(call, {call, call.operand_count() - call.integers("lows").size()}, pool);
}

// The first error that has been recorded for a slot, which is then empty again.
std::optional<std::string> take_error(int64_t slot);

}  // namespace maskops::cpu
