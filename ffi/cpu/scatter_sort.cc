// A stable radix sort of the entries by target, lowest digit first. The updates stay where they
// are.
#include <bit>

#include "cpu/prefetch.h"
#include "cpu/scatter_runs.h"

namespace maskops::cpu {
namespace {

// A digit's counters stay in L2 up to this many bits. Fewer than the least are not worth a pass.
constexpr int kLeastDigitBits = 4, kMostDigitBits = 17;
// Each task has a counter for every digit, and should have this many entries for each.
constexpr int64_t kEntriesPerCounter = 1;

template <class Offset>
struct Record {
  Offset target, source;
};

struct Digit {
  int64_t of(int64_t target) const { return (target - lowest) >> shift & (values() - 1); }
  int64_t values() const { return int64_t{1} << bits; }

  int64_t lowest;
  int shift, bits;
};

template <class Offset>
AscendingEntries read_back(const Record<Offset>* records, int64_t count) {
  return {count, [records](int64_t begin, int64_t end, const VisitBlock& visit) {
            alignas(64) int64_t targets[kMostEntries], sources[kMostEntries];
            for (; begin < end; begin += kMostEntries) {
              const int64_t n = std::min(kMostEntries, end - begin);
              for (int64_t i = 0; i < n; ++i) {
                targets[i] = records[begin + i].target;
                sources[i] = records[begin + i].source;
              }
              // Prefetches the next block, which would otherwise queue behind this block's rows.
              prefetch_row(records + begin + n, std::min(n, end - begin - n) * sizeof(*records));
              visit({targets, sources, 0, 0, n});
            }
          }};
}

// Writes the entries into `records` in the order of one digit, and returns how many there are.
template <class Offset>
int64_t sort_by(const Digit digit, const AscendingEntries& entries, Record<Offset>* records,
                Pool pool) {
  const int64_t values = digit.values();
  const int64_t tasks =
      std::clamp(entries.count / (kEntriesPerCounter * values), int64_t{1},
                 std::min(pool.size(), pool.tasks_for(2 * entries.count * sizeof(*records))));
  std::vector<Offset> places(tasks * values);
  const auto each_block = [&](auto visit) {
    pool.run(tasks, [&](int64_t task) {
      entries.for_blocks(Pool::cut(entries.count, tasks, task),
                         Pool::cut(entries.count, tasks, task + 1),
                         [&](const Entries& block) { visit(block, &places[task * values]); });
    });
  };
  each_block([digit](const Entries block, Offset* __restrict counts) {
    for (int64_t i = 0; i < block.count; ++i) ++counts[digit.of(target_of(block, i))];
  });
  Offset total = 0;
  for (int64_t value = 0; value < values; ++value) {
    for (int64_t at = value; at < tasks * values; at += values) {
      total += std::exchange(places[at], total);
    }
  }
  each_block([digit, records](const Entries block, Offset* __restrict next) {
    // Prefetching the places first lets their cache misses overlap, which those of stores do not.
    Offset chosen[kMostEntries];
    for (int64_t i = 0; i < block.count; ++i) {
      chosen[i] = next[digit.of(target_of(block, i))]++;
      __builtin_prefetch(records + chosen[i], 1);
    }
    for (int64_t i = 0; i < block.count; ++i) {
      records[chosen[i]] = {Offset(target_of(block, i)), Offset(source_of(block, i))};
    }
  });
  return total;
}

template <class Offset>
void sort_and_reduce(const Scatter& scatter, const Walk& walk, Pool pool) {
  // Dense rows start at least their width apart, so the bits below that tell none apart.
  const RowLayout& rows = walk.rows();
  const int unused_bits = rows.target_step == 1 ? std::bit_width(uint64_t(rows.width)) - 1 : 0;
  const auto [lowest, highest] = walk.target_range();
  const int bits = std::bit_width(uint64_t(highest - lowest) >> unused_bits | 1);
  const int passes = ceil_div(bits, std::clamp<int>(std::bit_width(uint64_t(walk.entries())) - 1,
                                                    kLeastDigitBits, kMostDigitBits));
  Digit digit = {lowest, unused_bits, int(ceil_div(bits, passes))};

  const Scratch<Record<Offset>> buffers(std::min(passes, 2) * walk.entries());
  AscendingEntries entries = {walk.entries(),
                              [&](int64_t begin, int64_t end, const VisitBlock& visit) {
                                walk.raw_pairs(begin, end, std::cref(visit));
                              }};
  for (int pass = 0; pass < passes; ++pass, digit.shift += digit.bits) {
    Record<Offset>* records = &buffers[pass % 2 * walk.entries()];
    entries = read_back(records, sort_by(digit, entries, records, pool));
  }
  reduce_runs(scatter, entries, rows, pool);
}

}  // namespace

void scatter_sort(const Scatter& scatter, const Indexed& tile, Pool pool) {
  Walk walk(tile, tile.has_rows(), scatter.problem.updates.data);
  if (scatter.x) walk.keep_targets_near();
  const int64_t largest = std::max({scatter.problem.out.size, walk.last_source(), walk.entries()});
  largest <= UINT32_MAX ? sort_and_reduce<uint32_t>(scatter, walk, pool)
                        : sort_and_reduce<int64_t>(scatter, walk, pool);
}

}  // namespace maskops::cpu
