// A block puts the entries of one tile in an order in which those of each target are neighbours.
//
// Equal targets meet in a hash table in shared memory, which also counts them, and a scan of the
// counts gives each group its positions. The order within a group may change from run to run.
#pragma once

#include "cuda/walk.h"

namespace maskops::cuda {

inline constexpr int kMostDepth = 4;  // entries for each thread
inline constexpr int kMostTile = kMostDepth * kBlock;

// It lives in shared memory. Thread t owns the entries t, t + kBlock, and so on.
class Groups {
 public:
  struct alignas(4) Place {
    uint16_t entry, group_end;
  };

  // Each thread sets the targets of its first `depth` entries, of the tile that begins at `first`.
  MASKOPS_DEVICE void read_targets(const Targets& target_of, int64_t first, int64_t entries,
                                   int depth) {
    // Past the end the last entry is read again, which is cheaper than a branch.
    int64_t own[kMostDepth], found[kMostDepth];
#pragma unroll
    for (int k = 0; k < kMostDepth; ++k) {
      own[k] = smaller(first + smaller(k, depth - 1) * kBlock + threadIdx.x, entries - 1);
    }
    target_of(own, found);
#pragma unroll
    for (int k = 0; k < kMostDepth; ++k) {
      const int entry = k * kBlock + threadIdx.x;
      if (k < depth) targets[entry] = first + entry < entries ? found[k] : kDropped;
    }
  }

  // Every thread must call it, once it has set the targets of its first `depth` entries.
  MASKOPS_DEVICE void arrange(int depth) {
#pragma unroll
    for (int k = 0; k < kSlots / kBlock; ++k) slots_[k * kBlock + threadIdx.x] = 0;
    __syncthreads();
    Member members[kMostDepth];
#pragma unroll
    for (int k = 0; k < kMostDepth; ++k) {
      if (k < depth) members[k] = join(k * kBlock + threadIdx.x);
    }
    __syncthreads();

    // The first member of each group claims its positions.
    uint32_t sizes[kMostDepth], total = 0;
#pragma unroll
    for (int k = 0; k < kMostDepth; ++k) {
      total += sizes[k] = members[k].rank == 0 ? slots_[members[k].slot] >> 16 : 0;
    }
    uint32_t begin = sum_before(total);
#pragma unroll
    for (int k = 0; k < kMostDepth; ++k) {
      if (sizes[k]) slots_[members[k].slot] = begin | (begin + sizes[k]) << 16;
      begin += sizes[k];
    }
    if (threadIdx.x == kBlock - 1) count = begin;
    __syncthreads();

#pragma unroll
    for (int k = 0; k < kMostDepth; ++k) {
      if (members[k].rank < 0) continue;
      const uint32_t group = slots_[members[k].slot];
      places[(group & 0xffff) + members[k].rank] = {uint16_t(k * kBlock + threadIdx.x),
                                                    uint16_t(group >> 16)};
    }
    __syncthreads();
  }

  // Whether a position is in the same group as the one before.
  MASKOPS_DEVICE bool continues(int at) const { return at > 0 && places[at - 1].group_end > at; }

  int64_t targets[kMostTile];  // by entry, or kDropped
  Place places[kMostTile];     // by position
  int count;                   // of positions, which dropped entries do not get

 private:
  static constexpr int kSlotBits = 11, kSlots = 1 << kSlotBits;
  static_assert(kSlots >= 2 * kMostTile);

  struct Member {
    int slot = 0, rank = -1;
  };

  // Neighbours in a warp that share a target join as one, or sorted ids would queue for a slot.
  MASKOPS_DEVICE Member join(int entry) {
    const int lane = threadIdx.x % kWarp;
    const int64_t target = targets[entry];
    const bool leads = lane == 0 || targets[entry - 1] != target;
    const uint32_t leaders = __ballot_sync(kAllLanes, leads);
    uint32_t joined = 0;
    if (leads && target != kDropped) {
      const uint32_t later = leaders >> lane >> 1;
      joined = insert(entry, target, later ? __ffs(later) : kWarp - lane);
    }
    if (leaders != kAllLanes) {
      const int behind = __clz(leaders << (kWarp - 1 - lane));
      joined = __shfl_sync(kAllLanes, joined, lane - behind) + (behind << 16);
    }
    return {int(joined & 0xffff), target == kDropped ? -1 : int(joined >> 16)};
  }

  // Returns the slot in the low half, and in the high half the members that came earlier. A slot
  // holds one more than its first entry in the low half, and its members in the high half.
  MASKOPS_DEVICE uint32_t insert(int entry, int64_t target, uint32_t members) {
    for (uint32_t slot = hashed(target) >> (64 - kSlotBits);; slot = (slot + 1) % kSlots) {
      const uint32_t held = atomicCAS(slots_ + slot, 0u, (entry + 1) | members << 16);
      if (held == 0) return slot;
      if (targets[(held & 0xffff) - 1] == target) {
        return slot | (atomicAdd(slots_ + slot, members << 16) & 0xffff0000u);
      }
    }
  }

  uint32_t slots_[kSlots];
};

}  // namespace maskops::cuda
