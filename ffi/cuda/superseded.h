// Finds the entries of an overwrite that a later one with the same target supersedes.
#pragma once

#include "cuda/walk.h"

namespace maskops::cuda {

// Sets one flag for each entry. That of a dropped entry means nothing.
void mark_superseded(const Indexed& entries, bool* flags, Device& device);

}  // namespace maskops::cuda
