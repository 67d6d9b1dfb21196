// A mask that may be broadcast, seen as runs of cells.
#pragma once

#include <cstring>
#include <optional>

#include "common/space.h"
#include "cpu/levels.h"
#include "cpu/short_axes.h"

namespace maskops::cpu {

class MaskRuns {
 public:
  // The mask is the first operand of `cells`.
  MaskRuns(const Space& cells, const char* mask)
      : cells_(cells), mask_(reinterpret_cast<const uint8_t*>(mask)) {
    if (ShortAxes::suits(cells)) short_axes_.emplace(cells);
  }

  // Covers [begin, end) in order with mixed(cell, n, mask bytes) and uniform(cell, n, selected).
  template <class Mixed, class Uniform>
  void visit(int64_t begin, int64_t end, Mixed mixed, Uniform uniform) const {
    if (cells_.rank() > 1 && cells_.inner_size() < kGroup) return stage(begin, end, mixed);
    if (cells_.inner_stride(kMask) != 0) {
      return cells_.for_each_run(begin, end, [&](int64_t cell, int64_t n, auto offset_of) {
        mixed(cell, n, mask_ + offset_of(kMask));
      });
    }
    bool selected = false;
    cells_.for_each_run(begin, end, [&](int64_t cell, int64_t, auto offset_of) {
      if (bool(mask_[offset_of(kMask)]) == selected) return;
      if (cell > begin) uniform(begin, cell - begin, selected);
      begin = cell;
      selected = !selected;
    });
    if (end > begin) uniform(begin, end - begin, selected);
  }

  int64_t count(int64_t begin, int64_t end) const {
    int64_t total = 0;
    visit(
        begin, end,
        [&](int64_t, int64_t n, const uint8_t* mask) { total += loops().count(mask, n); },
        [&](int64_t, int64_t n, bool selected) { total += selected ? n : 0; });
    return total;
  }

 private:
  static constexpr int kMask = 0;

  // Runs too short for the vector loops are spelt out, a few thousand cells at a time.
  template <class Mixed>
  void stage(int64_t begin, int64_t end, Mixed mixed) const {
    constexpr int64_t kStaged = 4096;
    uint8_t staged[kStaged + kGroup];
    for (; begin < end; begin += kStaged) {
      const int64_t n = std::min(kStaged, end - begin);
      spell_out(staged, begin, begin + n);
      mixed(begin, n, staged);
    }
  }

  // Writes the mask of cells [begin, end), and perhaps up to 7 bytes more.
  void spell_out(uint8_t* to, int64_t begin, int64_t end) const {
    if (!short_axes_) {
      return cells_.for_each_block(
          begin, end, end - begin, [&](int64_t cell, int64_t rows, int64_t n) {
            spell_out_rows(to + (cell - begin), mask_ + cells_.offset(cell, kMask), rows, n);
          });
    }
    short_axes_->for_each_block(begin, end, [&](int64_t cell, int64_t n) {
      const ShortAxes::Pattern pattern = short_axes_->pattern(cells_, cell, kMask);
      std::transform(pattern.steps, pattern.steps + n, to + (cell - begin),
                     [from = mask_ + pattern.first](int64_t step) { return from[step]; });
    });
  }

  void spell_out_rows(uint8_t* to, const uint8_t* from, int64_t rows, int64_t length) const {
    const int64_t row_step = cells_.inner_stride(kMask, 1), all = rows * length;
    if (cells_.inner_stride(kMask) == 0) {
      // A store for each row, and further passes for long ones, last part first, since a store may
      // run over into the next row.
      for (int64_t part = (length - 1) & -8; part >= 0; part -= 8) {
#pragma GCC unroll 4
        for (int64_t row = 0; row < rows; ++row) {
          const uint64_t copies = from[row * row_step] * uint64_t{0x0101010101010101};
          memcpy(to + row * length + part, &copies, 8);
        }
      }
    } else {
      // Axes that run on evenly are merged, so these rows share their mask.
      memcpy(to, from, length);
      for (int64_t done = length; done < all; done *= 2)
        memcpy(to + done, to, std::min(done, all - done));
    }
  }

  const Space& cells_;
  const uint8_t* mask_;
  std::optional<ShortAxes> short_axes_;
};

}  // namespace maskops::cpu
