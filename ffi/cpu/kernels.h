// The CPU kernels. common/ documents each one's operands.
#pragma once

#include "common/call.h"
#include "cpu/pool.h"

namespace maskops::cpu {

void check(const Call& call, Pool pool);
void fill(const Call& call, Pool pool);
void count(const Call& call, Pool pool);
void expand(const Call& call, Pool pool);
void compress(const Call& call, Pool pool);
void list_cells(const Call& call, Pool pool);
void scatter(const Call& call, Pool pool);
void gather(const Call& call, Pool pool);
void gather_ties(const Call& call, Pool pool);
void other_factors(const Call& call, Pool pool);
void softmax(const Call& call, Pool pool);
void softmax_gradient(const Call& call, Pool pool);
void propagate(const Call& call, Pool pool);
void propagate_reduce(const Call& call, Pool pool);
void propagate_ties(const Call& call, Pool pool);
void edge_dot(const Call& call, Pool pool);
void edge_dot_ties(const Call& call, Pool pool);
void sort_ids(const Call& call, Pool pool);

}  // namespace maskops::cpu
