#include "cpu/ordering.h"

#include <atomic>
#include <numeric>
#include <tuple>
#include <utility>

#include "cpu/kernels.h"
#include "cpu/levels.h"
#include "cpu/prefetch.h"

namespace maskops::cpu {
namespace {

// Each task of a sort has a counter for every segment, and should have this many entries for each.
constexpr int64_t kEntriesPerCounter = 2;
// Places that are prefetched before any is written, so that their cache misses overlap.
constexpr int64_t kPlacedTogether = 256;

Entries as_targets(const int32_t* ids, int64_t count) {
  return {nullptr, nullptr, 0, 0, count, {ids, 0, 1}};
}
Entries as_targets(const int64_t* ids, int64_t count) { return {ids, nullptr, 0, 0, count}; }

// Whether the numbers ascend within [low, high], where low is not negative.
template <class Number>
bool ascend_within(const Number* numbers, int64_t count, int64_t low, int64_t high) {
  return loops().ascends(as_targets(numbers, count)) && numbers[0] >= low &&
         numbers[count - 1] <= high;
}

template <class Id>
int64_t before_padding(const Id* ids, int64_t count, int64_t segments) {
  for (; count >= kMostEntries; count -= kMostEntries) {
    const Extremes block =
        loops().extremes(sizeof(Id) == 4 ? DType::kS32 : DType::kS64,
                         reinterpret_cast<const char*>(ids + count - kMostEntries), kMostEntries);
    if (block.lowest < segments && block.highest >= 0) break;
  }
  while (count > 0 && uint64_t(ids[count - 1]) >= uint64_t(segments)) --count;
  return count;
}

// Writes the starts if the ids ascend and any padding comes last, and returns whether that is so.
template <class Id, class Position>
bool write_starts(const Id* ids, int64_t count, int64_t segments, Position* starts, Pool pool) {
  count = before_padding(ids, count, segments);
  const int64_t tasks = std::min(count, pool.tasks_for(count * sizeof(Id)));
  std::vector<Id> lasts(tasks);
  for (int64_t i = 0; i < tasks; ++i) lasts[i] = ids[Pool::cut(count, tasks, i + 1) - 1];
  if (tasks > 0 && !ascend_within(lasts.data(), tasks, 0, segments - 1)) return false;

  std::atomic<bool> descends = false;
  pool.run(tasks, [&](int64_t task) {
    const int64_t end = Pool::cut(count, tasks, task + 1);
    int64_t last = task == 0 ? -1 : lasts[task - 1];  // the segments up to it have their starts
    for (int64_t at = Pool::cut(count, tasks, task); at < end && !descends; at += kMostEntries) {
      const int64_t n = std::min(kMostEntries, end - at);
      int32_t runs[kMostEntries + kGroup];
      prefetch_row(ids + at + n, std::min(n, end - at - n) * sizeof(Id));
      const int64_t found = loops().find_runs(as_targets(ids + at, n), runs);
      // find_runs takes a block with equal ends to be one run, so that case needs a look.
      bool ascends = found > 1 || ascend_within(ids + at, n, 0, lasts[task]);
      for (int64_t run = 0; run < found && ascends; ++run) {
        const int64_t id = ids[at + runs[run]];
        ascends = id >= std::max<int64_t>(last, 0) && id <= lasts[task];
        while (ascends && last < id) starts[++last] = Position(at + runs[run]);
      }
      if (!ascends) descends = true;
    }
  });
  if (descends) return false;
  std::fill(starts + (tasks > 0 ? lasts.back() + int64_t{1} : 0), starts + segments + 1, count);
  return true;
}

// A counting sort. Writes the starts, and record_of(entry) at each entry's position.
template <class Id, class Position, class Record, class RecordOf>
void sort(const Id* ids, int64_t count, int64_t segments, Position* starts, Record* records,
          RecordOf record_of, Pool pool) {
  const int64_t keys = segments + 1;
  const int64_t tasks = std::clamp(count / (kEntriesPerCounter * keys), int64_t{1},
                                   std::min(pool.size(), pool.tasks_for(count * sizeof(Record))));
  const auto key_of = [=](int64_t i) { return std::min<uint64_t>(int64_t{ids[i]}, segments); };
  const Scratch<Position> counters(tasks * keys);
  pool.run(tasks, [&, key_of](int64_t task) {
    Position* __restrict counts = &counters[task * keys];
    std::fill_n(counts, keys, 0);
    const int64_t end = Pool::cut(count, tasks, task + 1);
    for (int64_t i = Pool::cut(count, tasks, task); i < end; ++i) ++counts[key_of(i)];
  });
  Position total = 0, *const places = counters.get();
  for (int64_t key = 0; key < keys; ++key) {
    starts[key] = total;
    for (int64_t at = key; at < tasks * keys; at += keys) total += std::exchange(places[at], total);
  }
  pool.run(tasks, [=](int64_t task) {
    const auto [key, record, out] =
        std::tuple(key_of, record_of, records);  // local, so that no store can alias them
    Position* __restrict next = places + task * keys;
    const int64_t end = Pool::cut(count, tasks, task + 1);
    for (int64_t at = Pool::cut(count, tasks, task); at < end; at += kPlacedTogether) {
      const int64_t n = std::min(kPlacedTogether, end - at);
      Position chosen[kPlacedTogether];
      for (int64_t i = 0; i < n; ++i)
        __builtin_prefetch(out + (chosen[i] = next[key(at + i)]++), 1);
      for (int64_t i = 0; i < n; ++i) out[chosen[i]] = record(at + i);
    }
  });
}

template <class Position>
constexpr auto kOwnNumber = [](int64_t entry) { return Position(entry); };

template <class Id>
void write_ordering(const Id* ids, const Ordering& layout, Id* out, Pool pool) {
  const int64_t count = layout.entries, segments = layout.segments;
  Id *keys = out + layout.keys(), *order = out + layout.order(), *starts = out + layout.starts();
  const bool in_order = write_starts(ids, count, segments, starts, pool);
  out[layout.in_order()] = in_order;
  if (!in_order) sort(ids, count, segments, starts, order, kOwnNumber<Id>, pool);
  pool.for_ranges(count, 2 * sizeof(Id), [&](int64_t begin, int64_t end) {
    if (in_order) std::iota(order + begin, order + end, Id(begin));
    Id key = std::upper_bound(starts, starts + segments + 1, begin) - starts - 1;
    // Each key is the number of segments that have ended, which needs no branch for each.
    std::fill(keys + begin, keys + end, 0);
    for (int64_t later = key + 1; later <= segments && starts[later] < end; ++later) {
      ++keys[starts[later]];
    }
    for (int64_t i = begin; i < end; ++i) keys[i] = key += keys[i];
  });
}

}  // namespace

std::optional<SortedEntries> sorted_entries(const Ordering& ordering, int64_t offset) {
  if (!ordering) return std::nullopt;
  const Numbers starts(ordering.array, offset + ordering.starts());
  const bool is_valid = starts[0] == 0 && starts.visit([&](const auto* numbers) {
    return ascend_within(numbers, ordering.segments + 1, 0, ordering.entries);
  });
  if (!is_valid) return std::nullopt;
  const bool in_order = Numbers(ordering.array, offset)[ordering.in_order()] != 0;
  return SortedEntries{ordering.segments, starts,
                       in_order ? Numbers() : Numbers(ordering.array, offset + ordering.order())};
}

std::optional<FoundStarts> find_starts(Numbers ids, int64_t count, int64_t segments, Pool pool) {
  if (count > INT32_MAX) return std::nullopt;
  Scratch<int32_t> starts(segments + 1);
  const auto write = [&](const auto* ids) {
    return write_starts(ids, count, segments, starts.get(), pool);
  };
  if (!ids.visit(write)) return std::nullopt;
  const Numbers numbers(reinterpret_cast<const char*>(starts.get()), sizeof(int32_t));
  return FoundStarts{{segments, numbers}, std::move(starts)};
}

IdSort::IdSort(Numbers ids, int64_t count, int64_t segments, Pool pool, const WordArrays* carried) {
  const auto run = [&]<class Position>(const auto* ids, Tag<Position>) {
    starts_ = Scratch<char>((segments + 1) * sizeof(Position));
    entries_ = {segments, {starts_.get(), sizeof(Position)}};
    auto* starts = reinterpret_cast<Position*>(starts_.get());
    if (write_starts(ids, count, segments, starts, pool)) return;
    const auto move = [&]<class RecordOf>(RecordOf record_of) {
      using Record = std::invoke_result_t<RecordOf, int64_t>;
      moved_ = Scratch<char>(count * sizeof(Record));
      sort(ids, count, segments, starts, reinterpret_cast<Record*>(moved_.get()), record_of, pool);
      return moved_.get();
    };
    if (!carried) return void(entries_.order = {move(kOwnNumber<Position>), sizeof(Position)});
    pairs_ = reinterpret_cast<const WordPair*>(move(*carried));
  };
  ids.visit([&](const auto* ids) {
    count > INT32_MAX ? run(ids, Tag<int64_t>()) : run(ids, Tag<int32_t>());
  });
}

void sort_ids(const Call& call, Pool pool) {
  const SortIdsProblem p(call);
  const Array& out = p.out.array;
  advise_huge_pages(out);
  pool.for_problems(out.size / p.out.size(), p.out.size() * out.item, [&](int64_t i, Pool pool) {
    Numbers(p.ids, i * p.out.entries).visit([&]<class Id>(const Id* ids) {
      write_ordering(ids, p.out, reinterpret_cast<Id*>(out.at(i * p.out.size())), pool);
    });
  });
}

}  // namespace maskops::cpu
