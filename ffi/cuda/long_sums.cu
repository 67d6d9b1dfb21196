// Renumbers the targets of a sum so that none gets many terms, after which XLA's own scatter is
// accurate. A target keeps its first terms, and passes the rest, a batch at a time, to spare ones.
#include "cuda/groups.h"
#include "cuda/kernels.h"

namespace maskops::cuda {
namespace {

using Owner = unsigned long long;  // of a batch: its target, and below that which batch it is
constexpr Owner kUnowned = ~Owner{0};

struct Spares {
  // The batch of a target's term, which is claimed in a hash table by whichever term comes first.
  MASKOPS_DEVICE int64_t batch_of(int64_t target, uint32_t rank) const {
    const Owner wanted = Owner(target) << 32 | rank / (kept * lanes);
    for (int64_t at = __umul64hi(hashed(wanted), batches);; at = at + 1 < batches ? at + 1 : 0) {
      Owner owner = *static_cast<volatile Owner*>(owners + at);
      if (owner == kUnowned) owner = atomicCAS(owners + at, kUnowned, wanted);
      if (owner == kUnowned || owner == wanted) return at;
    }
  }

  MASKOPS_DEVICE int64_t operator()(int64_t target, uint32_t rank) const {
    return rank < kept ? target : first + batch_of(target, rank) * lanes + rank % lanes;
  }

  Owner* owners;
  int64_t first, batches;
  uint32_t kept, lanes;
};

MASKOPS_KERNEL renumber(int32_t* out, int64_t entries, uint32_t* counts, Spares spares,
                        MASKOPS_CONSTANT Targets targets) {
  __shared__ Groups groups;
  __shared__ uint32_t earlier[kMostTile];  // terms in other tiles, by a group's last position
  for (int64_t tile : block_share((entries + kMostTile - 1) / kMostTile)) {
    const int64_t first = tile * kMostTile;
    groups.read_targets(targets, first, entries, kMostDepth);
    for (int64_t own : within_block(smaller<int64_t>(entries - first, kMostTile))) {
      if (groups.targets[own] == kDropped) out[first + own] = kDropped;
    }
    groups.arrange(kMostDepth);
    for (int64_t at : within_block(groups.count)) {
      const auto [entry, end] = groups.places[at];
      if (groups.continues(at)) continue;
      earlier[end - 1] = atomicAdd(counts + groups.targets[entry], uint32_t(end - at));
    }
    __syncthreads();
    for (int64_t at : within_block(groups.count)) {
      const auto [entry, end] = groups.places[at];
      out[first + entry] = spares(groups.targets[entry], earlier[end - 1] + (end - 1 - at));
    }
    __syncthreads();
  }
}

}  // namespace

// (index) -> (targets, owners). A target below `kept` terms is itself, and -1 is dropped. The
// others count on from x's size: `lanes` for each batch, whose own target is its owner >> 32.
void split_long_sums(const Call& call, Device& device) {
  const IndicesProblem p(call, DType::kS32);
  const Array owners = call.result(1);
  const int64_t entries = p.out.size, cells = element_count(call.integers("x_shape"));
  const int64_t kept = call.integer("kept"), lanes = call.integer("lanes");
  require(kept > 0 && kept <= UINT16_MAX && lanes > 1 && lanes <= UINT16_MAX,
          "kept or lanes is out of range");
  require(owners.dtype == DType::kS64 && owners.size > entries / kept, "too few owners");
  require(std::max(entries, cells + owners.size * lanes) <= INT32_MAX, "too large for int32");

  uint32_t* counts = device.reserve<uint32_t>(cells);
  device.set_bytes(counts, 0, cells * sizeof(uint32_t));
  device.set_bytes(owners.data, 0xff, owners.size * owners.item);
  const Spares spares = {reinterpret_cast<Owner*>(owners.data), cells, owners.size, uint32_t(kept),
                         uint32_t(lanes)};
  device.launch_blocks(renumber, ceil_div(entries, kMostTile),
                       reinterpret_cast<int32_t*>(p.out.data), entries, counts, spares,
                       Targets(p.indexed, device));
}

}  // namespace maskops::cuda
