// Asks for memory ahead of its use.
#pragma once

#include "cpu/loops.h"

namespace maskops::cpu {

// What a core's L2 can be expected to hold.
inline constexpr int64_t kCoreCacheBytes = 1 << 20;

// L2 can wait for more lines at once than L1, which pays for those that come from memory.
enum Cache { kL2 = 2, kL1 = 3 };

template <Cache kInto = kL2>
MASKOPS_INLINE void prefetch_line(const void* address) {
  __builtin_prefetch(address, 0, kInto);
  asm volatile("");  // GCC deletes calls to a function that does nothing but prefetch
}

// Calls visit(prefetch). Lines that come from memory are `far`, and those in the shared cache are
// not.
template <class Visit>
MASKOPS_INLINE void prefetch_lines(bool far, Visit visit) {
  if (far) return visit([](const void* line) MASKOPS_INLINE_LAMBDA { prefetch_line<kL2>(line); });
  visit([](const void* line) MASKOPS_INLINE_LAMBDA { prefetch_line<kL1>(line); });
}

// The hardware follows a long row by itself once it has started.
template <Cache kInto = kL2>
MASKOPS_INLINE void prefetch_row(const void* row, int64_t bytes) {
  const uintptr_t end = uintptr_t(row) + (bytes < 2048 ? bytes : 2048);
  for (uintptr_t line = uintptr_t(row) & -64; line < end; line += 64) {
    prefetch_line<kInto>(reinterpret_cast<const void*>(line));
  }
}

}  // namespace maskops::cpu
