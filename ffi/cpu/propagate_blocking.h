// How a call's edges are cut into groups, and its rows into strips. It follows from the shapes.
#pragma once

#include "common/graph.h"
#include "cpu/levels.h"
#include "cpu/memory.h"
#include "cpu/plan.h"

namespace maskops::cpu {

struct Blocking {
  // A group's accumulators and its weights each stay within this, and so in L2.
  static constexpr int64_t kGroupBytes = 64 << 10;
  // A segment is shared between threads if it has more than one task's share of the edges, and more
  // than the least here. Beyond the most, adding up its parts would itself be a long sum.
  static constexpr int64_t kLeastShared = 8 << 10, kMostUnshared = 128 << 10;
  // Rows are prefetched this far ahead, but by no fewer than the least or more than kRowsAhead.
  static constexpr int64_t kBytesAhead = 4 << 10, kLeastRowsAhead = 12;
  // Looking up an entry for another strip takes as long as combining this many blocks.
  static constexpr int64_t kStripCost = 4;

  Blocking(const Graph& graph, MessageOp op)
      : loops(cpu::loops().messages(op, graph.senders.dtype)),
        row(graph.heads * graph.width),
        acc_item(graph.edge_values.item),
        heads(graph.edge_values.shape.back() == 1 &&
                      (!graph.ties || graph.ties.weights.shape.back() == 1)
                  ? 1
                  : graph.heads),
        group_entries(std::clamp<int64_t>(kGroupBytes / (heads * acc_item), 1, kMostEntries)),
        group_runs(std::clamp<int64_t>(kGroupBytes / (row * acc_item), 1, kMostEntries)),
        most_unshared(std::clamp(graph.edges / kMostTasks, kLeastShared, kMostUnshared)),
        ahead(std::clamp(kBytesAhead / graph.row_bytes(), kLeastRowsAhead, kRowsAhead)),
        far_rows(exceeds_shared_cache(graph.sender_count * graph.row_bytes())) {
    int64_t least = INT64_MAX;
    for (const StripLoop& candidate : std::span(loops.strips, loops.strip_count)) {
      const int64_t cost = strip_count(candidate) * (kStripCost + candidate.blocks);
      if (cost > 0 && cost < least) least = cost, loop = candidate;
    }
    cut_into_strips();
  }

  // The columns that the loop's strips can cross: all, or those of one head.
  int64_t span(const StripLoop& loop) const {
    return loop.weights == Weights::kPerStrip ? row / heads : row;
  }

  // 0 if the loop cannot take these rows.
  int64_t strip_count(const StripLoop& loop) const {
    const bool has_weights = loop.weights == Weights::kPerBlock
                                 ? row / heads % loop.lanes == 0
                                 : loop.weights == Weights::kPerStrip || heads == row;
    if (!has_weights || span(loop) < std::max(loop.blocks - 1, 1) * loop.lanes) return 0;
    return row / span(loop) * ceil_div(span(loop), loop.blocks * loop.lanes);
  }

  // Where strips more than cover a span, the last is moved back, and computes some columns again.
  void cut_into_strips() {
    const int64_t columns = span(loop),
                  length = std::min<int64_t>(loop.blocks * loop.lanes, columns);
    for (int64_t begin = 0; begin < row; begin += columns) {
      for (int64_t at = 0; at < columns; at += length) {
        const int64_t first = begin + std::min(at, columns - length);
        Strip& strip = strips.emplace_back(Strip{first, first + length - loop.lanes});
        for (int block = 0; block < loop.blocks; ++block) {
          strip.heads[block] = std::min(first + block * loop.lanes, strip.last) / (row / heads);
        }
      }
    }
  }

  MessageLoops loops;
  int64_t row, acc_item;
  int64_t heads;  // that have weights of their own
  int64_t group_entries, group_runs, most_unshared, ahead;
  bool far_rows;
  StripLoop loop = {};
  std::vector<Strip> strips;
};

}  // namespace maskops::cpu
