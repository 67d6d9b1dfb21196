// The entries are cut into stretches, and those into blocks, with no regard for the runs. A run
// that crosses a cut is reduced in parts, which are merged in order. So one long run keeps all
// threads busy, and its sum is a tree of short ones that needs no wider accumulator.
#include "cpu/scatter_runs.h"

#include <numeric>

#include "cpu/prefetch.h"
#include "cpu/writer.h"

namespace maskops::cpu {
namespace {

// The fewest rows in a stretch, so that the two rows of accumulators that it keeps cost little.
constexpr int64_t kLeastStretchEntries = 64;
// The accumulators of the runs that are reduced together stay in L1 until they are written.
constexpr int64_t kGroupBytes = 8 << 10;
// Each run costs a mispredicted branch, and each update in memory a wait for the one before. The
// latter is quicker if a window of kWindow entries holds more runs than this.
constexpr int64_t kWindow = 32, kMostRuns = 6, kMostRunsOfNarrowRows = 2;
// Wider rows do not fit in the registers of any instruction set.
constexpr int64_t kMostRegisterBytes = 512;
// Narrow rows of a run are taken this many abreast, if a block has enough to repay merging them.
constexpr int64_t kAbreast = 16, kLeastAbreast = 160;

// Whether combining each update in memory beats reducing runs in registers. Never for a single run.
bool is_quicker_in_memory(int64_t entries, int64_t runs, int64_t width, int64_t row_bytes) {
  if (entries < kWindow || runs == 1) return false;
  const int64_t most = width > 1 && row_bytes < kWideRowBytes ? kMostRunsOfNarrowRows : kMostRuns;
  return row_bytes > kMostRegisterBytes || runs * kWindow > most * entries;
}

// A run that may go on in the next block or stretch.
struct OpenRun {
  int64_t target = -1, count = 0;
  char* acc = nullptr;
};

// Writes runs into the result.
class RunWriter {
 public:
  RunWriter(const Scatter& scatter, const RowLayout& rows) : scatter_(scatter), rows_(rows) {}

  void write(const int64_t* targets, const int64_t* counts, const char* acc, int64_t runs) const {
    Finish request = scatter_.finish_at(0);
    request.acc = acc;
    request.counts = counts;
    request.offsets = targets;
    request.cells = runs;
    request.width = rows_.width;
    request.column_step = rows_.target_step;
    scatter_.loops.finish(request);
  }

  void write(const OpenRun& run) const {
    if (run.count > 0) write(&run.target, &run.count, run.acc, 1);
  }

  // Merges `later` into `run` if it is a part of it.
  bool joins(OpenRun& run, const OpenRun& later) const {
    if (run.target != later.target) return false;
    scatter_.loops.merge(run.acc, later.acc, rows_.width);
    run.count += later.count;
    return true;
  }

 private:
  const Scatter& scatter_;
  const RowLayout& rows_;
};

// What a stretch leaves unwritten. If it has only one run, that is `last`.
struct Ends {
  int64_t first_target() const { return first.count > 0 ? first.target : last.target; }

  OpenRun first, last;
};

// Writes all runs of a stretch but its first and last, and copies x from the one up to the other.
class Stretch {
 public:
  // `kept` has room for the accumulators of the two ends.
  Stretch(const Scatter& scatter, const RowLayout& rows, char* kept)
      : scatter_(scatter),
        rows_(rows),
        writer_(scatter, rows),
        row_bytes_(rows.width * scatter.loops.acc_bytes),
        group_(std::max<int64_t>(kGroupBytes / row_bytes_, 1)),
        wide_row_(row_bytes_ > kGroupBytes ? Scratch<char>(row_bytes_) : Scratch<char>()),
        acc_(row_bytes_ > kGroupBytes ? wide_row_.get() : group_acc_),
        ends_{{.acc = kept}, {.acc = kept + row_bytes_}} {}

  const Ends& ends() const { return ends_; }

  void add(const Entries& block) {
    Runs runs = block.runs;
    if (!runs.starts) {
      runs = {starts_, loops().find_runs(block, starts_)};
      if (reduces_in_place(scatter_.problem, scatter_.loops) &&
          is_quicker_in_memory(block.count, runs.count, rows_.width, row_bytes_)) {
        return add_in_place(block, starts_[1], starts_[runs.count - 1]);
      }
    }
    const int64_t last = runs.count - 1;
    add_open_run(block, 0, runs.starts[1]);
    for (int64_t run = 1; run < last; run += group_) {
      add_runs(block, {runs.starts + run, std::min(group_, last - run)});
    }
    if (last > 0) add_open_run(block, runs.starts[last], block.count);
  }

 private:
  // For a block whose first run ends at `begin`, and whose last starts at `end`.
  void add_in_place(const Entries& block, int32_t begin, int32_t end) {
    add_open_run(block, 0, begin);
    copy_x_up_to(target_of(block, end));
    RowLayout rows = rows_;
    rows.has_runs = true;
    scatter_.loops.accumulate.entries(scatter_.problem.out.data, slice(block, begin, end), rows);
    add_open_run(block, end, block.count);
  }

  void add_runs(const Entries& block, const Runs runs) {
    const auto [starts, n] = runs;
    int64_t targets[kMostEntries], counts[kMostEntries];
    for (int64_t i = 0; i < n; ++i) {
      targets[i] = target_of(block, starts[i]);
      counts[i] = starts[i + 1] - starts[i];
    }
    copy_x_up_to(target_of(block, starts[n]));
    if (rows_.far_targets && rows_.target_step == 1) {
      const Array& out = scatter_.problem.out;
      const Array& ties = scatter_.problem.ties;
      for (int64_t target : std::span(targets, n)) {
        prefetch_row(out.at(target), rows_.width * out.item);
        if (ties.data) prefetch_row(ties.at(target), rows_.width * ties.item);
      }
    }
    reduce(block, runs, rows_);
    writer_.write(targets, counts, acc_, n);
  }

  void add_open_run(const Entries& block, int32_t begin, int32_t end) {
    const OpenRun part = {target_of(block, begin), end - begin, acc_};
    const int32_t starts[] = {begin, end};
    goes_abreast(block, part.count) ? reduce_abreast(slice(block, begin, end))
                                    : reduce(block, {starts, 1}, rows_);
    if (writer_.joins(ends_.last, part)) return;
    if (ends_.last.count == 0) copied_ = part.target;
    copy_x_up_to(part.target);
    ends_.first.count == 0 ? std::swap(ends_.first, ends_.last) : writer_.write(ends_.last);
    memcpy(ends_.last.acc, part.acc, row_bytes_);
    ends_.last = {part.target, part.count, ends_.last.acc};
  }

  // Leaves a row for each run in acc_. Every instruction set gives the same result.
  void reduce(const Entries& block, const Runs runs, const RowLayout& rows) const {
    const ReduceLoops& loops = scatter_.loops;
    const int32_t begin = runs.starts[0], count = runs.starts[runs.count] - begin;
    const bool is_short = count <= kMostEntries && row_bytes_ < kWideRowBytes &&
                          is_quicker_in_memory(count, runs.count, rows.width, row_bytes_);
    if (!is_short && loops.accumulate.runs && loops.accumulate.runs(acc_, runs, block, rows))
      return;
    loops.clear(acc_, runs.count * rows.width);
    combine_in_memory(slice(block, begin, begin + count), runs, rows);
  }

  // Combines each run into its row of acc_. The entries start with the first run.
  void combine_in_memory(Entries entries, const Runs runs, const RowLayout& rows) const {
    // A running sum of marks takes no branch on the length of a run.
    int64_t run_of[kMostEntries];
    std::fill_n(run_of, entries.count, 0);
    for (int64_t run = 1; run < runs.count; ++run) run_of[runs.starts[run] - runs.starts[0]] = 1;
    std::partial_sum(run_of, run_of + entries.count, run_of);
    entries.targets = run_of;
    RowLayout dense = {rows.source, rows.width, rows.source_step, 1, rows.width};
    dense.has_runs = true;
    scatter_.loops.accumulate.entries(acc_, entries, dense);
  }

  // Whether a run of this length is a long one of narrow rows that follow each other.
  bool goes_abreast(const Entries& block, int64_t length) const {
    const bool is_dense =
        !block.sources && block.source_step == rows_.width && rows_.source_step == 1;
    return is_dense && rows_.width > 1 && rows_.width < kAbreast && length >= kLeastAbreast;
  }

  // Each narrow row would wait for the one before. So they are reduced as wide rows, whose parts
  // are then merged.
  void reduce_abreast(const Entries& run) const {
    const int32_t starts[] = {0, int32_t(run.count / kAbreast)};
    RowLayout wide = rows_;
    wide.width *= kAbreast;
    Entries rows = slice(run, 0, starts[1]);
    rows.source_step = wide.width, rows.following = run.following / kAbreast;
    reduce(rows, {starts, 1}, wide);
    for (int64_t half = kAbreast / 2; half > 0; half /= 2)
      scatter_.loops.merge(acc_, acc_ + half * row_bytes_, half * rows_.width);
    if (const int64_t taken = starts[1] * kAbreast; taken < run.count)
      combine_in_memory(slice(run, taken, run.count), {starts, 1}, rows_);
  }

  void copy_x_up_to(int64_t target) {
    if (scatter_.x) scatter_.x->copy(scatter_.problem.out.at(copied_), copied_, target - copied_);
    copied_ = target;
  }

  const Scatter& scatter_;
  const RowLayout& rows_;
  const RunWriter writer_;
  const int64_t row_bytes_, group_;
  alignas(64) char group_acc_[kGroupBytes];
  const Scratch<char> wide_row_;
  char* const acc_;  // one of those two
  Ends ends_;
  int64_t copied_ = 0;
  alignas(64) int32_t starts_[kMostEntries + kGroup];  // of a block's runs
};

void copy_x_between(const std::vector<Ends>& stretches, const Reader& x, const Array& out,
                    Pool pool) {
  int64_t copied = 0;
  for (const Ends& ends : stretches) {
    if (ends.last.count == 0) continue;
    copy_range(x, out, std::exchange(copied, ends.last.target), ends.first_target(), pool);
  }
  copy_range(x, out, copied, out.size, pool);
}

}  // namespace

void reduce_runs(const Scatter& scatter, const AscendingEntries& entries, const RowLayout& rows,
                 Pool pool) {
  const int64_t count = std::clamp<int64_t>(
      std::min(entries.count * rows.width / kTaskUpdates, entries.count / kLeastStretchEntries), 1,
      kMostTasks);
  const int64_t kept_bytes = ceil_div(2 * rows.width * scatter.loops.acc_bytes, 64) * 64;
  const Scratch<char> kept(count * kept_bytes);
  std::vector<Ends> stretches(count);
  pool.run(count, [&](int64_t i) {
    Stretch stretch(scatter, rows, &kept[i * kept_bytes]);
    entries.for_blocks(Pool::cut(entries.count, count, i), Pool::cut(entries.count, count, i + 1),
                       [&](const Entries& block) { stretch.add(block); });
    stretches[i] = stretch.ends();
  });

  if (scatter.x) copy_x_between(stretches, *scatter.x, scatter.problem.out, pool);
  const RunWriter writer(scatter, rows);
  OpenRun open;
  for (const Ends& ends : stretches) {
    for (const OpenRun& part : {ends.first, ends.last}) {
      if (part.count > 0 && !writer.joins(open, part)) writer.write(std::exchange(open, part));
    }
  }
  writer.write(open);
}

void scatter_runs(const Scatter& scatter, const Indexed& tile, Pool pool) {
  Walk walk(tile, tile.has_rows(), scatter.problem.updates.data);
  // Targets need no prefetching: they have just been copied, or are read in order.
  if (scatter.x || (!tile.has_rows() && !is_sparse(tile))) walk.keep_targets_near();
  const auto for_blocks = [&](int64_t begin, int64_t end, const VisitBlock& visit) {
    walk.raw_pairs(begin, end, std::cref(visit));
  };
  reduce_runs(scatter, {walk.entries(), for_blocks}, walk.rows(), pool);
}

}  // namespace maskops::cpu
