// Writes to a result that bypass the caches if it is too large for them. An ordinary store first
// reads its line from memory, which is a third of a copy's traffic.
#pragma once

#include "cpu/levels.h"
#include "cpu/memory.h"

namespace maskops::cpu {

// From this size on, the start of a result has left the caches before anything reads it.
inline constexpr int64_t kLeastStreamedBytes = 20 << 20;

// Whether streaming pays for memory that is to be written whole. Ask before any of it is.
bool is_streamed(char* out, int64_t bytes);
inline bool is_streamed(const Array& out) { return is_streamed(out.data, out.size * out.item); }

int64_t streamed_results();  // how often it has said yes, for tests

// One thread's writes. Other threads see them once it is destroyed.
class Writer {
 public:
  Writer(const Array& out, bool streams) : item_(out.item), streams_(streams) {}
  Writer(const Writer&) = delete;
  ~Writer() {
    if (streams_) loops().end_streams();
  }

  // As from.copy(). A repeated element is left to memset, which reads no line either.
  void copy(const Reader& from, char* out, int64_t position, int64_t count) const {
    const Stream source = from.from(position);
    if (!streams(count) || source.repeats) return from.copy(out, position, count);
    loops().stream(out, source.data, count * item_);
  }

  // Covers `count` elements in order with compute(to, first, n), which writes n of them at `to`.
  // It is called just once for up to kStagedBytes.
  template <class Compute>
  void write(char* out, int64_t count, Compute compute) const {
    if (!streams(count)) return compute(out, 0, count);
    alignas(64) char staged[kStagedBytes];
    for (int64_t first = 0, n; first < count; first += n) {
      char* to = out + first * item_;
      n = count - first;
      if (n * item_ > kStagedBytes) n = (kStagedBytes - uintptr_t(to) % 64) / item_;
      compute(staged, first, n);
      loops().stream(to, staged, n * item_);
    }
  }

  static constexpr int64_t kStagedBytes = 8 << 10;

 private:
  // Lines that are written in part go through the caches, and are many among short pieces.
  static constexpr int64_t kLeastPieceBytes = 256;

  bool streams(int64_t count) const { return streams_ && count * item_ >= kLeastPieceBytes; }

  int64_t item_;
  bool streams_;
};

void copy_range(const Reader& from, const Array& out, int64_t begin, int64_t end, Pool pool);
void copy_all(const Reader& from, const Array& out, Pool pool);

// Sets every element to the first bytes of `value`.
template <class T>
void fill_all(const Array& out, T value, Pool pool) {
  copy_all(Reader({.data = reinterpret_cast<char*>(&value), .item = out.item}, 0, true), out, pool);
}

}  // namespace maskops::cpu
