#include "cpu/tile_scatter.h"

#include <bit>
#include <optional>

#include "cpu/accumulator.h"
#include "cpu/partition.h"

namespace maskops::cpu {
namespace {

// Each piece costs a pass over the cells, which more than two pieces must earn many times over.
int64_t pieces_for(int64_t entries, int64_t cells, int64_t width) {
  const int64_t worthwhile =
      std::max(std::min<int64_t>(entries / cells, 2), entries / (16 * cells));
  const int64_t pieces = std::min(worthwhile, entries * width / kTileUpdates);
  return int64_t(std::bit_floor(uint64_t(std::clamp<int64_t>(pieces, 1, 256))));
}

// A tile whose targets are numbered as cells.
class NumberedTile {
 public:
  NumberedTile(const TileScatter& scatter, const Indexed& tile)
      : scatter_(scatter),
        reducer_(scatter.reducer.any),
        out_(scatter.problem.out),
        cells_(tile, tile.has_rows()),
        walk_(cells_.numbered, tile.has_rows(), scatter.problem.updates.data),
        count_(cells_.offsets.count()),
        width_(walk_.rows().width),
        destination_{scatter.problem,          reducer_,         cells_.offsets, width_,
                     walk_.rows().target_step, scatter.pending_x} {
    walk_.pack_rows();
  }

  void prepare() const { destination_.prepare(0, count_); }

  void in_pieces(int64_t pieces, Pool pool) const {
    merge_pieces(0, count_, walk_.entries(), pieces, pool,
                 [&](int64_t begin, int64_t end, Accumulator& acc) { acc.add(walk_, begin, end); });
  }

  void by_buckets(Pool pool) const {
    const int shift = std::bit_width(uint64_t(kBlockBytes / (width_ * reducer_.acc_bytes)) | 1) - 1;
    const bool values_travel = width_ == 1 && !scatter_.whole_rows;
    const Partition partition(walk_, count_, shift, values_travel ? out_.item : 0, pool);
    const int64_t buckets = partition.buckets();
    const auto bucket_at = [&](int64_t number) {
      const int64_t first = number << shift, entries = partition.size(number);
      const int64_t cells = std::min(int64_t{1} << shift, count_ - first);
      // A large share of the updates would keep one thread busy long after the others.
      const bool hot =
          reducer_.merge && entries * std::min<int64_t>(buckets / 2, 64) > walk_.entries();
      return Bucket{partition, number,  first,
                    cells,     entries, hot ? pieces_for(entries, cells, width_) : 1};
    };

    const int64_t copied = scatter_.pending_x ? count_ * width_ * out_.item : 0;
    const int64_t bytes = copied + walk_.entries() * (2 * width_ * out_.item + 16);
    (bytes < 2 * kMinTaskBytes ? Pool() : pool).run(buckets, [&](int64_t number) {
      if (const Bucket bucket = bucket_at(number); bucket.pieces == 1) reduce(bucket, Pool());
    });
    for (int64_t number = 0; number < buckets; ++number) {
      if (const Bucket bucket = bucket_at(number); bucket.pieces > 1) reduce(bucket, pool);
    }
  }

 private:
  struct Bucket {
    const Partition& partition;
    int64_t number, first, cells, entries, pieces;
  };

  template <class Add>
  void merge_pieces(int64_t first, int64_t cells, int64_t entries, int64_t pieces, Pool pool,
                    Add add) const {
    std::vector<std::optional<Accumulator>> accs(pieces);
    pool.run(pieces, [&](int64_t i) {
      add(Pool::cut(entries, pieces, i), Pool::cut(entries, pieces, i + 1),
          accs[i].emplace(destination_, first, cells));
    });
    pool.for_ranges(cells, pieces * width_ * reducer_.acc_bytes, [&](int64_t begin, int64_t end) {
      for (int64_t i = 1; i < pieces; ++i) accs[0]->merge(*accs[i], begin, end);
      accs[0]->finish(begin, end);
    });
  }

  void reduce(const Bucket& bucket, Pool pool) const {
    const ReduceLoops& short_sums = scatter_.reducer.short_sums;
    const ReduceLoops& own =
        short_sums.in_place && bucket.entries <= kShortSum ? short_sums : reducer_;
    const bool in_place = own.in_place && bucket.pieces == 1;
    if (!in_place && bucket.entries * kSparse >= bucket.cells) {
      return merge_pieces(bucket.first, bucket.cells, bucket.entries, bucket.pieces, pool,
                          [&](int64_t begin, int64_t end, Accumulator& acc) {
                            bucket.partition.replay(bucket.number, begin, end,
                                                    [&](const Entries& block, const Rows& rows) {
                                                      acc.add(block, rows);
                                                    });
                          });
    }
    destination_.prepare(bucket.first, bucket.first + bucket.cells);
    if (bucket.entries == 0) return;
    if (in_place) {
      return replay_offsets(bucket, [&](const Entries& block, const Rows& rows) {
        own.accumulate.entries(out_.data, block, rows);
      });
    }
    SparseAccumulator acc(scatter_.problem, reducer_, bucket.entries, width_,
                          destination_.column_step);
    replay_offsets(bucket, [&](const Entries& block, const Rows& rows) { acc.add(block, rows); });
    acc.finish();
  }

  // Visits a bucket's entries with offsets in the result as their targets.
  template <class Visit>
  void replay_offsets(const Bucket& bucket, Visit visit) const {
    const Space& offsets = cells_.offsets;
    const int64_t first = offsets.offset(bucket.first, 0), step = offsets.inner_stride(0);
    bucket.partition.replay(bucket.number, 0, bucket.entries, [&](Entries block, Rows rows) {
      int64_t targets[kMostEntries];
      const std::span cells(block.targets, block.count);
      if (offsets.rank() <= 1) {
        std::ranges::transform(cells, targets, [=](int64_t cell) { return first + cell * step; });
      } else {
        std::ranges::transform(
            cells, targets, [&](int64_t cell) { return offsets.offset(bucket.first + cell, 0); });
      }
      block.targets = targets;
      rows.target_step = destination_.column_step;
      rows.target_scale = 1;
      rows.far_targets = !scatter_.pending_x;  // or prepare() has just brought them in
      visit(block, rows);
    });
  }

  const TileScatter& scatter_;
  const ReduceLoops& reducer_;
  const Array& out_;
  const Cells cells_;
  Walk walk_;
  const int64_t count_, width_;
  const Destination destination_;
};

}  // namespace

void TileScatter::run(Indexed tile, Pool pool) const {
  const ReduceLoops& loops = reducer.any;
  const bool by_rows = tile.has_rows();
  const int64_t updates = tile.space.count(), reach = tile.reach();
  const int64_t width = by_rows ? tile.space.inner_size() : 1;
  const int64_t table_bytes = reach * loops.acc_bytes;
  const bool narrow = width * problem.out.item < 64, sparse = updates * kSparse < reach;
  const bool fits = table_bytes <= (narrow ? kUncutScalarBytes : kUncutRowBytes);
  const int64_t pieces = loops.merge ? pieces_for(updates / width, reach / width, width) : 1;

  // A strip of a wide x falls into few cache sets, so it is better off in a table of its own.
  const bool is_strip = !by_rows && tile.space.inner_stride(Indexed::kTarget) != 0 &&
                        tile.indices.size() == 1 &&
                        tile.indices[0].stride >= 8 * tile.space.inner_size();
  const bool in_place = loops.in_place && !(is_strip && loops.merge && fits && !sparse) &&
                        (is_serial(updates) || (narrow && fits && pieces == 1));
  if (!in_place && !(sparse && updates <= 4 * kTileUpdates)) {
    const NumberedTile numbered(*this, tile);
    const bool whole =
        loops.merge && fits && !sparse && (pieces > 1 || table_bytes <= 2 * kUncutRowBytes);
    return whole ? numbered.in_pieces(pieces, pool) : numbered.by_buckets(pool);
  }

  if (pending_x) NumberedTile(*this, tile).prepare();
  const Walk walk(std::move(tile), by_rows, problem.updates.data);
  if (in_place) return walk.combine(loops.accumulate, problem.out.data, 0, walk.entries());
  SparseAccumulator acc(problem, loops, walk.entries(), width, walk.rows().target_step);
  walk.pairs(0, walk.entries(), [&](const Entries& block) { acc.add(block, walk.rows()); });
  acc.finish();
}

}  // namespace maskops::cpu
