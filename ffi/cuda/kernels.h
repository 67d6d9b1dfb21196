// The CUDA kernels. common/ documents each one's operands.
#pragma once

#include "common/call.h"
#include "cuda/device.h"

namespace maskops::cuda {

void check(const Call& call, Device& device);
void record(const Call& call, Device& device);
void fill(const Call& call, Device& device);
void count(const Call& call, Device& device);
void expand(const Call& call, Device& device);
void compress(const Call& call, Device& device);
void scatter(const Call& call, Device& device);
void gather(const Call& call, Device& device);
void gather_ties(const Call& call, Device& device);
void other_factors(const Call& call, Device& device);
void propagate(const Call& call, Device& device);
void propagate_reduce(const Call& call, Device& device);
void edge_dot(const Call& call, Device& device);

// These read only indices, so XLA shares them between calls. Their own files describe them.
void order(const Call& call, Device& device);
void superseded(const Call& call, Device& device);
void split_long_sums(const Call& call, Device& device);

}  // namespace maskops::cuda
