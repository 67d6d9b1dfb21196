// A vector of ids put in order, as a `Segments` holds it.
#pragma once

#include "common/call.h"

namespace maskops {

// After any batch axes, one int32 or int64 vector of 2 * entries + segments + 2 numbers:
//   keys[entries]         the ids, ascending. Padding comes last, with the value `segments`
//   order[entries]        the entry at each position. Entries with one id keep their own order
//   starts[segments + 1]  each segment's first position, and then that of the padding
//   in_order              1 if order[i] is i throughout, and 0 otherwise
// Users can put any numbers there. The result is then open, but a kernel stays inside its buffers.
struct Ordering {
  Ordering() = default;
  Ordering(const Array& array, int64_t entries, int64_t segments);

  explicit operator bool() const { return !array.shape.empty(); }

  // Where each part begins, in elements.
  int64_t keys() const { return 0; }
  int64_t order() const { return entries; }
  int64_t starts() const { return 2 * entries; }
  int64_t in_order() const { return 2 * entries + segments + 1; }
  int64_t size() const { return in_order() + 1; }

  Array array;
  int64_t entries = 0, segments = 0;
};

// The operand at the position that the attribute `ordering` gives, or none without that attribute.
Ordering ordering_of(const Call& call, int64_t entries, int64_t segments);

// (ids) -> ordering, both with the same batch axes and dtype. An id out of range is padding.
// Attribute: `segments`.
struct SortIdsProblem {
  explicit SortIdsProblem(const Call& call);

  Array ids;
  Ordering out;
};

}  // namespace maskops
