#include "common/masked.h"
#include "cpu/kernels.h"
#include "cpu/mask_runs.h"
#include "cpu/writer.h"

namespace maskops::cpu {

void fill(const Call& call, Pool pool) {
  const FillProblem p(call);
  const Array& out = p.out;
  if (out.size == 0) return;
  if (out.data != p.x.data) advise_huge_pages(out);
  const bool streams = out.data != p.x.data && is_streamed(out);
  const auto fill_run = loops().mask(out.item).fill;
  // Apart, so that a mask of short rows does not cut the runs of the others short.
  const Space cells = space_of(out.shape, 0, out.shape.size(), {&p.mask});
  const Space data = space_of(out.shape, 0, out.shape.size(), {&p.x, &p.value});
  const MaskRuns runs(cells, p.mask.data);
  pool.for_ranges(out.size, 2 * out.item, [&](int64_t begin, int64_t end) {
    const Writer writer(out, streams);
    data.for_each_run(begin, end, [&](int64_t first, int64_t length, auto offset_of) {
      const Reader x(p.x, offset_of(0), data.inner_stride(0) == 0);
      const Reader value(p.value, offset_of(1), data.inner_stride(1) == 0);
      const auto mixed = [&](int64_t cell, int64_t n, const uint8_t* mask) {
        writer.write(out.at(cell), n, [&](char* to, int64_t at, int64_t count) {
          const int64_t position = cell - first + at;
          fill_run(to, x.from(position), mask + at, value.from(position), count);
        });
      };
      runs.visit(first, first + length, mixed, [&](int64_t cell, int64_t n, bool selected) {
        writer.copy(selected ? value : x, out.at(cell), cell - first, n);
      });
    });
  });
}

}  // namespace maskops::cpu
