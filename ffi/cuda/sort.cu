#include <cub/device/device_radix_sort.cuh>

#include "cuda/sort.h"

namespace maskops::cuda {
namespace {

// CUB needs a device to say how much scratch it wants, so this is a bound. Beside a copy of the
// pairs it keeps 1 KiB for each tile of more than 1024, and at most 17 KiB for each 2^28.
int64_t scratch_bound(int64_t count, int64_t item) { return (2 * item + 2) * count + (64 << 10); }

template <class T>
void sort_as(Pairs from, Pairs to, int64_t count, int bits, Device& device) {
  const size_t reserved = scratch_bound(count, sizeof(T));
  char* scratch = device.reserve<char>(reserved);
  if (device.is_dry_run()) return;
  size_t bytes = 0;
  const auto sort = [&](void* scratch) {
    return cub::DeviceRadixSort::SortPairs(
        scratch, bytes, static_cast<const T*>(from.keys.data), static_cast<T*>(to.keys.data),
        static_cast<const T*>(from.values.data), static_cast<T*>(to.values.data), T(count), 0, bits,
        device.stream());
  };
  // Asked first, since CUB does not always report scratch that is too small.
  succeed(sort(nullptr), "sizing a sort");
  require(bytes <= reserved, "the sort needs more scratch than was reserved");
  succeed(sort(scratch), "sorting");
}

}  // namespace

void sort_pairs(Pairs from, Pairs to, int64_t count, int bits, Device& device) {
  (to.keys.wide ? sort_as<uint64_t> : sort_as<uint32_t>)(from, to, count, bits, device);
}

}  // namespace maskops::cuda
