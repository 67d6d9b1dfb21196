// Blocks of a space whose two inner axes are too short to make up a block of their own.
#pragma once

#include <vector>

#include "common/space.h"
#include "cpu/loops.h"

namespace maskops::cpu {

// A slab is as many inner axes as fit into a block twice. From the start of any slab on, each
// operand's offsets follow the same pattern, up to the end of the next axis out.
class ShortAxes {
 public:
  static bool suits(const Space& space) {
    return space.rank() > 2 && space.inner_size() * space.inner_size(1) < kLeastBlock &&
           space.count() > 0;
  }

  // How many inner axes make up a slab.
  static int slab_rank(const Space& space);

  explicit ShortAxes(const Space& space);

  // Covers points [begin, end) with visit(first point, count), in blocks that one pattern spans.
  template <class Visit>
  void for_each_block(int64_t begin, int64_t end, Visit visit) const {
    for (int64_t n; begin < end; begin += n) {
      n = std::min({end - begin, span_ - begin % span_, kMostEntries - begin % slab_});
      visit(begin, n);
    }
  }

  // Point i of a block is at first + steps[i].
  struct Pattern {
    int64_t first;
    const int64_t* steps;
  };
  Pattern pattern(const Space& space, int64_t point, int operand) const {
    const int64_t skipped = place_in_slab(point);
    return {space.offset(point - skipped, operand), &steps_[operand * length_ + skipped]};
  }

  int64_t pattern_length() const { return length_; }
  int64_t place_in_slab(int64_t point) const { return point % slab_; }
  bool is_even(int operand) const { return is_even_[operand]; }  // its steps are all alike

 private:
  // A block takes about as long to set up as this many entries take to combine.
  static constexpr int64_t kLeastBlock = 96;

  int64_t slab_ = 1, span_;  // points in a slab, and in all slabs along the next axis
  int64_t length_;           // of each operand's pattern
  std::vector<int64_t> steps_;
  std::vector<bool> is_even_;
};

}  // namespace maskops::cpu
