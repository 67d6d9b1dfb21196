// The range check behind mode="raise", decoded and validated.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "common/call.h"

namespace maskops {

// A back end keeps the first error of each slot until Python takes it.
inline constexpr int64_t kSlots = 256;

// Returns its argument. Throws std::invalid_argument unless that is the number of a slot.
int64_t valid_slot(int64_t slot);

// What one operand may hold. It owns its text, so it can outlive the call.
struct Range {
  // The value to report, if any: the highest if that is too high, else the lowest.
  std::optional<__int128> offender(__int128 lowest, __int128 highest) const;
  // The error's text for a value outside the range.
  std::string describe(__int128 value) const;

  int64_t low = 0, high = 0;
  std::string message;       // {} stands for the value
  std::string padding_hint;  // follows the message if the value is -1 or high + 1
  int64_t radix = 0;         // if positive, the value is two digits, each with a {} of its own
};

// (values...) -> token, a true bool. It is an error unless
// lows[k] <= values[k] <= highs[k] throughout. The target "check" raises the error of the first
// operand that has one, and "record" keeps it in the slot that its attribute `slot` names.
//
// `messages` has a line for each operand: its message, and optionally its padding hint and radix,
// with tabs between.
struct CheckProblem {
  explicit CheckProblem(const Call& call);
  // The same check within another kernel's call, of its operands from `first` on. It has no token.
  CheckProblem(const Call& call, size_t first);

  Range range(size_t operand) const;
  // Throws std::out_of_range if the extremes of an operand are outside its range.
  void raise_if_outside(size_t operand, __int128 lowest, __int128 highest) const;

  SmallVector<Array, 2> values;
  Array token;
  Shape lows, highs;
  std::string_view messages;
  bool echo;  // also write to stderr: other shards may hang in a collective before the error shows
};

}  // namespace maskops
