#include "common/check.h"

#include <cstdio>
#include <cstdlib>
#include <stdexcept>

namespace maskops {

int64_t valid_slot(int64_t slot) {
  require(slot >= 0 && slot < kSlots, "there is no such error slot");
  return slot;
}

std::optional<__int128> Range::offender(__int128 lowest, __int128 highest) const {
  if (highest > high) return highest;
  if (lowest < low) return lowest;
  return std::nullopt;
}

std::string Range::describe(__int128 value) const {
  std::string text = message;
  const auto fill_in = [&](__int128 number) {
    const size_t at = text.find("{}");
    if (at == text.npos) return;
    text.replace(at, 2,
                 number < 0 ? std::to_string(int64_t(number)) : std::to_string(uint64_t(number)));
  };
  if (radix > 0) fill_in(value / radix);
  fill_in(radix > 0 ? value % radix : value);
  return value == -1 || value == __int128{high} + 1 ? text + padding_hint : text;
}

CheckProblem::CheckProblem(const Call& call) : CheckProblem(call, 0) {
  token = call.result(0);
  require(token.dtype == DType::kBool && token.size == 1, "the token must be one bool");
}

CheckProblem::CheckProblem(const Call& call, size_t first)
    : lows(call.integers("lows")),
      highs(call.integers("highs")),
      messages(call.text("messages")),
      echo(call.flag("echo")) {
  require(first + lows.size() == call.operand_count() && highs.size() == lows.size(),
          "expected a range for each operand");
  for (size_t k = 0; k < lows.size(); ++k) values.push_back(call.operand(first + k));
}

Range CheckProblem::range(size_t operand) const {
  std::string_view line = messages;
  for (size_t skipped = 0; skipped < operand; ++skipped) line.remove_prefix(line.find('\n') + 1);
  line = line.substr(0, line.find('\n'));
  const auto next_field = [&] {
    const std::string field(line.substr(0, line.find('\t')));
    line.remove_prefix(std::min(field.size() + 1, line.size()));
    return field;
  };
  return {lows[operand], highs[operand], next_field(), next_field(),
          std::atoll(next_field().c_str())};
}

void CheckProblem::raise_if_outside(size_t operand, __int128 lowest, __int128 highest) const {
  if (lowest >= lows[operand] && highest <= highs[operand]) return;
  const Range broken = range(operand);
  const std::string message = broken.describe(*broken.offender(lowest, highest));
  if (echo) std::fprintf(stderr, "%s\n", message.c_str());
  throw std::out_of_range(message);
}

}  // namespace maskops
