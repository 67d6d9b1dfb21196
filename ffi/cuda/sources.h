// Where a reduction gets its operands.
//
// A source gives one pack of an entry's row in three steps, so that the loads of several entries
// are in flight together: locate(entry), load(what was located, pack), value(what was loaded,
// lane). An entry that is not `present` adds nothing.
#pragma once

#include "cuda/walk.h"

namespace maskops::cuda {

// One kernel serves several integer dtypes, so those are read in the array's own.
template <class P, class T = typename P::Element>
MASKOPS_DEVICE P load_pack(DType dtype, const char* data, int64_t offset, bool repeats = false) {
  if constexpr (std::is_integral_v<T>) {
    return {read<T>(dtype, data, offset)};
  } else {
    return P::load(data, offset, repeats);
  }
}

// The rows of a scatter's updates.
template <class P>
struct UpdateRows {
  static constexpr int kSize = P::kSize;
  using Located = int64_t;
  using Loaded = P;

  MASKOPS_DEVICE int64_t locate(int64_t entry) const { return sources(entry); }
  MASKOPS_DEVICE bool present(int64_t) const { return true; }
  MASKOPS_DEVICE P load(int64_t row, int64_t pack) const {
    return load_pack<P>(dtype, data, row + pack * kSize * step);
  }
  MASKOPS_DEVICE auto value(const P& loaded, int lane) const { return loaded.lanes[lane]; }

  const char* data;
  DType dtype;
  int64_t step;
  Offsets sources;
};

// Their sum counts the updates.
struct Ones {
  static constexpr int kSize = 1;
  using Located = bool;
  using Loaded = bool;

  MASKOPS_DEVICE bool locate(int64_t) const { return true; }
  MASKOPS_DEVICE bool present(bool) const { return true; }
  MASKOPS_DEVICE bool load(bool, int64_t) const { return true; }
  MASKOPS_DEVICE uint32_t value(bool, int) const { return 1; }
};

}  // namespace maskops::cuda
