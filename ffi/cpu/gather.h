// Reading x at every point of an update space.
#pragma once

#include <functional>

#include "common/indexed.h"
#include "cpu/loops.h"
#include "cpu/pool.h"

namespace maskops::cpu {

// Consecutive points of the update space, with their targets.
struct Stretch {
  static constexpr int64_t kStagedBytes = 8 << 10;

  // Copies x at the stretch's targets, or 0 where they were dropped.
  void read(const Array& x, void* out) const;
  int64_t size() const { return count * rows.width; }

  int64_t first;
  const int64_t* targets;
  int64_t count;
  RowLayout rows;
  const Lines* lines = nullptr;  // in place of `targets`
  int64_t following = 0;         // further targets, whose rows may be fetched ahead
};

// Covers the update space with stretches, in parallel. If `staged`, each has at most kStagedBytes
// of elements of `item` bytes, so that it can be read onto the stack and worked on there.
void for_stretches(const Indexed& indexed, int64_t item, bool staged, Pool pool,
                   const std::function<void(const Stretch&)>& visit);

}  // namespace maskops::cpu
