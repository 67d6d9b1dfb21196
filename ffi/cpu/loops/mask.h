// Loops over element masks, a group of 64 cells at a time.
#pragma once

#include "cpu/loops.h"
#include MASKOPS_VECTOR_HEADER

namespace maskops::cpu::MASKOPS_LEVEL {

template <class T>
struct Cursor {
  explicit Cursor(Stream stream)
      : data(reinterpret_cast<const T*>(stream.data)), moves(stream.repeats ? 0 : -1) {}
  const T* at(int64_t position) const { return data + (position & moves); }

  const T* data;
  int64_t moves;
};

// The bits of the first n cells, or of a whole group.
inline uint64_t group_bits(const uint8_t* mask, int64_t n) {
  if (n >= kGroup) return mask_bits(mask);
  uint8_t padded[kGroup] = {};
  memcpy(padded, mask, n);
  return mask_bits(padded);
}

template <class T>
constexpr uint64_t lane_bits(uint64_t bits, int first) {
  return bits >> first & ~uint64_t{0} >> (64 - kLanes<T>);
}

inline int64_t count_selected(const uint8_t* mask, int64_t n) {
  int64_t total = 0;
  for (int64_t i = 0; i < n; i += kGroup)
    total += __builtin_popcountll(group_bits(mask + i, n - i));
  return total;
}

template <class T>
void fill(char* result, Stream x_stream, const uint8_t* mask, Stream value_stream, int64_t n) {
  const Cursor<T> x(x_stream), value(value_stream);
  const auto select = [&](int64_t first, int64_t count) {
    T* out = reinterpret_cast<T*>(result) + first;
    const T *kept = x.at(first), *filled = value.at(first);
    MASKOPS_INDEPENDENT
    for (int64_t i = 0; i < count; ++i) {
      const T a = kept[i], b = filled[i];
      out[i] = mask[first + i] ? b : a;
    }
  };
  int64_t i = 0;
  for (; i + kGroup <= n; i += kGroup) select(i, kGroup);
  select(i, n - i);
}

template <class T>
int64_t expand(char* result, Stream x_stream, const uint8_t* mask, int64_t n, Stream packed_stream,
               int64_t room) {
  const Cursor<T> x(x_stream), packed(packed_stream);
  int64_t used = 0;
  for (int64_t i = 0; i < n; i += kGroup) {
    uint64_t bits = group_bits(mask + i, n - i);
    T* out = reinterpret_cast<T*>(result) + i;
    const T* kept = x.at(i);
    if (bits == 0 && kept == out) continue;
    if (n - i >= kGroup && room - used >= kGroup) {
      if (bits == ~uint64_t{0}) {
        memcpy(out, packed.at(used), sizeof(T) * kGroup);
        used += kGroup;
        continue;
      }
      if constexpr (kLanes<T> > 0) {
        for (int lane = 0; lane < kGroup; lane += kLanes<T>) {
          expand_lanes(out + lane, kept + lane, packed.at(used), lane_bits<T>(bits, lane));
          used += __builtin_popcountll(lane_bits<T>(bits, lane));
        }
        continue;
      }
    }
    if (kept != out && n - i < kGroup) memcpy(out, kept, sizeof(T) * (n - i));
    if (kept != out && n - i >= kGroup) memcpy(out, kept, sizeof(T) * kGroup);  // in vectors
    for (; bits && used < room; bits &= bits - 1) out[__builtin_ctzll(bits)] = *packed.at(used++);
  }
  return used;
}

template <class T>
int64_t compress(Stream x_stream, const uint8_t* mask, int64_t n, char* result, int64_t room) {
  const Cursor<T> x(x_stream);
  T* packed = reinterpret_cast<T*>(result);
  int64_t used = 0;
  for (int64_t i = 0; i < n && used < room; i += kGroup) {
    uint64_t bits = group_bits(mask + i, n - i);
    if (bits == 0) continue;
    const T* cells = x.at(i);
    if (n - i >= kGroup && room - used >= kGroup) {
      if constexpr (kLanes<T> > 0) {
        for (int lane = 0; lane < kGroup; lane += kLanes<T>) {
          compress_lanes(packed + used, cells + lane, lane_bits<T>(bits, lane));
          used += __builtin_popcountll(lane_bits<T>(bits, lane));
        }
        continue;
      }
    }
    for (; bits && used < room; bits &= bits - 1) packed[used++] = cells[__builtin_ctzll(bits)];
  }
  return used;
}

// Writes base + k for the first kCount set bits k, without a branch, whether or not there are so
// many.
template <int kCount, class T>
MASKOPS_INLINE void list_few(T* packed, T base, uint64_t bits) {
#pragma GCC unroll 8
  for (int k = 0; k < kCount; ++k, bits &= bits - 1) {
    packed[k] = base + __builtin_ctzll(bits | uint64_t{1} << 63);
    asm volatile("");  // packing these into a vector takes longer than storing them
  }
}

template <class T>
int64_t list(int64_t first, const uint8_t* mask, int64_t n, char* result, int64_t room) {
  constexpr int kFew = 8;
  T* packed = reinterpret_cast<T*>(result);
  int64_t used = 0;
  for (int64_t i = 0; i < n && used < room; i += kGroup) {
    uint64_t bits = group_bits(mask + i, n - i);
    const T base = T(first + i);
    if (const int count = __builtin_popcountll(bits); count <= kFew && room - used >= kFew) {
      list_few<kFew>(packed + used, base, bits);
      used += count;
    } else {
      T cells[kGroup];
      for (int k = 0; k < kGroup; ++k) cells[k] = base + k;
      used += compress<T>({reinterpret_cast<char*>(cells), false}, mask + i,
                          n - i < kGroup ? n - i : kGroup, result + used * sizeof(T), room - used);
    }
  }
  return used;
}

inline MaskLoops mask_loops(int64_t item) {
  return visit_width(item, []<class T>(Tag<T>) {
    MaskLoops loops = {fill<T>, expand<T>, compress<T>};
    if constexpr (sizeof(T) == 4 || sizeof(T) == 8) loops.list = list<T>;
    return loops;
  });
}

}  // namespace maskops::cpu::MASKOPS_LEVEL
