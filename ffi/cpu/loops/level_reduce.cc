// The scatter loops of one level, which compile beside those of level.cc and under the same rules.
#include "cpu/loops/reduce.h"

namespace maskops::cpu::MASKOPS_LEVEL {

ReduceLoops reduce_loops(Reduce reduce, DType dtype, int64_t item, bool count_ties) {
  if (reduce != Reduce::kAssign) {
    return visit_reduction(reduce, dtype, count_ties, [](auto tag) { return loops_of(tag); });
  }
  return visit_width(item, []<class T>(Tag<T>) {
    return ReduceLoops{.acc_bytes = sizeof(T), .accumulate = kCombine<Assign<T>>, .in_place = true};
  });
}

void running_product(DType dtype, char* product_data, char* result, const Entries& entries,
                            const RowLayout& rows, bool reversed) {
  visit_inexact(dtype, [&]<class T>(Tag<T>) {
    if constexpr (!kIsHalf<T>) {
      for (int64_t turn = 0; turn < entries.count; ++turn) {
        const int64_t i = reversed ? entries.count - 1 - turn : turn,
                      source = source_of(entries, i);
        T* __restrict products =
            reinterpret_cast<T*>(product_data) + entries.targets[i] * rows.width;
        T* __restrict out = reinterpret_cast<T*>(result) + source;
        const T* __restrict factors = reinterpret_cast<const T*>(rows.source) + source;
        for (int64_t w = 0; w < rows.width; ++w) {
          const int64_t at = w * rows.source_step;
          out[at] = reversed ? out[at] * products[w] : products[w];
          products[w] = products[w] * factors[at];
        }
      }
    }
  });
}

}  // namespace maskops::cpu::MASKOPS_LEVEL
