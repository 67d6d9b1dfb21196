// Reduces any stretch of a segment, in order, in time that grows with the logarithm of its length.
//
// A node of level k covers an aligned run of 32^k sorted positions. Those that lie inside one
// segment are reduced beforehand, in parallel and two levels at a time; a stretch is then a few
// entries and nodes. The grouping follows from the positions alone, so every run gives the same
// bits.
#pragma once

#include <bit>

#include "cuda/partition.h"
#include "cuda/sources.h"

namespace maskops::cuda {

inline constexpr int kLevelBits = 5, kMostLevels = 8;
// One thread goes through at most this many entries or nodes. More get another level.
inline constexpr int64_t kMostSerialEntries = 64, kMostSerialNodes = 256;

template <class R, class Leaves>
struct Tree {
  static constexpr int kSize = Leaves::kSize, kInFlight = 4;
  using Accs = Pack<typename R::Acc, kSize>;

  // Uses nodes up to level `top`.
  MASKOPS_DEVICE Accs reduce(int64_t begin, int64_t end, int64_t pack, int top) const {
    Accs accs = Accs::of(R::identity());
    // 1 is no identity of infinite complex numbers, so the first operand replaces it.
    const auto add = [&](int lane, typename R::Acc next, bool first) {
      const bool replaces = kIsComplex<typename R::Acc> && first;
      accs.lanes[lane] = replaces ? next : R::combine(accs.lanes[lane], next);
    };
    for (int64_t at = begin; at < end;) {
      int level = 0;
      while (level < top && (at & (span(level + 1) - 1)) == 0 && at + span(level + 1) <= end) {
        ++level;
      }
      const int64_t limit = level < top ? smaller(end, (at | (span(level + 1) - 1)) + 1) : end;
      const int64_t stop = limit & -span(level);
      if (level > 0) {
        const Accs* node = nodes[level - 1] + (at >> kLevelBits * level) * packs + pack;
#pragma unroll 2
        for (; at < stop; at += span(level), node += packs) {
          const Accs next = *node;
#pragma unroll
          for (int lane = 0; lane < kSize; ++lane) add(lane, next.lanes[lane], at == begin);
        }
        continue;
      }
      for (; at < stop; at += kInFlight) {
        int64_t entries[kInFlight];
        typename Leaves::Located located[kInFlight];
        typename Leaves::Loaded loaded[kInFlight];
        // Past the end the last entry is read again, which is cheaper than a branch.
#pragma unroll
        for (int k = 0; k < kInFlight; ++k)
          entries[k] = partition.entry_at(smaller(at + k, stop - 1));
#pragma unroll
        for (int k = 0; k < kInFlight; ++k) located[k] = leaves.locate(entries[k]);
#pragma unroll
        for (int k = 0; k < kInFlight; ++k) {
          loaded[k] = leaves.present(located[k]) ? leaves.load(located[k], pack)
                                                 : typename Leaves::Loaded{};
        }
#pragma unroll
        for (int k = 0; k < kInFlight; ++k) {
          if (at + k >= stop) break;
          if (!leaves.present(located[k])) continue;
#pragma unroll
          for (int lane = 0; lane < kSize; ++lane) {
            add(lane, convert_leaf(leaves.value(loaded[k], lane)), at + k == begin);
          }
        }
      }
      at = stop;
    }
    return accs;
  }

  // The positions of a node, or none if it is not inside one segment.
  MASKOPS_DEVICE Segment node_at(int level, int64_t node) const {
    const int64_t begin = node * span(level), cell = partition.keys[begin];
    const bool inside = cell < partition.cells && partition.keys[begin + span(level) - 1] == cell;
    return {cell, begin, inside ? begin + span(level) : begin};
  }

  static MASKOPS_INLINE int64_t span(int level) { return int64_t{1} << kLevelBits * level; }

  template <class T>
  static MASKOPS_DEVICE typename R::Acc convert_leaf(T value) {
    // A leaf that is already wider than an element must not be rounded to one.
    if constexpr (std::is_same_v<T, typename R::Value>) {
      return R::lift(value);
    } else {
      return convert<typename R::Acc>(value);
    }
  }

  Partition partition;
  Leaves leaves;
  int64_t packs;  // in a row
  int levels = 0;
  Accs* nodes[kMostLevels] = {};
};

// The work of one launch: the segments, or nodes of one level and of the next.
struct Stage {
  // A thread for each pack of each slot.
  Stage(int64_t slots, int64_t packs)
      : level(0), rows(slots), grid(slots, packs), blocks(ceil_div(grid.points, kBlock)) {}
  // A block takes a slab of the packs of enough nodes to make up whole ones of the next level.
  Stage(int level, int64_t nodes, int64_t packs)
      : level(level),
        slab(int(std::min<uint64_t>(std::bit_ceil(uint64_t(packs)), kBlock >> kLevelBits))),
        rows(nodes),
        grid(ceil_div(nodes, kBlock / slab), ceil_div(packs, slab)),
        blocks(grid.points) {}

  // This thread's row and pack, `up` levels above the first. Either may be past the last.
  MASKOPS_DEVICE Grid::Place place(int64_t block, int up) const {
    if (level == 0) return grid(block * kBlock + threadIdx.x);
    const auto [group, column] = grid(block);
    const int own = threadIdx.x / slab, count = kBlock / slab >> kLevelBits * up;
    return {own < count ? group * count + own : rows, column * slab + threadIdx.x % slab};
  }

  int level, slab = 0;
  int64_t rows;
  Grid grid;
  int64_t blocks;
};

// Builds nodes, or at level 0 calls finish(segment, pack, accs) for every slot. One kernel does
// both, which halves the code to compile.
template <class Reducer, class Finish>
MASKOPS_KERNEL reduce_stage(Stage stage, MASKOPS_CONSTANT Reducer tree,
                            MASKOPS_CONSTANT Finish finish) {
  for (int64_t block : block_share(stage.blocks)) {
#pragma unroll 1
    for (int up = 0; up <= (stage.level > 0); ++up) {
      if (up > 0) __syncthreads();
      const int level = stage.level + up;
      const auto [row, pack] = stage.place(block, up);
      if (row >= stage.rows >> kLevelBits * up || pack >= tree.packs) continue;
      const Segment segment = level > 0 ? tree.node_at(level, row) : tree.partition.segment(row);
      const auto accs =
          tree.reduce(segment.begin, segment.end, pack, level > 0 ? level - 1 : tree.levels);
      if (level == 0) {
        finish(segment, pack, accs);
      } else if (segment.end > segment.begin) {
        tree.nodes[level - 1][row * tree.packs + pack] = accs;
      }
    }
  }
}

// The tree of a partition, with its nodes reduced.
template <class R, class Leaves, class Finish>
Tree<R, Leaves> build_tree(const Partition& partition, const Leaves& leaves, int64_t packs,
                           const Finish& finish, Device& device) {
  using Reducer = Tree<R, Leaves>;
  Reducer tree = {partition, leaves, packs};
  while (kMostLevels > tree.levels &&
         partition.longest / Reducer::span(tree.levels) >
             (tree.levels > 0 ? kMostSerialNodes : kMostSerialEntries)) {
    const Stage stage(tree.levels + 1, partition.entries / Reducer::span(tree.levels + 1), packs);
    for (int64_t nodes : {stage.rows, stage.rows >> kLevelBits}) {
      tree.nodes[tree.levels++] = device.reserve<typename Reducer::Accs>(nodes * packs);
    }
    device.launch_blocks(reduce_stage<Reducer, Finish>, stage.blocks, stage, tree, finish);
  }
  return tree;
}

// Calls finish(segment, pack, accs) for every pack of every slot, empty ones included.
template <class R, class Leaves, class Finish>
void reduce_segments(const Partition& partition, const Leaves& leaves, int64_t packs,
                     const Finish& finish, Device& device) {
  const auto tree = build_tree<R>(partition, leaves, packs, finish, device);
  const Stage stage(partition.slots(), packs);
  device.launch_blocks(reduce_stage<Tree<R, Leaves>, Finish>, stage.blocks, stage, tree, finish);
}

}  // namespace maskops::cuda
