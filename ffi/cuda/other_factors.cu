// The entries are sorted by cell. A thread then takes one column of a run of positions, and sweeps
// it forwards and backwards with running products, which the tree (tree.h) starts off where a
// segment comes in from another run. Nothing is divided, so zeros need no care.
#include "cuda/kernels.h"
#include "cuda/tree.h"

namespace maskops::cuda {
namespace {

constexpr size_t kFirstIndexOperand = 2;
constexpr int64_t kRun = 1 << kLevelBits;

template <class T>
using Products = Tree<Prod<T>, UpdateRows<Pack<T, 1>>>;

struct NoFinish {
  template <class Accs>
  MASKOPS_DEVICE void operator()(Segment, int64_t, const Accs&) const {}
};

template <class T>
MASKOPS_KERNEL sweep(T* out, Grid grid, MASKOPS_CONSTANT Products<T> tree) {
  const Partition& sorted = tree.partition;
  for (int64_t point : thread_share(grid.points)) {
    const auto [run, column] = grid(point);
    const int64_t begin = run * kRun, end = smaller(begin + kRun, sorted.entries);
#pragma unroll 1
    for (int backwards = 0; backwards < 2; ++backwards) {
      const int64_t first = backwards ? end - 1 : begin, step = backwards ? -1 : 1;
      int64_t cell = sorted.keys[first], from = 0, to = 0;
      if (cell < sorted.cells) {
        from = backwards ? end : sorted.search(cell, 0, begin);
        to = backwards ? sorted.end_of(first) : begin;
      }
      T product = tree.reduce(from, to, column, tree.levels).lanes[0];
      for (int64_t at = first; at >= begin && at < end; at += step) {
        if (sorted.keys[at] != cell) product = Prod<T>::identity();
        cell = sorted.keys[at];
        const int64_t row = tree.leaves.locate(sorted.entry_at(at));
        const int64_t offset = row + column * tree.leaves.step;
        out[offset] = cell == sorted.cells ? T{} : backwards ? out[offset] * product : product;
        product = product * tree.leaves.load(row, column).lanes[0];
      }
    }
  }
}

}  // namespace

void other_factors(const Call& call, Device& device) {
  const OtherFactorsProblem p(call);
  if (p.out.size == 0) return;
  if (p.indexed.reachable_elements() == 0)
    return device.set_bytes(p.out.data, 0, p.out.size * p.out.item);
  const EntryRows rows(p.indexed);
  const Partition partition(Cells(rows.entries, false), kFirstIndexOperand, device);
  const Offsets sources(rows.entries.space, Indexed::kSource, device);
  const Grid grid(ceil_div(partition.entries, kRun), rows.width);
  visit_inexact(p.out.dtype, [&]<class T>(Tag<T>) {
    if constexpr (!kIsHalf<T>) {
      const UpdateRows<Pack<T, 1>> leaves = {p.updates.data, p.out.dtype, rows.source_step,
                                             sources};
      const auto tree = build_tree<Prod<T>>(partition, leaves, rows.width, NoFinish{}, device);
      device.launch(sweep<T>, grid.points, reinterpret_cast<T*>(p.out.data), grid, tree);
    }
  });
}

}  // namespace maskops::cuda
