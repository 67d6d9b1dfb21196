// Cuts a scatter along its windowed axes into tiles that share no element of the result.
#pragma once

#include "common/indexed.h"

namespace maskops::cpu {

class Tiles {
 public:
  // About `wanted` tiles, or as many as the windows allow; the inner axis is cut no finer than
  // `least_inner`. Outer axes are cut first, which keeps a tile's memory together.
  Tiles(const Indexed& whole, int64_t wanted, int64_t least_inner);

  int64_t count() const { return count_; }
  Indexed operator[](int64_t tile) const;

 private:
  const Indexed& whole_;
  SmallVector<int64_t, 4> extents_;  // of a tile, per axis
  int64_t count_ = 1;
};

}  // namespace maskops::cpu
