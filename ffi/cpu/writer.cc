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

}  // namespace maskops::cpu
