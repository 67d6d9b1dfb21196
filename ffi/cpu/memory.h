// Scratch memory, and reads of arrays that may be broadcast.
#pragma once

#include <memory>

#include "common/call.h"
#include "cpu/loops.h"
#include "cpu/pool.h"

namespace maskops::cpu {

// Asks for huge pages under a buffer that is about to be written whole. Page faults otherwise take
// most of the time of a large result.
void advise_huge_pages(void* data, int64_t bytes);
inline void advise_huge_pages(const Array& array) {
  advise_huge_pages(array.data, array.size * array.item);
}

// Whether this many bytes are too many to stay in the cache that the cores share. It depends on the
// machine, so it must decide nothing that changes a result.
bool exceeds_shared_cache(int64_t bytes);

// Uninitialised memory, aligned to a cache line.
template <class T>
class Scratch {
 public:
  Scratch() = default;
  explicit Scratch(int64_t count) : storage_(new char[count * sizeof(T) + 64]) {
    advise_huge_pages(storage_.get(), count * sizeof(T));
  }
  T* get() const { return reinterpret_cast<T*>((uintptr_t(storage_.get()) + 63) & ~uintptr_t{63}); }
  T& operator[](int64_t i) const { return get()[i]; }

 private:
  std::unique_ptr<char[]> storage_;
};

// Elements of an array from some offset on, or one of them over and over.
class Reader {
 public:
  Reader(const Array& array, int64_t offset, bool repeats);
  Reader(const Reader&) = delete;

  Stream from(int64_t position) const {
    return repeats_ ? Stream{copies_, true} : Stream{data_ + position * item_, false};
  }
  // Does nothing if `out` already is that stretch.
  void copy(char* out, int64_t position, int64_t count) const;

 private:
  alignas(64) char copies_[kGroup * sizeof(Bytes16)];
  const char* data_;
  int64_t item_;
  bool repeats_;
};

}  // namespace maskops::cpu
