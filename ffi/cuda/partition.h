// A scatter's entries, sorted by cell and within a cell by their own order.
//
// The sort is a call of its own, `order`, which reads nothing but the indices. So XLA runs it once
// for all the calls on the same ids. A `Segments` brings its own arrays, which may hold anything,
// so no number from them is used as an offset untested.
#pragma once

#include "common/ordering.h"
#include "cuda/sort.h"
#include "cuda/walk.h"

namespace maskops::cuda {

// The positions [begin, end) of one cell's entries.
struct Segment {
  int64_t cell, begin, end;
};

struct Partition {
  // Takes the results of `order`, which a dry run asks for.
  Partition(const Cells& numbering, size_t first_index_operand, Device& device);
  explicit Partition(const Ordering& ordering);
  // Without its arrays.
  Partition(const Indexed& numbered, int64_t cells);

  bool is_wide() const { return std::max(entries, cells) > INT32_MAX; }
  std::array<int64_t, 3> sizes() const;  // of keys, order and starts
  void take(const std::array<Array, 3>& arrays);

  MASKOPS_DEVICE int64_t entry_at(int64_t position) const {
    return at_most(order[position], entries - 1);
  }

  // The first position from `low` on whose cell is at least `cell`, or else `high`.
  MASKOPS_DEVICE int64_t search(int64_t cell, int64_t low, int64_t high) const {
    while (low < high) {
      const int64_t middle = low + (high - low) / 2;
      if (keys[middle] < cell) {
        low = middle + 1;
      } else {
        high = middle;
      }
    }
    return low;
  }

  // The end of the segment at a position, in time that follows the segment's length.
  MASKOPS_DEVICE int64_t end_of(int64_t position) const {
    const int64_t cell = keys[position];
    int64_t leap = 1;
    while (position + leap < entries && keys[position + leap] == cell) leap *= 2;
    return search(cell + 1, position + leap / 2 + 1, smaller(position + leap, entries));
  }

  // Segments are handed out by slot: one for each cell where there are few cells, and otherwise one
  // for each position, so that the cost never follows the size of x. A slot may be empty.
  int64_t slots() const { return by_cell ? cells : entries; }
  MASKOPS_DEVICE Segment segment(int64_t slot) const {
    if (by_cell) {
      const int64_t end = at_most(starts[slot + 1], entries);
      return {slot, at_most(starts[slot], end), end};
    }
    const int64_t cell = keys[slot];
    const bool first = uint64_t(cell) < uint64_t(cells) && (slot == 0 || keys[slot - 1] != cell);
    return {cell, slot, first ? end_of(slot) : slot};
  }

  int64_t entries, cells;
  int64_t longest;  // a bound on a segment's length
  bool by_cell;
  Numbers keys;    // the cell at each position; dropped entries come last, with `cells`
  Numbers order;   // the entry at each position
  Numbers starts;  // each cell's first position, if by_cell

 private:
  static MASKOPS_DEVICE int64_t at_most(uint64_t number, uint64_t most) {
    return smaller(number, most);
  }
};

}  // namespace maskops::cuda
