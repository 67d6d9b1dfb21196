// Reduces entries into their targets with one atomic for each target in a tile of entries.
//
// A block groups a tile by target (groups.h). Teams of threads, with one thread for each pack of a
// row, then reduce equal shares of it in registers. So a busy target causes few atomics, and a long
// sum is rounded in memory once for each tile, not once for each term.
#pragma once

#include "cuda/atomics.h"
#include "cuda/groups.h"
#include "cuda/sources.h"

namespace maskops::cuda {

// The most atomics that one target can get from tiles of a size.
inline int64_t most_atomics(const Indexed& entries, int64_t tile = kMostTile) {
  int64_t stretch = entries.space.count();  // that holds all the entries of a target
  for (int axis = 0; axis < entries.space.rank() && entries.is_windowed(axis); ++axis) {
    stretch /= entries.space.size(axis);
  }
  return std::min(entries.most_duplicates(),
                  ceil_div(stretch, tile) + (stretch < entries.space.count()));
}

// How a scatter is cut into tiles of entries, and its rows into slabs of packs.
struct Tiling {
  Tiling(const EntryRows& rows, int64_t packs)
      : entries(rows.count()),
        packs(packs),
        step(rows.target_step),
        team(int(ceil_div(packs, ceil_div(packs, kWarp)))),
        teams(kBlock / team) {
    // Small tiles make more blocks, as long as a team still has several rows in flight.
    const auto too_small = [&] {
      return depth < kMostDepth / team ||
             most_atomics(rows.entries, depth * kBlock) > kMostRoundings;
    };
    while (depth < kMostDepth && too_small()) ++depth;
    blocks = Grid(ceil_div(entries, depth * kBlock), ceil_div(packs, team));
  }

  int64_t entries, packs, step;
  int team, teams, depth = 1;
  Grid blocks = {0, 0};  // a row for each tile, a column for each slab
};

template <class F, class Source, class T = typename F::Acc>
MASKOPS_KERNEL reduce_tiles(T* words, MASKOPS_CONSTANT Tiling tiling,
                            MASKOPS_CONSTANT Targets targets, MASKOPS_CONSTANT Source source) {
  constexpr int kInFlight = 4;
  using Accs = Pack<T, Source::kSize>;
  __shared__ Groups groups;
  __shared__ typename Source::Located rows[kMostTile];
  __shared__ Accs handed_over[kBlock];  // each thread's part of a group that an earlier team began
  const int own_team = threadIdx.x / tiling.team, member = threadIdx.x % tiling.team;

  for (int64_t block : block_share(tiling.blocks.points)) {
    const auto [tile, slab] = tiling.blocks(block);
    const int64_t first = tile * tiling.depth * kBlock, pack = slab * tiling.team + member;
    groups.read_targets(targets, first, tiling.entries, tiling.depth);
#pragma unroll
    for (int k = 0; k < kMostDepth; ++k) {
      if (k >= tiling.depth) break;
      const int own = k * kBlock + threadIdx.x;
      rows[own] = source.locate(smaller(first + own, tiling.entries - 1));
      if (!source.present(rows[own])) groups.targets[own] = kDropped;
    }
    groups.arrange(tiling.depth);

    const int share = (groups.count + tiling.teams - 1) / tiling.teams, begin = own_team * share;
    const int end = pack < tiling.packs ? smaller(begin + share, groups.count) : 0;
    const auto word_of = [&](int entry) {
      return words + groups.targets[entry] + pack * Source::kSize * tiling.step;
    };
    bool continues = begin < end && groups.continues(begin);
    Accs accs = Accs::of(F::identity());
    for (int at = begin; at < end; at += kInFlight) {
      Groups::Place places[kInFlight];
      typename Source::Loaded loaded[kInFlight];
#pragma unroll
      for (int k = 0; k < kInFlight; ++k) {
        places[k] = groups.places[smaller(at + k, end - 1)];
        loaded[k] = source.load(rows[places[k].entry], pack);
      }
#pragma unroll
      for (int k = 0; k < kInFlight; ++k) {
        if (at + k >= end) break;
#pragma unroll
        for (int lane = 0; lane < Source::kSize; ++lane) {
          const T value = convert<T>(source.value(loaded[k], lane));
          accs.lanes[lane] = combine_unordered(F{}, accs.lanes[lane], value);
        }
        if (places[k].group_end != at + k + 1) continue;
        if (continues) {
          handed_over[threadIdx.x] = accs;
        } else {
          combine_atomically(F{}, word_of(places[k].entry), accs);
        }
        continues = false;
        accs = Accs::of(F::identity());
      }
    }

    // The team that began a group finishes it.
    if (continues) handed_over[threadIdx.x] = accs;
    const auto last = begin < end && !continues ? groups.places[end - 1] : Groups::Place{};
    T* const unfinished = last.group_end > end ? word_of(last.entry) : nullptr;
    __syncthreads();
    if (!unfinished) continue;
    for (int at = end, from = threadIdx.x; at < last.group_end; at += share) {
      const Accs part = handed_over[from += tiling.team];
#pragma unroll
      for (int lane = 0; lane < Source::kSize; ++lane) {
        accs.lanes[lane] = combine_unordered(F{}, accs.lanes[lane], part.lanes[lane]);
      }
    }
    combine_atomically(F{}, unfinished, accs);
  }
}

// Calls visit(Tag<Pack>). Only f32 sums have an instruction that updates several words.
template <class F, class Element, class Visit>
void visit_atomic_pack(bool aligned, Visit visit) {
  if constexpr (std::is_same_v<F, Sum<float, float>>) {
    if (aligned) return visit(Tag<Pack<Element, kLanes<float>>>{});
  }
  visit(Tag<Pack<Element, 1>>{});
}

// The rows' targets are offsets into `words`.
template <class F, class Source>
void reduce_by_tiles(void* words, const EntryRows& rows, const Source& source, Device& device) {
  const Tiling tiling(rows, rows.width / Source::kSize);
  device.launch_blocks(reduce_tiles<F, Source>, tiling.blocks.points,
                       static_cast<typename F::Acc*>(words), tiling, Targets(rows.entries, device),
                       source);
}

}  // namespace maskops::cuda
