#include "cpu/accumulator.h"

#include <bit>

#include "cpu/prefetch.h"

namespace maskops::cpu {
namespace {

Finish finish_at(const ScatterProblem& problem, int64_t offset) {
  return {
      .out = problem.out.at(offset),
      .ties = problem.count_ties ? reinterpret_cast<uint32_t*>(problem.ties.at(offset)) : nullptr,
      .include_self = problem.include_self};
}

}  // namespace

void Destination::prepare(int64_t begin, int64_t end) const {
  if (!pending_x) return;
  offsets.for_each_run(begin, end, [&](int64_t, int64_t cells, auto offset_of) {
    const int64_t together = is_dense() ? cells : 1;
    for (int64_t cell = 0; cell < cells; cell += together) {
      const int64_t offset = offset_of(0) + cell * offsets.inner_stride(0);
      const int64_t run = width == 1 || column_step == 1 ? together * width : 1;
      for (int64_t column = 0; column < width; column += run) {
        const int64_t at = offset + column * column_step;
        pending_x->copy(problem.out.at(at), at, run);
      }
    }
  });
}

void Destination::prefetch(int64_t begin, int64_t end) const {
  if (width > 1 || offsets.rank() < 2 || !is_dense()) return;
  offsets.for_each_run(begin, end, [&](int64_t, int64_t cells, auto offset_of) {
    const int64_t at = offset_of(0), bytes = cells * problem.out.item;
    prefetch_row(problem.out.at(at), bytes);
    if (pending_x) prefetch_row(pending_x->from(at).data, bytes);
  });
}

Accumulator::Accumulator(const Destination& destination, int64_t first, int64_t cells)
    : destination_(destination),
      first_(first),
      cell_bytes_(destination.width * destination.reducer.acc_bytes),
      acc_(cells * cell_bytes_) {
  const ScatterProblem& problem = destination.problem;
  // Without counts, untouched cells are combined with the identity, and 1 is no identity of
  // infinite complex numbers.
  counted_ = !problem.include_self || problem.reduce == Reduce::kMean ||
             (problem.reduce == Reduce::kProd && problem.out.dtype >= DType::kC64) ||
             !destination.is_dense();
  if (counted_) counts_ = Scratch<int64_t>(cells);
  destination.reducer.clear(acc_.get(), cells * destination.width);
  if (counted_) std::fill_n(counts_.get(), cells, 0);
}

void Accumulator::add(const Walk& walk, int64_t begin, int64_t end) {
  if (!counted_) return walk.combine(destination_.reducer.accumulate, acc_.get(), begin, end);
  walk.pairs(begin, end, [&](const Entries& block) { add(block, walk.rows()); });
}

void Accumulator::add(const Entries& entries, const Rows& rows) {
  destination_.reducer.accumulate.entries(acc_.get(), entries, rows);
  if (!counted_) return;
  int64_t* counts = counts_.get();
  for (int64_t cell : std::span(entries.targets, entries.count)) ++counts[cell];
}

void Accumulator::merge(const Accumulator& later, int64_t begin, int64_t end) {
  destination_.reducer.merge(acc_of(begin), later.acc_of(begin),
                             (end - begin) * destination_.width);
  if (!counted_) return;
  int64_t* counts = counts_.get();
  std::transform(counts + begin, counts + end, &later.counts_[begin], counts + begin, std::plus());
}

void Accumulator::finish(int64_t begin, int64_t end) const {
  // A stretch at a time, so that the copy of x is still in cache when it is combined.
  const int64_t stretch = ceil_div(4096, destination_.width);
  for (; begin < end; begin += stretch) {
    const int64_t from = first_ + begin, to = first_ + std::min(begin + stretch, end);
    destination_.prefetch(from, to);
    destination_.prepare(from, to);
    destination_.offsets.for_each_run(from, to, [&](int64_t cell, int64_t count, auto offset_of) {
      const int64_t own = cell - first_;
      Finish request = finish_at(destination_.problem, offset_of(0));
      request.acc = acc_of(own);
      request.counts = counted_ ? &counts_[own] : nullptr;
      request.cells = count;
      request.width = destination_.width;
      request.cell_step = destination_.offsets.inner_stride(0);
      request.column_step = destination_.column_step;
      destination_.reducer.finish(request);
    });
  }
}

SparseAccumulator::SparseAccumulator(const ScatterProblem& problem, const ReduceLoops& reducer,
                                     int64_t entries, int64_t width, int64_t column_step)
    : problem_(problem),
      reducer_(reducer),
      width_(width),
      column_step_(column_step),
      bits_(std::bit_width(uint64_t(4 * entries))),
      table_(size_t{1} << bits_, -1),
      offsets_(entries),
      counts_(entries),
      acc_(entries * width * reducer.acc_bytes) {}

void SparseAccumulator::add(Entries entries, Rows rows) {
  int64_t slots[kMostEntries], used = used_;
  int64_t *offsets = offsets_.get(), *counts = counts_.get();
  int32_t* table = table_.data();
  const size_t last = table_.size() - 1;
  const int bits = bits_;
  for (int64_t i = 0; i < entries.count; ++i) {
    const int64_t target = entries.targets[i];
    size_t at = hashed(target, bits);
    while (table[at] >= 0 && offsets[table[at]] != target) at = (at + 1) & last;
    if (table[at] < 0) {
      offsets[used] = target;
      counts[used] = 0;
      table[at] = int32_t(used++);
    }
    ++counts[slots[i] = table[at]];
  }
  reducer_.clear(&acc_[used_ * width_ * reducer_.acc_bytes], (used - used_) * width_);
  used_ = used;
  entries.targets = slots;
  rows.target_step = 1;
  rows.target_scale = width_;
  reducer_.accumulate.entries(acc_.get(), entries, rows);
}

void SparseAccumulator::finish() const {
  Finish request = finish_at(problem_, 0);
  request.acc = acc_.get();
  request.counts = counts_.get();
  request.offsets = offsets_.get();
  request.cells = used_;
  request.width = width_;
  request.column_step = column_step_;
  reducer_.finish(request);
}

}  // namespace maskops::cpu
