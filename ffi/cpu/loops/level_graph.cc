// The graph loops of one level, which compile beside those of level.cc and under the same rules.
#include "cpu/loops/dots.h"
#include "cpu/loops/messages.h"

namespace maskops::cpu::MASKOPS_LEVEL {

MessageLoops message_loops(MessageOp op, DType dtype) {
  return visit_inexact(dtype, [op]<class T>(Tag<T>) {
    using enum MessageOp;
    if constexpr (std::is_floating_point_v<T>) {
      if (op == kTiedSum) return message_loops_of<kTiedSum, T>();
      if (op == kMax) return message_loops_of<kMax, T>();
      if (op == kCountedMax) return message_loops_of<kCountedMax, T>();
    }
    require(op == kSum, "only f32 and f64 messages are compared");
    return message_loops_of<kSum, T>();
  });
}

void narrow_messages(float* out, const NarrowMessages& messages, const Entries& entries) {
  write_narrow_messages(out, messages, entries);
}

DotEdges edge_dot_loop(DType dtype, bool tied) {
  return visit_inexact(dtype, [tied]<class T>(Tag<T>) -> DotEdges {
    if constexpr (std::is_floating_point_v<T>) {
      if (tied) return dot_edges<T, true>;
    }
    return dot_edges<T, false>;
  });
}

}  // namespace maskops::cpu::MASKOPS_LEVEL
