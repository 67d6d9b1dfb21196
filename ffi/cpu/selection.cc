// expand, compress and count. Each problem is cut into chunks; the chunks' counts of selected cells
// give each its place in the packed array.
#include <atomic>
#include <numeric>

#include "common/masked.h"
#include "cpu/kernels.h"
#include "cpu/levels.h"
#include "cpu/mask_runs.h"
#include "cpu/writer.h"

namespace maskops::cpu {
namespace {

using enum Selection::Operand;

MaskRuns runs_of(const Selection& selection, int64_t problem) {
  return {selection.cells, selection.mask.at(selection.batch.offset(problem, kMask))};
}

// Calls move(problem, runs, begin, end, first, last) for each chunk of cells [begin, end), whose
// selected cells pair with packed elements from `first` on; `last` is where the next chunk's begin.
// The result is where the chunk stopped, and done(problem, used) gets that of the final one.
template <class Move, class Done>
void for_each_chunk(const Selection& selection, Pool pool, Move move, Done done) {
  const int64_t cells = selection.cells.count(), bytes = cells * (2 * selection.x.item + 1);
  pool.for_problems(selection.batch.count(), bytes + 64, [&](int64_t problem, Pool pool) {
    const MaskRuns runs = runs_of(selection, problem);
    const int64_t chunks = pool.tasks_for(bytes);
    if (chunks == 1) return done(problem, move(problem, runs, 0, cells, 0, selection.length), pool);

    const auto edge = [&](int64_t chunk) {
      return chunk == chunks ? cells : Pool::cut(cells, chunks, chunk) & -kGroup;
    };
    std::vector<int64_t> starts(chunks + 1);
    pool.run(chunks, [&](int64_t i) { starts[i + 1] = runs.count(edge(i), edge(i + 1)); });
    std::partial_sum(starts.begin(), starts.end(), starts.begin());
    for (int64_t& start : starts) start = std::min(start, selection.length);
    pool.run(chunks, [&](int64_t i) {
      move(problem, runs, edge(i), edge(i + 1), starts[i], starts[i + 1]);
    });
    done(problem, starts.back(), pool);
  });
}

}  // namespace

void expand(const Call& call, Pool pool) {
  const ExpandProblem p(call);
  if (p.out.size == 0) return;
  if (p.out.data != p.x.data) advise_huge_pages(p.out);
  const bool streams = p.out.data != p.x.data && is_streamed(p.out);
  const auto expand_run = loops().mask(p.out.item).expand;
  const int64_t cells = p.cells.count(), item = p.out.item;
  const auto move = [&](int64_t problem, const MaskRuns& runs, int64_t begin, int64_t end,
                        int64_t used, int64_t) {
    const Reader x(p.x, p.batch.offset(problem, kX), p.x_repeats);
    const Reader source(p.packed, p.batch.offset(problem, kPacked), p.packed.shape.back() == 1);
    const Writer writer(p.out, streams);
    char* out = p.out.at(problem * cells);
    runs.visit(
        begin, end,
        [&](int64_t cell, int64_t n, const uint8_t* mask) {
          writer.write(out + cell * item, n, [&](char* to, int64_t at, int64_t count) {
            used += expand_run(to, x.from(cell + at), mask + at, count, source.from(used),
                               p.length - used);
          });
        },
        [&](int64_t cell, int64_t n, bool selected) {
          const int64_t taken = selected ? std::min(n, p.length - used) : 0;
          if (taken > 0) writer.copy(source, out + cell * item, used, taken);
          if (taken < n) writer.copy(x, out + (cell + taken) * item, cell + taken, n - taken);
          used += taken;
        });
    return used;
  };
  for_each_chunk(p, pool, move, [](int64_t, int64_t, Pool) {});
}

void compress(const Call& call, Pool pool) {
  const CompressProblem p(call);
  if (p.packed.size == 0) return;
  advise_huge_pages(p.packed);
  const bool streams = p.cells.inner_stride(kMask) == 0 && is_streamed(p.packed);
  const auto compress_run = loops().mask(p.packed.item).compress;
  const int64_t item = p.packed.item;
  const auto move = [&](int64_t problem, const MaskRuns& runs, int64_t begin, int64_t end,
                        int64_t used, int64_t last) {
    if (used == last || begin == end) return used;
    const Reader x(p.x, p.batch.offset(problem, kX), p.x_repeats);
    const Writer writer(p.packed, streams);
    char* out = p.packed.at(problem * p.length);
    runs.visit(
        begin, end,
        [&](int64_t cell, int64_t n, const uint8_t* mask) {
          used += compress_run(x.from(cell), mask, n, out + used * item, last - used);
        },
        [&](int64_t cell, int64_t n, bool selected) {
          const int64_t taken = selected ? std::min(n, last - used) : 0;
          if (taken > 0) writer.copy(x, out + used * item, cell, taken);
          used += taken;
        });
    return used;
  };
  for_each_chunk(p, pool, move, [&](int64_t problem, int64_t used, Pool pool) {
    pool.for_ranges(p.length - used, item, [&](int64_t begin, int64_t end) {
      memset(p.packed.at(problem * p.length + used + begin), 0, (end - begin) * item);
    });
  });
}

void count(const Call& call, Pool pool) {
  const CountProblem p(call);
  // Reading alone is quick, so a unit of work is several bytes.
  constexpr int64_t kUnit = 4;
  const int64_t units = ceil_div(p.cells, kUnit);
  pool.for_problems(p.counts.size, units + 8, [&](int64_t problem, Pool pool) {
    const auto* mask = reinterpret_cast<const uint8_t*>(p.mask.at(problem * p.cells));
    std::atomic<int64_t> total = 0;
    pool.for_ranges(units, 1, [&](int64_t begin, int64_t end) {
      total += loops().count(mask + begin * kUnit, std::min(end * kUnit, p.cells) - begin * kUnit);
    });
    visit_integer(p.counts.dtype, [&]<class T>(Tag<T>) {
      reinterpret_cast<T*>(p.counts.data)[problem] = T(total);
    });
  });
}

}  // namespace maskops::cpu
