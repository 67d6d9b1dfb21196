// Entries in the order of their ids: as a Segments gives them, or sorted here.
#pragma once

#include <optional>

#include "common/ordering.h"
#include "cpu/memory.h"

namespace maskops::cpu {

// int32 or int64.
struct Numbers {
  Numbers() = default;
  Numbers(const char* data, int64_t item) : data(data), item(item) {}
  Numbers(const Array& array, int64_t offset) : Numbers(array.at(offset), array.item) {}

  template <class Visit>
  auto visit(Visit visit) const {
    if (item == 8) return visit(reinterpret_cast<const int64_t*>(data));
    return visit(reinterpret_cast<const int32_t*>(data));
  }
  int64_t operator[](int64_t i) const {
    return visit([i](const auto* numbers) -> int64_t { return numbers[i]; });
  }

  const char* data = nullptr;
  int64_t item = 4;
};

struct SortedEntries {
  bool in_order() const { return !order.data; }
  int64_t kept() const { return starts[segments]; }  // the entries that are not padding

  // The first segment for which `is_reached` holds, or the number of segments. It must then hold
  // for all later ones.
  template <class IsReached>
  int64_t first_segment(IsReached is_reached) const {
    int64_t low = 0, high = segments;
    while (low < high) {
      const int64_t middle = low + (high - low) / 2;
      is_reached(middle) ? high = middle : low = middle + 1;
    }
    return low;
  }

  int64_t segments;
  Numbers starts;  // they ascend from 0, to at most the number of entries
  Numbers order;   // the entry at each position, which may be out of range; none if in order
};

// The ordering at an offset in its array. None if there is none, or if its starts are not valid.
std::optional<SortedEntries> sorted_entries(const Ordering& ordering, int64_t offset = 0);

// Entries that are in order, with the memory of their starts.
struct FoundStarts {
  SortedEntries entries;
  Scratch<int32_t> memory;
};

// None unless the ids ascend and all those out of range come last, and int32 can count them.
// Shuffled ids show in the first block.
std::optional<FoundStarts> find_starts(Numbers ids, int64_t count, int64_t segments, Pool pool);

struct WordPair {
  uint32_t first, second;
};

// Two arrays with four bytes for each entry. With a step of 0, all entries share the second's.
struct WordArrays {
  WordPair operator()(int64_t entry) const {
    return {reinterpret_cast<const uint32_t*>(firsts)[entry],
            reinterpret_cast<const uint32_t*>(seconds)[entry * second_step]};
  }

  const char *firsts, *seconds;
  int64_t second_step;
};

// A stable sort of ids, in memory of its own. Those out of range are left out.
class IdSort {
 public:
  // Where it is given pairs to carry, it sorts those in place of the entries' numbers.
  IdSort(Numbers ids, int64_t count, int64_t segments, Pool pool,
         const WordArrays* carried = nullptr);

  const SortedEntries& entries() const { return entries_; }
  const WordPair* pairs() const { return pairs_; }  // null if nothing had to be moved

 private:
  Scratch<char> starts_, moved_;
  SortedEntries entries_;
  const WordPair* pairs_ = nullptr;
};

}  // namespace maskops::cpu
