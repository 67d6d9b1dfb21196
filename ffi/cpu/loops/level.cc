// The table of one instruction-set level. The build compiles this file once for each, with
// MASKOPS_LEVEL as its name and MASKOPS_VECTOR_HEADER as its vector operations.
//
// Code here must call no inline function that other files share, such as std::min, unless it is
// MASKOPS_INLINE: the linker could hand this level's copy to a processor that cannot run it.
#include "cpu/loops/entries.h"
#include "cpu/loops/gather.h"
#include "cpu/loops/index.h"
#include "cpu/loops/mask.h"
#include "cpu/loops/softmax.h"
#include "cpu/loops/stream.h"

namespace maskops::cpu::MASKOPS_LEVEL {

// In level_reduce.cc.
ReduceLoops reduce_loops(Reduce reduce, DType dtype, int64_t item, bool count_ties);
void running_product(DType dtype, char* products, char* result, const Entries& entries,
                     const RowLayout& rows, bool reversed);
// In level_graph.cc.
MessageLoops message_loops(MessageOp op, DType dtype);
void narrow_messages(float* out, const NarrowMessages& messages, const Entries& entries);
DotEdges edge_dot_loop(DType dtype, bool tied);

extern const Loops kLoops = {
    .count = count_selected,
    .mask = mask_loops,
    .extremes = extremes,
    .stream = stream,
    .end_streams = [] { end_streams(); },
    .ramp = write_ramp,
    .widen_ids = widen_ids,
    .add_index = add_index,
    .keep_within = keep_within,
    .ascends = ascends,
    .find_runs = find_runs,
    .reduce = reduce_loops,
    .gather = gather,
    .gather_lines = gather_lines,
    .keep_ties = keep_ties,
    .keep_tied_rows = keep_tied_rows,
    .running_product = running_product,
    .messages = message_loops,
    .narrow_messages = narrow_messages,
    .edge_dot = edge_dot_loop,
    .softmax = {unshifted_exponentials,
                exponentials,
                normalize,
                weigh,
                weigh_difference,
                {sum_exponentials},
                {sum_weighed},
                normalize_rows,
                weigh_row_differences,
                has_nan},
};

}  // namespace maskops::cpu::MASKOPS_LEVEL
