// Each problem is cut into chunks; the sums of the chunks' counts give each its place in the list.
#include <numeric>

#include "common/masked.h"
#include "cpu/kernels.h"
#include "cpu/levels.h"
#include "cpu/memory.h"

namespace maskops::cpu {
namespace {

constexpr int64_t kBlock = 2048;  // counts that are added up before the total is looked at
constexpr int kStored = 8;        // copies of a number that are written whatever its count

int64_t total_of(const uint8_t* mask, int64_t n, int64_t) { return loops().count(mask, n); }

template <class Count>
int64_t total_of(const Count* counts, int64_t n, int64_t most) {
  int64_t total = 0;
  for (int64_t i = 0; i < n && total < most; i += kBlock) {
    const Count limit = Count(std::min<int64_t>(most, std::numeric_limits<Count>::max()));
    for (int64_t k = i; k < std::min(n, i + kBlock); ++k) {
      total += std::min(std::max<Count>(counts[k], 0), limit);
    }
  }
  return std::min(total, most);
}

// These fill [out, end) from the cells [first, last).
template <class Number>
void list(const uint8_t* mask, int64_t first, int64_t last, Number* out, Number* end) {
  loops()
      .mask(sizeof(Number))
      .list(first, mask + first, last - first, reinterpret_cast<char*>(out), end - out);
}

template <class Count, class Number>
void list(const Count* counts, int64_t first, int64_t last, Number* out, Number* end) {
  for (int64_t cell = first; cell < last; ++cell) {
    const int64_t count = std::max<Count>(counts[cell], 0);
    // The next cell overwrites the surplus, and short counts take no branch that depends on them.
    if (count <= kStored && end - out >= kStored) [[likely]] {
      std::fill_n(out, kStored, Number(cell));
      out += count;
    } else {
      out = std::fill_n(out, std::min(count, end - out), Number(cell));
    }
  }
}

template <class Count, class Number>
void list_all(const ListCellsProblem& p, Pool pool) {
  const int64_t bytes = p.cells * sizeof(Count) + p.length * sizeof(Number);
  // More cannot be reported, and a block of such counts cannot overflow.
  const int64_t most =
      std::min<int64_t>(std::numeric_limits<Number>::max(), INT64_MAX / 4 / kBlock);
  pool.for_problems(p.totals.size, bytes + 64, [&](int64_t problem, Pool pool) {
    const auto* counts = reinterpret_cast<const Count*>(p.counts.at(problem * p.cells));
    auto* out = reinterpret_cast<Number*>(p.numbers.at(problem * p.length));
    const int64_t chunks = pool.tasks_for(bytes);
    const auto edge = [&](int64_t chunk) { return Pool::cut(p.cells, chunks, chunk); };
    std::vector<int64_t> starts(chunks + 1);
    pool.run(chunks, [&](int64_t i) {
      starts[i + 1] = total_of(counts + edge(i), edge(i + 1) - edge(i), most);
    });
    for (int64_t i = 0; i < chunks; ++i) starts[i + 1] = std::min(starts[i] + starts[i + 1], most);
    reinterpret_cast<Number*>(p.totals.data)[problem] = Number(starts.back());

    const auto place = [&](int64_t chunk) { return out + std::min(starts[chunk], p.length); };
    pool.run(chunks,
             [&](int64_t i) { list(counts, edge(i), edge(i + 1), place(i), place(i + 1)); });
    pool.for_ranges(out + p.length - place(chunks), sizeof(Number),
                    [&](int64_t begin, int64_t end) {
                      std::fill(place(chunks) + begin, place(chunks) + end, Number(p.cells));
                    });
  });
}

}  // namespace

void list_cells(const Call& call, Pool pool) {
  const ListCellsProblem p(call);
  advise_huge_pages(p.numbers);
  const auto with = [&]<class Number>(Tag<Number>) {
    p.counts.dtype == DType::kBool ? list_all<uint8_t, Number>(p, pool)
                                   : list_all<Number, Number>(p, pool);
  };
  p.numbers.dtype == DType::kS32 ? with(Tag<int32_t>{}) : with(Tag<int64_t>{});
}

}  // namespace maskops::cpu
