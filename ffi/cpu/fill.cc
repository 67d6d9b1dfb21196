#include "common/masked.h"
#include "cpu/kernels.h"
#include "cpu/levels.h"
#include "cpu/writer.h"

namespace maskops::cpu {

void fill(const Call& call, Pool pool) {
  using enum FillProblem::Operand;
  const FillProblem problem(call);
  const Space& space = problem.space;
  const Array& out = problem.out;
  if (out.size == 0) return;
  if (out.data != problem.x.data) advise_huge_pages(out);
  const bool streams = out.data != problem.x.data && is_streamed(out);
  const auto fill_run = loops().mask(out.item).fill;
  pool.for_ranges(out.size, 2 * out.item, [&](int64_t begin, int64_t end) {
    const Writer writer(out, streams);
    space.for_each_run(begin, end, [&](int64_t point, int64_t n, auto offset_of) {
      const auto read = [&](const Array& array, int operand) {
        return Reader(array, offset_of(operand), space.inner_stride(operand) == 0);
      };
      const auto* mask = reinterpret_cast<const uint8_t*>(problem.mask.at(offset_of(kMask)));
      if (space.inner_stride(kMask) != 0) {
        const Reader x = read(problem.x, kX), value = read(problem.value, kValue);
        writer.write(out.at(point), n, [&](char* to, int64_t at, int64_t count) {
          fill_run(to, x.from(at), mask + at, value.from(at), count);
        });
      } else {
        writer.copy(*mask ? read(problem.value, kValue) : read(problem.x, kX), out.at(point), 0, n);
      }
    });
  });
}

}  // namespace maskops::cpu
