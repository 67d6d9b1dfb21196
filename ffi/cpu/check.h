#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace maskops::cpu {

// The first error that `record` has found for a slot, which is then empty again.
std::optional<std::string> take_error(int64_t slot);

}  // namespace maskops::cpu
