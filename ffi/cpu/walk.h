// Turns an update space and its index arrays into blocks of plain offsets, so that the loops which
// move data know nothing of index dtypes, ranks or bounds.
#pragma once

#include <optional>
#include <utility>

#include "common/indexed.h"
#include "cpu/levels.h"
#include "cpu/short_axes.h"

namespace maskops::cpu {

// From this length on, a line of indices costs little to start.
inline constexpr int64_t kLongLine = 32;

class Walk {
 public:
  // With `by_rows`, an entry is a whole run of the inner axis.
  Walk(Indexed indexed, bool by_rows, const char* source);

  const RowLayout& rows() const { return rows_; }
  int64_t entries() const { return indexed_.space.count(); }
  bool has_short_axes() const { return short_axes_.has_value(); }
  int64_t last_source() const { return indexed_.space.offset(entries() - 1, Indexed::kSource); }

  // No target is below the first or above the second.
  std::pair<int64_t, int64_t> target_range() const;

  // The targets of up to kMostEntries chosen entries, negative for a bad index.
  void targets_at(std::span<const int64_t> entries, int64_t* targets) const;

  // Covers entries [begin, end) in order with visit(first entry, targets, count). The target of a
  // bad index is negative.
  template <class Visit>
  void targets(int64_t begin, int64_t end, Visit visit) const {
    alignas(64) int64_t targets[kMostEntries];
    for_each_block(begin, end, [&](int64_t at, int64_t rows, int64_t n) {
      decode(targets, at, rows, n);
      visit(at, targets, rows * n);
    });
  }

  // Covers entries [begin, end) in order with visit(Entries), leaving out those with a bad index.
  // No block is empty.
  template <class Visit>
  void pairs(int64_t begin, int64_t end, Visit visit) const {
    alignas(64) int64_t targets[kMostEntries], sources[kMostEntries];
    for_each_block(begin, end, [&](int64_t at, int64_t rows, int64_t n) {
      const Entries block = pair_up(targets, sources, at, rows, n);
      if (block.count > 0) visit(block);
    });
  }

  // As pairs(), but blocks that can have RawIndices do, which spares working out their targets.
  template <class Visit>
  void raw_pairs(int64_t begin, int64_t end, Visit visit) const {
    for_each_block(begin, end, [&](int64_t at, int64_t rows, int64_t n) {
      const std::optional<Entries> block = rows == 1 ? raw_block(at, n) : std::nullopt;
      if (!block) return pairs(at, at + rows * n, visit);
      if (block->count > 0) visit(*block);
    });
  }

  // As pairs(), leaving out those with a target outside [low, high) too.
  template <class Visit>
  void pairs_within(int64_t begin, int64_t end, int64_t low, int64_t high, Visit visit) const {
    alignas(64) int64_t targets[kMostEntries], sources[kMostEntries];
    raw_pairs(begin, end, [&](const Entries& block) {
      const int64_t kept = loops().keep_within(block, low, high, targets, sources);
      if (kept > 0) visit(Entries{targets, sources, 0, 0, kept});
    });
  }

  // Where has_lines(), covers entries [begin, end) in order with visit(first entry, Lines), at most
  // `limit` at a time.
  bool has_lines() const;
  template <class Visit>
  void lines(int64_t begin, int64_t end, int64_t limit, Visit visit) const {
    indexed_.space.for_each_block(begin, end, limit, [&](int64_t at, int64_t rows, int64_t n) {
      visit(at, line(at, rows, n));
    });
  }

  // Combines the sources of entries [begin, end) into `target`, in order.
  void combine(const Combine& loop, char* target, int64_t begin, int64_t end) const;

  // For targets that number dense cells: makes rows follow each other there.
  void pack_rows() { rows_.target_step = 1, rows_.target_scale = rows_.width; }

  // For targets that come in order, which need no prefetching.
  void keep_targets_near() { rows_.far_targets = false; }

  // The blocks of pairs(), last one first.
  template <class Visit>
  void pairs_reversed(Visit visit) const {
    std::vector<int64_t> starts;
    for (int64_t end = entries(); end > 0; starts.clear()) {
      const int64_t begin = std::max<int64_t>(end - 8 * kMostEntries, 0);
      for_each_block(begin, end, [&](int64_t at, int64_t, int64_t) { starts.push_back(at); });
      for (auto at = starts.rbegin(); at != starts.rend(); end = *at++) pairs(*at, end, visit);
    }
  }

 private:
  // Covers entries [begin, end) in order with visit(first entry, rows, columns). With short axes,
  // a block is one row that follows their pattern.
  template <class Visit>
  void for_each_block(int64_t begin, int64_t end, Visit visit) const {
    if (!short_axes_) return indexed_.space.for_each_block(begin, end, kMostEntries, visit);
    short_axes_->for_each_block(begin, end, [&](int64_t at, int64_t n) { visit(at, 1, n); });
  }

  Ramp ramp(int64_t entry, int operand) const;
  IndexBlock index_block(int64_t entry, size_t k) const;
  // For entries along the inner axis, if they can have RawIndices or are all dropped.
  std::optional<Entries> raw_block(int64_t entry, int64_t count) const;
  bool has_int32_line() const;
  bool decode(int64_t* targets, int64_t entry, int64_t rows, int64_t columns) const;
  Lines line(int64_t entry, int64_t rows, int64_t columns) const;
  Lines shared_line(int64_t entry, int64_t count) const;
  void share_indices();
  bool decode_pattern(int64_t* targets, int64_t entry, int64_t count) const;
  // Adds index k, read at first + offsets[i], to each target. Returns whether any was dropped.
  bool add_index_at(size_t k, int64_t first, const int64_t* offsets, int64_t count,
                    int64_t* targets) const;
  bool add_index(size_t k, const char* values, int64_t step, int64_t count, int64_t* targets) const;
  Entries pair_up(int64_t* targets, int64_t* sources, int64_t entry, int64_t rows,
                  int64_t columns) const;

  Indexed indexed_;
  RowLayout rows_;
  std::optional<ShortAxes> short_axes_;
  // If all slabs share their indices: each target's distance from `lowest_shared_` in the pattern,
  // or -1 for a bad index. That serves as the one index of any block.
  std::vector<int32_t> shared_;
  int64_t lowest_shared_ = 0;
};

}  // namespace maskops::cpu
