// The inner loops of the CPU kernels. loops/ is compiled once per instruction-set level, and the
// kernels, compiled once, reach it only through these tables.
#pragma once

#include <cstdint>

#include "common/reductions.h"

// Before a loop whose iterations do not depend on each other, to have it vectorised as it stands.
#ifdef __clang__
#define MASKOPS_INDEPENDENT _Pragma("clang loop vectorize(assume_safety)")
#else
#define MASKOPS_INDEPENDENT _Pragma("GCC ivdep") _Pragma("GCC unroll 1")
#endif

#define MASKOPS_INLINE_LAMBDA __attribute__((always_inline))

namespace maskops::cpu {

// Mask loops take their cells in groups of this many.
inline constexpr int64_t kGroup = 64;

// Elements read in order. One that repeats points at kGroup copies of its only value.
struct Stream {
  const char* data;
  bool repeats;
};

// Each runs over n cells. Those that return give the number of packed elements they used, at most
// `room`; they may touch any of those `room` elements, and nothing beyond. out may be x.
struct MaskLoops {
  void (*fill)(char* out, Stream x, const uint8_t* mask, Stream value, int64_t n);
  int64_t (*expand)(char* out, Stream x, const uint8_t* mask, int64_t n, Stream packed,
                    int64_t room);
  int64_t (*compress)(Stream x, const uint8_t* mask, int64_t n, char* packed, int64_t room);
};

// The target of an entry with a bad index. It stays negative whatever other indices add.
inline constexpr int64_t kDropped = INT64_MIN / 2;

// A rows x columns block of offsets: first + row * row_step + column * column_step.
struct Ramp {
  int64_t first, row_step, column_step;
};

struct IndexBlock {
  const char* data;
  Ramp ramp;
  int64_t bound, stride;
  bool wrap;
  bool* saw_bad_index;

  MASKOPS_INLINE void note_bad_index() const {
    if (saw_bad_index) __atomic_store_n(saw_bad_index, true, __ATOMIC_RELAXED);
  }
};

inline constexpr int64_t kMostEntries = 512;  // at a time: their offsets stay in L1

// Pairs of a target and a source, each the start of a row.
struct Entries {
  const int64_t* targets;
  const int64_t* sources;  // null if they are first_source + i * source_step
  int64_t first_source, source_step;
  int64_t count;
};

// How entries become elements: entry t, s pairs target[t * target_scale + w * target_step] with
// source[s + w * source_step], for w below width.
struct Rows {
  const char* source;
  int64_t width, source_step, target_step, target_scale;
  bool far_targets = false;  // too many for the cache, so worth prefetching
};

// A block of single elements under one int32 index array, read as it is, which spares the most
// common scatters a pass through Entries. Along a row, the indices follow each other.
struct Lines {
  int64_t rows, columns;
  IndexBlock index;
  Ramp target, source;
  const char* values;
};

// Writes cells x width accumulators into out[cell * cell_step + w * column_step].
struct Finish {
  char* out;
  uint32_t* ties;  // laid out like out
  const char* acc;
  const int64_t* counts;   // per cell; null if out and acc are dense and every cell may be combined
  const int64_t* offsets;  // per cell, in place of cell * cell_step; or null
  int64_t cells, width, cell_step, column_step;
  bool include_self;
};

// Combines updates into their targets.
struct Combine {
  void (*entries)(char* target, const Entries&, const Rows&) = nullptr;
  void (*lines)(char* target, const Lines&) = nullptr;  // optional
};

// An overwrite has only `accumulate`.
struct ReduceLoops {
  int64_t acc_bytes;
  Combine accumulate;
  bool in_place;  // the result itself can be the accumulator
  void (*clear)(char* acc, int64_t n);
  void (*merge)(char* acc, const char* later, int64_t n);
  void (*finish)(const Finish&);
};

struct Reducer {
  ReduceLoops any;
  ReduceLoops short_sums;  // narrower, for up to kShortSum updates of a cell; empty if none is
};

// One problem of a batch of graphs. As Rows::source it makes sources count edges.
struct EdgeArrays {
  const char *senders, *receivers, *sender_ids, *receiver_ids;
  char* values;
  int64_t sender_count, receiver_count, heads, width, value_edge_step, value_head_step;
  bool wide_ids;
};

struct EdgeLoops {
  Combine accumulate, accumulate_short;  // stand in for those of the sum
  void (*dot)(const EdgeArrays&, int64_t begin, int64_t end);
};

// The element-wise steps of a softmax. Where a weight is 0, so is its product with anything.
struct SoftmaxLoops {
  // Returns false, with `out` unusable, unless the data is moderate enough to need no shift.
  bool (*unshifted_exponentials)(float* out, const float* data, int64_t n);
  void (*exponentials)(float* out, const float* data, const float* tops, int64_t n);
  void (*normalize)(float* terms, const float* totals, int64_t n);
  void (*weigh)(float* out, const float* weights, const float* values, int64_t n);
  void (*weigh_difference)(float* out, const float* weights, const float* values,
                           const float* means, int64_t n);
};

struct Extremes {
  __int128 lowest, highest;
};

struct Loops {
  int64_t (*count)(const uint8_t* mask, int64_t n);
  MaskLoops (*mask)(int64_t item);

  Extremes (*extremes)(DType, const char* values, int64_t n);
  void (*ramp)(int64_t* out, int64_t rows, int64_t columns, Ramp);
  // Adds stride * index to each target, or to `*base` if given. Returns whether any was dropped.
  bool (*add_index)(DType, int64_t* targets, int64_t rows, int64_t columns, const IndexBlock&,
                    const Ramp* base);

  Reducer (*reduce)(Reduce, DType, int64_t item, bool count_ties);
  // Row i of the dense `out` is the row of x at targets[i], or zeros if that was dropped.
  void (*gather)(int64_t item, char* out, const char* x, const int64_t* targets, int64_t count,
                 const Rows&);
  // The same for Lines, whose source is where in `out` they go.
  void (*gather_lines)(int64_t item, char* out, const char* x, const Lines&);
  // out is the share where the update ties with the best, and 0 elsewhere.
  void (*keep_ties)(DType, char* out, const char* shares, const char* best, const char* updates,
                    int64_t n);
  // Sets out, at each source, to the product of its target's earlier updates, which it keeps in
  // `products`. Reversed, it multiplies out by the product of the later ones.
  void (*running_product)(DType, char* products, char* out, const Entries&, const Rows&,
                          bool reversed);
  EdgeLoops (*edges)(DType);
  SoftmaxLoops softmax;
};

}  // namespace maskops::cpu
