// A thread reads one piece of one row, so neighbours in a warp read and write side by side.
#include "cuda/kernels.h"
#include "cuda/walk.h"

namespace maskops::cuda {
namespace {

// `Unit` is the piece, which may hold several elements of `item` bytes.
template <class Unit>
MASKOPS_KERNEL read_rows(char* out, const char* x, int64_t item, int64_t step, Grid grid,
                         MASKOPS_CONSTANT Targets targets) {
  for (int64_t point : thread_share(grid.points)) {
    const auto [entry, column] = grid(point);
    const int64_t target = targets(entry);
    const Unit value = target == kDropped ? Unit{} : Unit::load(x + target * item, column * step);
    value.store(out, point);
  }
}

struct TieArrays {
  const char *shares, *best, *updates;
  char* out;
};

template <class P>
MASKOPS_KERNEL read_ties(TieArrays arrays, int64_t step, Grid grid,
                         MASKOPS_CONSTANT Targets targets) {
  for (int64_t point : thread_share(grid.points)) {
    const auto [entry, column] = grid(point);
    const P updates = P::load(arrays.updates, point * P::kSize);
    P result = {};
    if (const int64_t target = targets(entry); target != kDropped) {
      const int64_t at = target + column * P::kSize * step;
      const P best = P::load(arrays.best, at), shares = P::load(arrays.shares, at);
#pragma unroll
      for (int lane = 0; lane < P::kSize; ++lane) {
        if (ties_with(updates.lanes[lane], best.lanes[lane])) {
          result.lanes[lane] = shares.lanes[lane];
        }
      }
    }
    result.store(arrays.out, point * P::kSize);
  }
}

}  // namespace

void gather(const Call& call, Device& device) {
  const GatherProblem p(call);
  if (p.out.size == 0) return;
  const EntryRows rows(p.indexed);
  const Targets targets(rows.entries, device);
  const int64_t item = p.out.item, unit = alignment_of(rows.alignment(item), p.x.data, p.out.data);
  const Grid grid(rows.count(), rows.width * item / unit);
  visit_width(unit, [&]<class T>(Tag<T>) {
    device.launch(read_rows<Pack<T, 1>>, grid.points, p.out.data, p.x.data, item, rows.target_step,
                  grid, targets);
  });
}

void gather_ties(const Call& call, Device& device) {
  const GatherTiesProblem p(call);
  if (p.out.size == 0) return;
  const EntryRows rows(p.indexed);
  const Targets targets(rows.entries, device);
  const TieArrays arrays = {p.shares.data, p.best.data, p.updates.data, p.out.data};
  const int64_t alignment = alignment_of(rows.alignment(p.out.item), arrays.shares, arrays.best,
                                         arrays.updates, arrays.out);
  visit_float(p.out.dtype, [&]<class T>(Tag<T>) {
    visit_pack<T>(alignment == kWidest, [&]<class P>(Tag<P>) {
      const Grid grid(rows.count(), rows.width / P::kSize);
      device.launch(read_ties<P>, grid.points, arrays, rows.target_step, grid, targets);
    });
  });
}

}  // namespace maskops::cuda
