#include "cpu/memory.h"

#include <sys/mman.h>
#include <unistd.h>

namespace maskops::cpu {

void advise_huge_pages([[maybe_unused]] void* data, [[maybe_unused]] int64_t bytes) {
#ifdef MADV_HUGEPAGE
  constexpr uintptr_t kHugePage = 2 << 20;
  if (bytes < int64_t{2 * kHugePage}) return;
  const uintptr_t begin = (uintptr_t(data) + kHugePage - 1) & -kHugePage;
  const uintptr_t end = (uintptr_t(data) + bytes) & -kHugePage;
  madvise(reinterpret_cast<void*>(begin), end - begin, MADV_HUGEPAGE);  // only advice: may fail
#endif
}

bool exceeds_shared_cache([[maybe_unused]] int64_t bytes) {
#ifdef _SC_LEVEL3_CACHE_SIZE
  static const int64_t size = sysconf(_SC_LEVEL3_CACHE_SIZE);
  return 2 * bytes > size;
#else
  return true;
#endif
}

Reader::Reader(const Array& array, int64_t offset, bool repeats)
    : data_(array.at(offset)), item_(array.item), repeats_(repeats) {
  if (!repeats) return;
  visit_width(item_, [&]<class T>(Tag<T>) {
    T value;
    memcpy(&value, data_, sizeof(T));
    std::fill_n(reinterpret_cast<T*>(copies_), kGroup, value);
  });
}

void Reader::copy(char* out, int64_t position, int64_t count) const {
  int64_t bytes = count * item_;
  if (!repeats_) {
    if (out != data_ + position * item_) memcpy(out, data_ + position * item_, bytes);
  } else if (memcmp(copies_, copies_ + 1, 16) == 0) {
    memset(out, copies_[0], bytes);
  } else {
    // Fills by copying what is already filled, in lengths that double until they would leave L1.
    int64_t done = std::min(bytes, kGroup * item_);
    memcpy(out, copies_, done);
    for (int64_t n; done < bytes; done += n) {
      n = std::min({done, bytes - done, int64_t{16} << 10});
      memcpy(out + done, out, n);
    }
  }
}

}  // namespace maskops::cpu
