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
  // Compresses the integers that count up from `first`.
  int64_t (*list)(int64_t first, const uint8_t* mask, int64_t n, char* packed, int64_t room);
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
  int64_t bound, stride, wrap_by;
  bool* saw_bad_index;

  MASKOPS_INLINE void note_bad_index() const {
    if (saw_bad_index) __atomic_store_n(saw_bad_index, true, __ATOMIC_RELAXED);
  }
};

inline constexpr int64_t kMostEntries = 512;  // at a time: their offsets stay in L1
inline constexpr int64_t kRowsAhead = 32;     // the furthest that a loop prefetches rows

// Targets that are first + indices[i] * stride, with every index in range.
struct RawIndices {
  const int32_t* indices;
  int64_t first, stride;
  int64_t highest = INT32_MAX;  // no index is above it
};

// Consecutive runs of a block's entries: run r is entries [starts[r], starts[r + 1]). Those of a
// scatter are never empty.
struct Runs {
  const int32_t* starts;
  int64_t count;
};

// Pairs of a target and a source, each the start of a row.
struct Entries {
  const int64_t* targets;  // null if `raw` gives them
  const int64_t* sources;  // null if they are first_source + i * source_step
  int64_t first_source, source_step;
  int64_t count;
  RawIndices raw = {};
  int64_t following = 0;  // further entries, whose sources may be fetched ahead
  Runs runs = {};         // if they are known; then only each run's first entry has a target
};

MASKOPS_INLINE int64_t target_of(const Entries& entries, int64_t i) {
  if (entries.targets) return entries.targets[i];
  return entries.raw.first + entries.raw.indices[i] * entries.raw.stride;
}

MASKOPS_INLINE int64_t source_of(const Entries& entries, int64_t i) {
  return entries.sources ? entries.sources[i] : entries.first_source + i * entries.source_step;
}

MASKOPS_INLINE Entries slice(Entries entries, int64_t begin, int64_t end) {
  entries.targets ? void(entries.targets += begin) : void(entries.raw.indices += begin);
  if (entries.sources) entries.sources += begin;
  entries.first_source += begin * entries.source_step;
  entries.following += entries.count - end;
  entries.count = end - begin;
  return entries;
}

// How entries become elements: entry t, s pairs target[t * target_scale + w * target_step] with
// source[s + w * source_step], for w below width.
struct RowLayout {
  const char* source;
  int64_t width, source_step, target_step, target_scale;
  bool far_targets = false;  // too many for the cache, so worth prefetching
  bool long_source = false;  // too long for the shared cache
  bool has_runs = false;     // neighbouring entries often share a target
  bool is_cached = false;    // targets are near and the source is short, so nothing is prefetched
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
  const int64_t* offsets;  // or null; in place of cell * cell_step, for counts above 0
  int64_t cells, width, cell_step, column_step;
  bool include_self;
};

// A run of single elements is spread over this many accumulators. Unless its source has as many
// elements before it, which are read and ignored, it is copied first.
inline constexpr int kRunLanes = 16;

// The loops that read the updates. A softmax has its own, which compute each update as they go.
struct Combine {
  // Combines each entry into its target.
  void (*entries)(char* target, const Entries&, const RowLayout&) = nullptr;
  // Optional. Sets row r of the dense `acc` to the reduction of run r, which it keeps in registers.
  // It reads no target. Returns false, with nothing done, for rows that it cannot keep there.
  bool (*runs)(char* acc, const Runs&, const Entries&, const RowLayout&) = nullptr;
  void (*lines)(char* target, const Lines&) = nullptr;  // optional
};

// An overwrite has only `accumulate`, without `runs`.
struct ReduceLoops {
  int64_t acc_bytes;
  Combine accumulate;
  bool in_place;  // the result itself can be the accumulator
  bool sums_in_f32;
  void (*clear)(char* acc, int64_t n);
  void (*merge)(char* acc, const char* later, int64_t n);
  void (*finish)(const Finish&);
  bool computes_updates = false;  // as it goes, which takes several times as long as reading them
};

// A tied sum leaves out the elements that do not tie. A counted maximum also counts its ties.
enum class MessageOp { kSum, kTiedSum, kMax, kCountedMax };

// The columns of a row that are reduced together, in blocks that follow each other from `first`.
// The last block starts at `last`, and may overlap the one before.
struct Strip {
  int64_t first, last;
  int64_t heads[8];  // of each block
};

// The weights of position i start at data[i * step].
struct ByPosition {
  const char* data;
  int64_t step;
};

// As Ties in common/graph.h, with each node array at its own end of the edges.
struct TiedRows {
  const char *senders, *receivers;
  ByPosition weights;
  bool best_at_senders;
};

// Row r of `totals`, in the arithmetic's type, is to be the reduction of run r.
struct MessageGroup {
  Runs runs;
  const int64_t* sender_ids;  // in range, and then `ahead` more that need not be
  const char* senders;
  int64_t row, ahead;
  bool far_rows;  // too many for the shared cache
  ByPosition weights;
  TiedRows ties;  // its receivers start at that of run 0
  const Strip* strips;
  int64_t strip_count;
  char* totals;
  uint32_t* tie_counts;
  bool streams;  // whether those two are written past the caches, in aligned lines
};

// Which columns of a message share one weight.
enum class Weights { kPerStrip, kPerBlock, kPerColumn };

// A loop for strips of `blocks` blocks, each of `lanes` columns.
struct StripLoop {
  int lanes, blocks;
  Weights weights;
  void (*run)(const MessageGroup&);
};

struct MessageLoops {
  const StripLoop* strips;  // one of them takes any rows
  size_t strip_count;
  void (*merge)(char* totals, uint32_t* ties, const char* later, const uint32_t* later_ties,
                int64_t n);
  // Writes totals / divisor in the nodes' type, and returns whether all totals were finite.
  bool (*divide)(char* out, const char* totals, int64_t n, double divisor);
  // Writes a dense row of factor * weights for each of the edges.
  void (*copy_weights)(char* out, const char* weights, const int64_t* edges, int64_t count,
                       int64_t heads, int64_t edge_step, int64_t head_step, double factor);
};

// Message e is weights[e * weight_step] times the row of `senders` at sender_ids[e].
struct NarrowMessages {
  const float *senders, *weights;
  const int32_t* sender_ids;
  int64_t sender_count, width, weight_step;
};

// Edges whose ids are in range, and then kRowsAhead more whose ids need not be.
struct EdgeList {
  const int64_t *numbers, *senders, *receivers;
  int64_t count;
};

// The arrays of one problem of an edge_dot. The ties' weights are by an edge's number.
struct EdgeRows {
  const char *senders, *receivers;
  char* out;
  int64_t heads, width;
  bool far_rows;  // too many for the shared cache
  TiedRows ties;
  int64_t tied_head_step;
};

using DotEdges = void (*)(const EdgeRows&, const EdgeList&);

// As RowLayout::source, for sums of rows whose terms are computed as they are added.
struct SoftmaxArrays {
  const float *values, *weights;
  float* out;
};

// Dense rows of a table, at offsets that are negative where an entry was dropped.
struct TableRows {
  const float* table;
  const int64_t* targets;
  int64_t count, width;
};

using SpreadRows = void (*)(const SoftmaxArrays&, const TableRows&);

// The element-wise steps of a softmax. Where a weight is 0, so is its product with anything.
struct SoftmaxLoops {
  // Gives NaN unless the data is moderate enough to need no shift.
  void (*unshifted_exponentials)(float* out, const float* data, int64_t n);
  void (*exponentials)(float* out, const float* data, const float* tops, int64_t n);
  void (*normalize)(float* terms, const float* totals, int64_t n);
  void (*weigh)(float* out, const float* weights, const float* values, int64_t n);
  void (*weigh_difference)(float* out, const float* weights, const float* values,
                           const float* means, int64_t n);
  // Sums of what unshifted_exponentials gives, which also goes to `out`, and of what weigh gives.
  Combine sum_exponentials, sum_weighed;
  // As normalize and weigh_difference, with each row's totals or means read from their table.
  SpreadRows normalize_rows, weigh_row_differences;
  bool (*has_nan)(const float* values, int64_t n);
};

struct Extremes {
  __int128 lowest, highest;
};

struct Loops {
  int64_t (*count)(const uint8_t* mask, int64_t n);
  MaskLoops (*mask)(int64_t item);

  Extremes (*extremes)(DType, const char* values, int64_t n);
  // A copy past the caches, which other threads are sure to see only after end_streams().
  void (*stream)(char* out, const char* from, int64_t bytes);
  void (*end_streams)();
  void (*ramp)(int64_t* out, int64_t rows, int64_t columns, Ramp);
  // Copies n ids of 4 or 8 bytes that lie 1 or 2 apart. Returns whether all are in [0, bound).
  bool (*widen_ids)(int64_t* out, const char* ids, int64_t item, int64_t step, int64_t n,
                    int64_t bound);
  // Adds stride * index to each target, or to `*base` if given. Returns whether any was dropped.
  bool (*add_index)(DType, int64_t* targets, int64_t rows, int64_t columns, const IndexBlock&,
                    const Ramp* base);

  // Lists the entries with a target in [low, high), perhaps over the block's own lists, and returns
  // how many there are.
  int64_t (*keep_within)(const Entries&, int64_t low, int64_t high, int64_t* targets,
                         int64_t* sources);
  bool (*ascends)(const Entries&);  // from 0 or more
  // For ascending targets, writes the starts of Runs and returns their count. `starts` needs room
  // for kGroup more than the entries.
  int64_t (*find_runs)(const Entries&, int32_t* starts);

  ReduceLoops (*reduce)(Reduce, DType, int64_t item, bool count_ties);
  // Row i of the dense `out` is the row of x at targets[i], or zeros if that was dropped.
  void (*gather)(int64_t item, char* out, const char* x, const int64_t* targets, int64_t count,
                 const RowLayout&);
  // The same for Lines, whose source is where in `out` they go.
  void (*gather_lines)(int64_t item, char* out, const char* x, const Lines&);
  // out is the share where the update ties with the best, and 0 elsewhere.
  void (*keep_ties)(DType, char* out, const char* shares, const char* best, const char* updates,
                    int64_t n);
  // The same for dense rows, with those of `shares` and `best` at `targets`, or 0 if dropped.
  void (*keep_tied_rows)(DType, char* out, const char* shares, const char* best,
                         const char* updates, const int64_t* targets, int64_t count,
                         int64_t following, int64_t width);
  // Sets out, at each source, to the product of its target's earlier updates, which it keeps in
  // `products`. Reversed, it multiplies out by the product of the later ones.
  void (*running_product)(DType, char* products, char* out, const Entries&, const RowLayout&,
                          bool reversed);
  MessageLoops (*messages)(MessageOp, DType);
  // Row i of the dense `out` is the message that is entry i's source, or -0 if it has no sender.
  void (*narrow_messages)(float* out, const NarrowMessages&, const Entries&);
  DotEdges (*edge_dot)(DType, bool tied);
  SoftmaxLoops softmax;
};

}  // namespace maskops::cpu
