// Where the reduced segments of a sorted scatter go.
#pragma once

#include "cuda/tree.h"

namespace maskops::cuda {

template <class R, class P>
struct Destination {
  using T = typename P::Element;
  using Ties = Pack<uint32_t, P::kSize>;

  MASKOPS_DEVICE void operator()(Segment segment, int64_t pack,
                                 const Pack<typename R::Acc, P::kSize>& accs) const {
    const int64_t count = segment.end - segment.begin;
    if (count == 0 && !writes_untouched) return;
    const int64_t at = offsets(segment.cell) + pack * P::kSize * step;
    P values = {};
    if (x && (include_self || count == 0)) {
      values = load_pack<P>(dtype, x, x_repeats ? 0 : at, x_repeats);
    }
    [[maybe_unused]] Ties tied = Ties::of(1);
    if (count > 0) {
#pragma unroll
      for (int lane = 0; lane < P::kSize; ++lane) {
        auto total = accs.lanes[lane];
        if (include_self) total = R::combine(R::lift(values.lanes[lane]), total);
        values.lanes[lane] = divides ? R::lower(total, count + include_self) : R::lower(total, 1);
        if constexpr (kCountsTies<R>) tied.lanes[lane] = uint32_t(total.ties);
      }
    }
    if constexpr (std::is_integral_v<T>) {
      write(dtype, out, at, values.lanes[0]);
    } else {
      values.store(out, at);
    }
    if constexpr (kCountsTies<R>) {
      if (ties) tied.store(ties, at);
    }
  }

  char* out;
  char* ties = nullptr;     // or null
  const char* x = nullptr;  // or null for zeros
  DType dtype;
  bool x_repeats = false, include_self = true, divides = false;
  bool writes_untouched;  // every cell has a slot, and the result is not yet a copy of x
  int64_t step = 1;
  Offsets offsets;
};

}  // namespace maskops::cuda
