// A hash table holds each target's latest entry so far. When two entries for one target meet, the
// earlier is marked, so one pass is enough, and its cost never follows the size of x.
#include "cuda/kernels.h"
#include "cuda/superseded.h"

namespace maskops::cuda {
namespace {

// A slot is 0, or one more than an entry. Once taken it serves that entry's target alone.
template <class Slot>
MASKOPS_KERNEL mark(bool* flags, int64_t entries, Slot* table, uint64_t slots,
                    MASKOPS_CONSTANT Targets targets) {
  for (int64_t turn : thread_share(entries)) {
    // Last entries first, so that most entries for a busy target find a later one and need no
    // atomic.
    const Slot own = entries - turn;
    flags[own - 1] = false;
    const int64_t target = targets(own - 1);
    if (target == kDropped) continue;
    __threadfence();  // another thread may set the flag as soon as this entry is in the table
    for (uint64_t at = __umul64hi(hashed(target), slots);; at = at + 1 < slots ? at + 1 : 0) {
      Slot other = *static_cast<volatile Slot*>(table + at);
      if (other == 0) other = atomicCAS(table + at, Slot{0}, own);
      if (other == 0) break;
      if (targets(other - 1) != target) continue;
      if (other < own) other = atomicMax(table + at, own);
      __threadfence();
      flags[smaller(other, own) - 1] = true;
      break;
    }
  }
}

template <class Slot>
void mark_with(const Indexed& entries, bool* flags, Device& device) {
  const int64_t count = entries.space.count(),
                slots = 2 * std::min(count, entries.reachable_elements()) + 1;
  Slot* table = device.reserve<Slot>(slots);
  device.set_bytes(table, 0, slots * sizeof(Slot));
  device.launch(mark<Slot>, count, flags, count, table, slots, Targets(entries, device));
}

}  // namespace

void mark_superseded(const Indexed& entries, bool* flags, Device& device) {
  const bool wide = entries.space.count() > UINT32_MAX;
  (wide ? mark_with<unsigned long long> : mark_with<unsigned>)(entries, flags, device);
}

void superseded(const Call& call, Device& device) {
  const IndicesProblem p(call, DType::kBool);
  mark_superseded(p.indexed, reinterpret_cast<bool*>(p.out.data), device);
}

}  // namespace maskops::cuda
