// The range check behind mode="raise", decoded and validated.
#pragma once

#include <string_view>

#include "common/call.h"

namespace maskops {

// (values...) -> token, a true bool, or an error unless lows[k] <= values[k] <= highs[k]
// throughout. `messages` has a line for each operand, in which {} stands for the offending value.
struct CheckProblem {
  explicit CheckProblem(const Call& call);
  // The same check within another kernel's call, of its operands from `first` on. It has no token.
  CheckProblem(const Call& call, size_t first);

  // Throws std::out_of_range if the extremes of an operand are outside its range.
  void judge(size_t operand, __int128 lowest, __int128 highest) const;

  SmallVector<Array, 2> values;
  Array token;
  Shape lows, highs;
  std::string_view messages;
  bool echo;  // also write to stderr: other shards may hang in a collective before the error shows
};

}  // namespace maskops
