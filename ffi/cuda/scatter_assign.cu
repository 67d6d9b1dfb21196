// Overwriting. Only the last entry for each target writes, so no two threads write one element.
//
// Winners are found by comparing the entries with each other where they are few, and otherwise in
// a hash table (superseded.h).
#include "cuda/scatter.h"
#include "cuda/superseded.h"

namespace maskops::cuda {
namespace {

// Each of these maps an entry to its target, or to kDropped if it loses, after one call of
// prepare() by every thread.

struct Marked {
  MASKOPS_DEVICE const Marked& prepare() const { return *this; }
  MASKOPS_DEVICE int64_t operator()(int64_t entry) const {
    const int64_t target = targets(entry);
    return superseded && superseded[entry] ? kDropped : target;
  }

  const bool* superseded;  // null if no two entries can share a target
  Targets targets;
};

// At most kBlock entries. Every block repeats the comparison, which saves all the other launches.
struct Compared {
  MASKOPS_DEVICE auto prepare() const {
    __shared__ int64_t winners[kBlock];
    const int own = threadIdx.x;
    int64_t target = own < entries ? targets(own) : kDropped;
    winners[own] = target;
    __syncthreads();
    bool loses = false;
    for (int later = own + 1; later < entries; ++later) loses |= winners[later] == target;
    __syncthreads();
    if (loses) winners[own] = kDropped;
    __syncthreads();
    const int64_t* found = winners;
    return [found](int64_t entry) { return found[entry]; };
  }

  int64_t entries;
  Targets targets;
};

struct RowCopy {
  char* out;
  const char* updates;
  int64_t item, target_step, source_step;
  Offsets sources;
};

// `Unit` is one piece of a row, which may hold several elements.
template <class Unit, class Winners>
MASKOPS_KERNEL write_rows(Grid grid, MASKOPS_CONSTANT RowCopy copy,
                          MASKOPS_CONSTANT Winners winners) {
  const auto& target_of = winners.prepare();
  for (int64_t point : thread_share(grid.points)) {
    const auto [entry, column] = grid(point);
    const int64_t target = target_of(entry);
    if (target == kDropped) continue;
    Unit::load(copy.updates + copy.sources(entry) * copy.item, column * copy.source_step)
        .store(copy.out + target * copy.item, column * copy.target_step);
  }
}

template <class Winners>
void write_winners(const ScatterProblem& p, const EntryRows& rows, const Winners& winners,
                   Device& device) {
  const int64_t item = p.out.item;
  const int64_t unit = alignment_of(rows.alignment(item), p.out.data, p.updates.data);
  const RowCopy copy = {
      p.out.data,       p.updates.data,   item,
      rows.target_step, rows.source_step, Offsets(rows.entries.space, Indexed::kSource, device)};
  const Grid grid(rows.count(), rows.width * item / unit);
  visit_width(unit, [&]<class T>(Tag<T>) {
    device.launch(write_rows<Pack<T, 1>, Winners>, grid.points, grid, copy, winners);
  });
}

}  // namespace

void scatter_assign(const ScatterProblem& p, Device& device) {
  start_from_x(p, device);
  const EntryRows rows(p.indexed);
  const int64_t entries = rows.count();
  const Targets targets(rows.entries, device);
  if (p.indexed.most_duplicates() == 1) {
    return write_winners(p, rows, Marked{nullptr, targets}, device);
  }
  if (entries <= kBlock) return write_winners(p, rows, Compared{entries, targets}, device);
  bool* superseded = device.reserve<bool>(entries);
  mark_superseded(rows.entries, superseded, device);
  write_winners(p, rows, Marked{superseded, targets}, device);
}

}  // namespace maskops::cuda
