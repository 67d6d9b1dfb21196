// Finds what a call needs without a device, by a dry run of its host code (device.h).
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "common/described_call.h"
#include "cuda/device.h"

namespace maskops::cuda {

using Kernel = void (*)(const Call&, Device&);
using Buffers = std::vector<std::pair<std::string, std::vector<int64_t>>>;  // NumPy dtype, shape

Needs dry_run(Kernel kernel, Buffers operands, Buffers results, Attributes attributes);

}  // namespace maskops::cuda
