#pragma once

#include <optional>
#include <string>

namespace maskops::cuda {

// The error that a GPU has recorded in a slot, which is then clear. Its work must have ended.
std::optional<std::string> take_error(int64_t slot);

}  // namespace maskops::cuda
