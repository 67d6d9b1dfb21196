// A copy that leaves the caches alone. Only level.cc includes it.
#pragma once

#include "cpu/loops/vectors.h"

namespace maskops::cpu::MASKOPS_LEVEL {

inline void stream(char* out, const char* from, int64_t bytes) {
  const int64_t to_line = -uintptr_t(out) % 64, head = to_line < bytes ? to_line : bytes;
  const int64_t end = bytes - (bytes - head) % 64;
  memcpy(out, from, head);
  for (int64_t at = head; at < end; at += kVectorBytes) {
    Vector<uint32_t, kVectorBytes / 4> lanes;
    memcpy(&lanes, from + at, kVectorBytes);
    stream_lanes(out + at, lanes);
  }
  memcpy(out + end, from + end, bytes - end);
}

}  // namespace maskops::cpu::MASKOPS_LEVEL
