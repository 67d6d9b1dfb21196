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

// Whether finding the touched cells by hashing costs less than sweeping them all.
bool is_sparse(int64_t entries, int64_t cells, int64_t width) {
  constexpr int64_t kHashCost = 12;  // in elements swept
  return entries * (kSparse * width + kHashCost) < cells * width;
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

  void by_last_writers(Pool pool) const {
    const int64_t entries = walk_.entries();
    const int64_t pieces = std::min(pieces_for(entries, count_, 1), pool.size());
    const int64_t pitch = count_ + 8;  // a cache line apart
    const Scratch<int64_t> last(pieces * pitch);
    pool.run(pieces, [&](int64_t piece) {
      int64_t* own = &last[piece * pitch];
      std::fill_n(own, count_, -1);
      walk_.pairs(Pool::cut(entries, pieces, piece), Pool::cut(entries, pieces, piece + 1),
                  [own](const Entries block) {
                    for (int64_t i = 0; i < block.count; ++i)
                      own[block.targets[i]] = source_of(block, i);
                  });
    });
    pool.for_ranges(count_, 3 * width_ * out_.item + 8 * pieces, [&](int64_t begin, int64_t end) {
      int64_t cells[kMostEntries], sources[kMostEntries];
      for (int64_t stop; begin < end; begin = stop) {
        stop = std::min(begin + kMostEntries, end);
        destination_.prepare(begin, stop);
        int64_t n = 0;
        for (int64_t cell = begin; cell < stop; ++cell) {
          int64_t piece = pieces - 1;
          while (piece > 0 && last[piece * pitch + cell] < 0) --piece;
          cells[n] = cell;
          sources[n] = last[piece * pitch + cell];
          n += sources[n] >= 0;
        }
        at_offsets(0, {cells, sources, 0, 0, n}, walk_.rows(), in_place(reducer_));
      }
    });
  }

  // Without `splits_hot`, each cell's updates are combined strictly in order.
  void by_buckets(bool splits_hot, Pool pool) const {
    const int shift = std::bit_width(uint64_t(kBlockBytes / (width_ * reducer_.acc_bytes)) | 1) - 1;
    const bool values_travel = width_ == 1 && !scatter_.whole_rows;
    const Partition partition(walk_, count_, shift, values_travel ? out_.item : 0, pool);
    const int64_t buckets = partition.buckets();
    const auto bucket_at = [&](int64_t number) {
      const int64_t first = number << shift, entries = partition.size(number);
      const int64_t cells = std::min(int64_t{1} << shift, count_ - first);
      // A large share of the updates would keep one thread busy long after the others.
      const bool hot = splits_hot && entries * std::min<int64_t>(buckets / 2, 64) > walk_.entries();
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

  Partition::Visit in_place(const ReduceLoops& loops) const {
    return [this, &loops](const Entries& block, const Rows& rows) {
      loops.accumulate.entries(out_.data, block, rows);
    };
  }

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
    const auto is_short = [&] {
      return bucket.entries <= kShortSum ||
             (width_ > 1 &&
              bucket.partition.most_duplicates(bucket.number, bucket.cells) <= kShortSum);
    };
    const bool narrower = short_sums.in_place && !scatter_.short_sums && bucket.pieces == 1;
    const ReduceLoops& own = narrower && is_short() ? short_sums : reducer_;
    const bool direct = own.in_place && bucket.pieces == 1;
    if (!direct && !is_sparse(bucket.entries, bucket.cells, width_)) {
      return merge_pieces(bucket.first, bucket.cells, bucket.entries, bucket.pieces, pool,
                          [&](int64_t begin, int64_t end, Accumulator& acc) {
                            bucket.partition.replay(bucket.number, begin, end,
                                                    [&](const Entries& block, Rows rows) {
                                                      rows.far_targets = false;
                                                      acc.add(block, rows);
                                                    });
                          });
    }
    destination_.prepare(bucket.first, bucket.first + bucket.cells);
    if (bucket.entries == 0) return;
    if (direct) return replay_offsets(bucket, in_place(own));
    SparseAccumulator acc(scatter_.problem, reducer_, bucket.entries, width_,
                          destination_.column_step);
    replay_offsets(bucket, [&](const Entries& block, const Rows& rows) { acc.add(block, rows); });
    acc.finish();
  }

  void replay_offsets(const Bucket& bucket, const Partition::Visit& visit) const {
    bucket.partition.replay(bucket.number, 0, bucket.entries,
                            [&](const Entries& block, const Rows& rows) {
                              at_offsets(bucket.first, block, rows, visit);
                            });
  }

  // Visits entries whose cells count from `first_cell`, with offsets in the result as their
  // targets.
  void at_offsets(int64_t first_cell, Entries block, Rows rows,
                  const Partition::Visit& visit) const {
    const Space& offsets = cells_.offsets;
    const int64_t first = offsets.offset(first_cell, 0), step = offsets.inner_stride(0);
    int64_t targets[kMostEntries];
    const std::span cells(block.targets, block.count);
    if (offsets.rank() <= 1) {
      std::ranges::transform(cells, targets, [=](int64_t cell) { return first + cell * step; });
    } else {
      std::ranges::transform(cells, targets,
                             [&](int64_t cell) { return offsets.offset(first_cell + cell, 0); });
    }
    block.targets = targets;
    rows.target_step = destination_.column_step;
    rows.target_scale = 1;
    rows.far_targets = !scatter_.pending_x;  // or prepare() has just brought them in
    visit(block, rows);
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
  const bool narrow = width * problem.out.item < 64;
  const bool sparse =
      loops.in_place ? updates * kSparse < reach : is_sparse(updates / width, reach / width, width);
  const bool fits = table_bytes <= (narrow ? kCachedBytes : kUncutRowBytes);
  const int64_t pieces = loops.merge ? pieces_for(updates / width, reach / width, width) : 1;

  // A strip of a wide x falls into few cache sets, so it is better off in a table of its own.
  const bool is_strip = !by_rows && tile.space.inner_stride(Indexed::kTarget) != 0 &&
                        tile.indices.size() == 1 &&
                        tile.indices[0].stride >= 8 * tile.space.inner_size();
  if (by_rows && problem.reduce == Reduce::kAssign && updates >= 2 * reach) {
    return NumberedTile(*this, tile).by_last_writers(pool);
  }
  // Scattered single elements miss the cache either way, so buckets only bring threads, and need
  // more than two to pay. Where either way may be taken, both must round alike.
  const bool rounds = problem.out.dtype >= DType::kFloat8 &&
                      (problem.reduce == Reduce::kSum || problem.reduce == Reduce::kProd);
  const bool may_stream =
      loops.in_place && !by_rows && !whole_rows && sparse && (short_sums || !rounds);
  const bool whole =
      loops.merge && fits && !sparse && (pieces > 1 || table_bytes <= 2 * kUncutRowBytes);
  const bool in_place =
      loops.in_place && !(is_strip && loops.merge && fits && !sparse) &&
      (is_serial(updates) || (narrow && fits && pieces == 1) || (may_stream && pool.size() <= 2));
  if (!in_place && !(sparse && updates <= 4 * kTileUpdates)) {
    const NumberedTile numbered(*this, tile);
    if (whole) return numbered.in_pieces(pieces, pool);
    return numbered.by_buckets(loops.merge && !(may_stream && rounds), pool);
  }

  if (pending_x) NumberedTile(*this, tile).prepare();
  const Walk walk(std::move(tile), by_rows, problem.updates.data);
  if (in_place) return walk.combine(loops.accumulate, problem.out.data, 0, walk.entries());
  SparseAccumulator acc(problem, loops, walk.entries(), width, walk.rows().target_step);
  walk.pairs(0, walk.entries(), [&](const Entries& block) { acc.add(block, walk.rows()); });
  acc.finish();
}

}  // namespace maskops::cpu
