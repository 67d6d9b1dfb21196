#include "cpu/partition.h"

#include <utility>

#include "cpu/prefetch.h"

namespace maskops::cpu {
namespace {

// The payload is the update itself, or in a signed type its offset.
template <class Payload>
struct __attribute__((packed)) Record {
  uint32_t cell;
  Payload payload;
};

template <class Payload>
constexpr bool kIsOffset = std::is_signed_v<Payload>;

// Dropped entries are counted past the last bucket.
void count_buckets(int64_t* sizes, uint64_t buckets, const int64_t* targets, int64_t n, int shift) {
  for (int64_t i = 0; i < n; ++i) ++sizes[std::min(uint64_t(targets[i]) >> shift, buckets)];
}

template <class Payload>
void place(Record<Payload>* records, int64_t* __restrict next, const Entries entries,
           const Payload* values, int shift) {
  const int64_t within = (int64_t{1} << shift) - 1;
  for (int64_t i = 0; i < entries.count; ++i) {
    const int64_t cell = entries.targets[i], source = source_of(entries, i);
    Record<Payload>* record = records + next[cell >> shift]++;
    // There are more write streams than the hardware prefetches.
    __builtin_prefetch(reinterpret_cast<char*>(record) + 64, 1);
    *record = {uint32_t(cell & within), kIsOffset<Payload> ? Payload(source) : values[source]};
  }
}

}  // namespace

template <class Action>
void Partition::with_record_type(Action action) const {
  switch (value_bytes_) {
    case 1:
      return action(Tag<uint8_t>{});
    case 2:
      return action(Tag<uint16_t>{});
    case 4:
      return action(Tag<uint32_t>{});
    case 8:
      return action(Tag<uint64_t>{});
    default:
      return walk_.last_source() <= INT32_MAX ? action(Tag<int32_t>{}) : action(Tag<int64_t>{});
  }
}

Partition::Partition(const Walk& walk, int64_t cells, int shift, int64_t value_bytes, Pool pool)
    : walk_(walk), value_bytes_(value_bytes), starts_(((cells - 1) >> shift) + 2) {
  const int64_t entries = walk.entries(), count = buckets();
  // Each chunk has a counter per bucket, so few entries per bucket mean few chunks.
  const int64_t chunks =
      std::clamp<int64_t>(entries / (64 * count), 1, pool.tasks_for(16 * entries));
  const int64_t pitch = count + 8;  // a cache line apart
  std::vector<int64_t> next(chunks * pitch);
  const auto edge = [&](int64_t chunk) { return Pool::cut(entries, chunks, chunk); };

  pool.run(chunks, [&](int64_t chunk) {
    walk.targets(edge(chunk), edge(chunk + 1), [&](int64_t, const int64_t* targets, int64_t n) {
      count_buckets(&next[chunk * pitch], count, targets, n, shift);
    });
  });
  int64_t total = 0;
  for (int64_t bucket = 0; bucket < count; ++bucket) {
    for (int64_t chunk = 0; chunk < chunks; ++chunk) {
      total += std::exchange(next[chunk * pitch + bucket], total);
    }
    starts_[bucket + 1] = total;
  }

  with_record_type([&]<class Payload>(Tag<Payload>) {
    records_ = Scratch<char>(total * sizeof(Record<Payload>));
    pool.run(chunks, [&](int64_t chunk) {
      walk.pairs(edge(chunk), edge(chunk + 1), [&](const Entries& block) {
        place(reinterpret_cast<Record<Payload>*>(records_.get()), &next[chunk * pitch], block,
              reinterpret_cast<const Payload*>(walk.rows().source), shift);
      });
    });
  });
}

int64_t Partition::most_duplicates(int64_t bucket, int64_t cells) const {
  std::vector<int64_t> counts(cells);
  with_record_type([&]<class Payload>(Tag<Payload>) {
    const auto* records = reinterpret_cast<Record<Payload>*>(records_.get()) + starts_[bucket];
    int64_t* count = counts.data();
    for (const auto& record : std::span(records, size(bucket))) ++count[record.cell];
  });
  return *std::ranges::max_element(counts);
}

void Partition::replay(int64_t bucket, int64_t begin, int64_t end, const Visit& visit) const {
  begin += starts_[bucket];
  end += starts_[bucket];
  with_record_type([&]<class Payload>(Tag<Payload>) {
    const auto* records = reinterpret_cast<Record<Payload>*>(records_.get());
    int64_t targets[kMostEntries];
    std::conditional_t<kIsOffset<Payload>, int64_t, Payload> payloads[kMostEntries];
    for (; begin < end; begin += kMostEntries) {
      const int64_t n = std::min(kMostEntries, end - begin);
      for (int64_t i = 0; i < n; ++i) {
        targets[i] = records[begin + i].cell;
        payloads[i] = records[begin + i].payload;
      }
      if constexpr (kIsOffset<Payload>) {
        // The misses of the rows would hold up the next records.
        for (int64_t i = begin + n; i < std::min(begin + 2 * n, end); i += 4) {
          prefetch_line<kL1>(records + i);
        }
        visit({targets, payloads, 0, 0, n}, walk_.rows());
      } else {
        visit({targets, nullptr, 0, 1, n}, {reinterpret_cast<const char*>(payloads), 1, 1, 1, 1});
      }
    }
  });
}

}  // namespace maskops::cpu
