#include "cpu/writer.h"

#include <sys/mman.h>
#include <unistd.h>

#include <atomic>

namespace maskops::cpu {
namespace {

std::atomic<int64_t> streamed = 0;

// The system clears a new page at its first use, which leaves it in the caches.
bool is_in_use([[maybe_unused]] char* address) {
  unsigned char state = 0;
#ifdef __linux__
  mincore(address - uintptr_t(address) % getpagesize(), 1, &state);
#endif
  return state & 1;
}

}  // namespace

bool is_streamed(char* out, int64_t bytes) {
  const bool streams = bytes >= kLeastStreamedBytes && is_in_use(out + bytes / 2);
  if (streams) ++streamed;
  return streams;
}

int64_t streamed_results() { return streamed; }

void copy_range(const Reader& from, const Array& out, int64_t begin, int64_t end, Pool pool) {
  const bool repeats = from.from(0).repeats;
  const bool streams = !repeats && is_streamed(out.at(begin), (end - begin) * out.item);
  pool.for_ranges(end - begin, (repeats ? 1 : 2) * out.item, [&](int64_t first, int64_t last) {
    Writer(out, streams).copy(from, out.at(begin + first), begin + first, last - first);
  });
}

void copy_all(const Reader& from, const Array& out, Pool pool) {
  if (from.from(0).data == out.data) return;
  advise_huge_pages(out);
  copy_range(from, out, 0, out.size, pool);
}

}  // namespace maskops::cpu
