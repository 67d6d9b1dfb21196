// A stable partition of a scatter's entries into buckets of neighbouring cells.
#pragma once

#include <functional>

#include "cpu/memory.h"
#include "cpu/walk.h"

namespace maskops::cpu {

class Partition {
 public:
  using Visit = std::function<void(const Entries&, const Rows&)>;

  // Bucket b holds cells [b << shift, (b + 1) << shift). If `value_bytes` is 1 to 8, entries are
  // single elements of that size and travel with their cells, which saves a cache miss on each.
  Partition(const Walk& walk, int64_t cells, int shift, int64_t value_bytes, Pool pool);

  int64_t buckets() const { return int64_t(starts_.size()) - 1; }
  int64_t size(int64_t bucket) const { return starts_[bucket + 1] - starts_[bucket]; }
  // The most entries that any of a bucket's `cells` has.
  int64_t most_duplicates(int64_t bucket, int64_t cells) const;

  // Visits a bucket's entries [begin, end) in their first order, with targets counted from the
  // bucket's first cell.
  void replay(int64_t bucket, int64_t begin, int64_t end, const Visit& visit) const;

 private:
  template <class Action>
  void with_record_type(Action action) const;

  const Walk& walk_;
  int64_t value_bytes_;
  std::vector<int64_t> starts_;
  Scratch<char> records_;
};

}  // namespace maskops::cpu
