#include "cpu/gather.h"

#include "cpu/check.h"
#include "cpu/kernels.h"
#include "cpu/plan.h"
#include "cpu/tiles.h"
#include "cpu/walk.h"
#include "cpu/writer.h"

namespace maskops::cpu {
namespace {

// Where each column of a large x is read many times, a strip of columns at a time stays in cache.
bool try_strips(const GatherProblem& p, Pool pool) {
  constexpr int64_t kLargeBytes = 4 << 20;
  const Space& space = p.indexed.space;
  const int64_t strip = 256 / p.out.item, reach = p.indexed.reachable_elements();
  const bool lone_column = space.inner_size() % strip == 1;  // its strip would have no lines
  if (p.indexed.indices.size() != 1 || space.inner_stride(Indexed::kTarget) != 1 ||
      space.inner_size() < 4 * strip || lone_column || 2 * space.count() < reach ||
      p.indexed.indices[0].bound * space.inner_size() * p.out.item <= kLargeBytes ||
      !Walk(p.indexed, false, nullptr).has_lines()) {
    return false;
  }
  const Tiles tiles(p.indexed, reach, strip);
  pool.run(tiles.count(), [&](int64_t i) {
    const Walk walk(tiles[i], false, nullptr);
    walk.lines(0, walk.entries(), walk.entries(), [&](int64_t, const Lines& lines) {
      loops().gather_lines(p.out.item, p.out.data, p.x.data, lines);
    });
  });
  return true;
}

// Covers the result with write(stretch, where its elements go).
template <class Write>
void write_stretches(const Indexed& indexed, const Array& out, Pool pool, Write write) {
  // Narrower rows take longer to look up than to write.
  const bool streams = indexed.has_rows() &&
                       indexed.space.inner_size() * out.item >= kWideRowBytes && is_streamed(out);
  static_assert(Stretch::kStagedBytes <= Writer::kStagedBytes);
  for_stretches(indexed, out.item, streams, pool, [&](const Stretch& stretch) {
    Writer(out, streams)
        .write(out.at(stretch.first), stretch.size(),
               [&](char* to, int64_t, int64_t) { write(stretch, to); });
  });
}

}  // namespace

void Stretch::read(const Array& x, void* out) const {
  if (lines) return loops().gather_lines(x.item, static_cast<char*>(out), x.data, *lines);
  loops().gather(x.item, static_cast<char*>(out), x.data, targets, count, rows);
}

void for_stretches(const Indexed& indexed, int64_t item, bool staged, Pool pool,
                   const std::function<void(const Stretch&)>& visit) {
  if (indexed.space.count() == 0) return;
  const Walk walk(indexed, indexed.has_rows(), nullptr);
  const int64_t width = walk.rows().width, step = walk.rows().target_step;
  const int64_t most = (staged ? Stretch::kStagedBytes : kMinTaskBytes) / item;
  if (width <= most) {
    const int64_t rows = staged ? most / width : kMostEntries;
    // A random read costs more than the bytes that it brings.
    return pool.for_ranges(walk.entries(), 2 * width * item + 16, [&](int64_t begin, int64_t end) {
      // Short lines go through lists of targets instead, which overlap more cache misses.
      if (walk.has_lines() && indexed.space.inner_size() >= kLongLine) {
        return walk.lines(begin, end, most, [&](int64_t entry, Lines lines) {
          lines.source = {0, lines.columns, 1};
          visit({entry, nullptr, lines.rows * lines.columns, walk.rows(), &lines});
        });
      }
      walk.targets(begin, end, [&](int64_t entry, const int64_t* targets, int64_t count) {
        for (int64_t i = 0; i < count; i += rows) {
          const int64_t own = std::min(rows, count - i);
          visit({(entry + i) * width, targets + i, own, walk.rows(), nullptr, count - i - own});
        }
      });
    });
  }
  const int64_t parts = ceil_div(width, most);
  pool.for_ranges(walk.entries() * parts, most * item, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      const int64_t entry = i / parts, column = i % parts * most;
      walk.targets(entry, entry + 1, [&](int64_t, const int64_t* row, int64_t) {
        const int64_t target = *row + column * step;
        RowLayout part = walk.rows();
        part.width = std::min(most, width - column);
        visit({entry * width + column, &target, 1, part});
      });
    }
  });
}

void gather(const Call& call, Pool pool) {
  GatherProblem p(call);
  advise_huge_pages(p.out);
  with_own_check(call, p.indexed, pool, [&] {
    if (try_strips(p, pool)) return;
    write_stretches(p.indexed, p.out, pool,
                    [&](const Stretch& stretch, char* to) { stretch.read(p.x, to); });
  });
}

void gather_ties(const Call& call, Pool pool) {
  const GatherTiesProblem p(call);
  advise_huge_pages(p.out);
  // Rows that fill a vector need not be copied first, so their cache misses overlap the stream.
  constexpr int64_t kLeastUncopiedWidth = 16;
  const Space& space = p.indexed.space;
  if (p.indexed.has_rows() && space.inner_stride(Indexed::kTarget) == 1 &&
      space.inner_size() >= kLeastUncopiedWidth) {
    return write_stretches(p.indexed, p.out, pool, [&](const Stretch& stretch, char* to) {
      loops().keep_tied_rows(p.out.dtype, to, p.shares.data, p.best.data,
                             p.updates.at(stretch.first), stretch.targets, stretch.count,
                             stretch.following, stretch.rows.width);
    });
  }
  for_stretches(p.indexed, p.out.item, true, pool, [&](const Stretch& stretch) {
    alignas(64) char shares[Stretch::kStagedBytes], best[Stretch::kStagedBytes];
    stretch.read(p.shares, shares);
    stretch.read(p.best, best);
    loops().keep_ties(p.out.dtype, p.out.at(stretch.first), shares, best,
                      p.updates.at(stretch.first), stretch.size());
  });
}

}  // namespace maskops::cpu
