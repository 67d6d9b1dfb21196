#include "cuda/elements.h"
#include "cuda/memory.h"

namespace maskops::cuda {
namespace {

// Repeats the element at `source`, or `constant` if there is none.
template <class P, class T = typename P::Element>
MASKOPS_KERNEL repeat(T* out, int64_t count, const T* source, T constant) {
  const T value = source ? *source : constant;
  const int64_t packs = count / P::kSize, rest = packs * P::kSize;
  for (int64_t pack : thread_share(packs)) P::of(value).store(out, pack * P::kSize);
  for (int64_t at : thread_share(count - rest)) out[rest + at] = value;
}

void repeat_all(void* out, int64_t item, int64_t count, const void* source, Bytes16 bits,
                Device& device) {
  visit_width(item, [&]<class T>(Tag<T>) {
    T constant;
    memcpy(&constant, &bits, sizeof(T));
    visit_pack<T>(alignment_of(out) == kWidest, [&]<class P>(Tag<P>) {
      device.launch(repeat<P>, ceil_div(count, P::kSize), static_cast<T*>(out), count,
                    static_cast<const T*>(source), constant);
    });
  });
}

}  // namespace

void copy_all(const Array& x, const Array& out, Device& device) {
  if (x.size != out.size) return repeat_all(out.data, out.item, out.size, x.data, {}, device);
  if (x.data != out.data) device.copy(out.data, x.data, out.size * out.item);
}

void set_all(void* data, int64_t item, int64_t count, uint64_t bits, Device& device) {
  repeat_all(data, item, count, nullptr, {bits, 0}, device);
}

void enqueue_something(Device& device) {
  if (!device.has_enqueued()) device.launch_blocks(do_nothing, 1);
}

}  // namespace maskops::cuda
