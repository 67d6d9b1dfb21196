// Sums of messages that are too narrow to pay for a sort by receiver.
#pragma once

#include "common/graph.h"
#include "cpu/pool.h"

namespace maskops::cpu {

// Whether scatter_messages can take the sums of this graph, and is quicker than a sort.
bool has_narrow_messages(const Graph& graph);

// Writes the sums of one problem of the batch, as a scatter that computes each block of its updates
// in L1.
void scatter_messages(const Graph& graph, int64_t problem, Pool pool);

}  // namespace maskops::cpu
