#include "cpu/walk.h"

#include "cpu/prefetch.h"

namespace maskops::cpu {

namespace {

// As many 4-byte elements as fill half of L2, and twice the largest shared cache.
constexpr int64_t kFarElements = 128 << 10, kLongElements = 16 << 20;
// As many as are likely to be left in the shared cache by whatever wrote them.
constexpr int64_t kCachedElements = 2 << 20;

// Whether all slabs have the same indices, as when a few columns are picked from many rows.
bool slabs_share_indices(const Indexed& indexed) {
  const Space& space = indexed.space;
  if (space.count() <= kMostEntries || indexed.indices.empty()) return false;
  for (int axis = 0; axis < space.rank() - ShortAxes::slab_rank(space); ++axis) {
    if (indexed.varies(axis)) return false;
  }
  return true;
}

void write_out(int64_t* __restrict out, ShortAxes::Pattern pattern, int64_t count) {
  for (int64_t i = 0; i < count; ++i) out[i] = pattern.first + pattern.steps[i];
}

}  // namespace

Walk::Walk(Indexed indexed, bool by_rows, const char* source)
    : indexed_(std::move(indexed)), rows_{source, 1, 1, 1, 1} {
  Space& space = indexed_.space;
  rows_.far_targets = indexed_.reachable_elements() > kFarElements;
  rows_.long_source = space.count() > kLongElements;
  rows_.is_cached = !rows_.far_targets && space.count() <= kCachedElements;
  if (by_rows) {
    rows_.width = space.inner_size();
    rows_.source_step = space.inner_stride(Indexed::kSource);
    rows_.target_step = space.inner_stride(Indexed::kTarget);
    space.pop();
  }
  const bool has_long_lines = has_lines() && space.inner_size() >= kLongLine;
  const bool shares = !has_long_lines && slabs_share_indices(indexed_);
  if (shares || ShortAxes::suits(space)) short_axes_.emplace(space);
  if (shares) share_indices();
}

void Walk::share_indices() {
  const auto [lowest, highest] = target_range();
  if (highest - lowest >= INT32_MAX) return;
  int64_t targets[kMostEntries];
  const int64_t count = short_axes_->pattern_length();
  decode_pattern(targets, 0, count);
  lowest_shared_ = lowest - indexed_.space.origin(Indexed::kTarget);
  shared_.resize(count);
  for (int64_t i = 0; i < count; ++i) shared_[i] = targets[i] < 0 ? -1 : targets[i] - lowest;
}

Ramp Walk::ramp(int64_t entry, int operand) const {
  const Space& space = indexed_.space;
  return {space.offset(entry, operand), space.inner_stride(operand, 1),
          space.inner_stride(operand)};
}

std::pair<int64_t, int64_t> Walk::target_range() const {
  const Space& space = indexed_.space;
  int64_t lowest = space.origin(Indexed::kTarget), highest = lowest;
  for (int axis = 0; axis < space.rank(); ++axis) {
    const int64_t extent = (space.size(axis) - 1) * space.stride(axis, Indexed::kTarget);
    (extent < 0 ? lowest : highest) += extent;
  }
  for (const IndexArray& index : indexed_.indices) highest += (index.bound - 1) * index.stride;
  return {lowest, highest};
}

void Walk::targets_at(std::span<const int64_t> entries, int64_t* targets) const {
  const Space& space = indexed_.space;
  const int64_t count = entries.size();
  int64_t offsets[kMostEntries];
  for (int64_t i = 0; i < count; ++i) targets[i] = space.offset(entries[i], Indexed::kTarget);
  for (size_t k = 0; k < indexed_.indices.size(); ++k) {
    for (int64_t i = 0; i < count; ++i) offsets[i] = space.offset(entries[i], Indexed::kIndex + k);
    add_index_at(k, 0, offsets, count, targets);
  }
}

bool Walk::add_index_at(size_t k, int64_t first, const int64_t* offsets, int64_t count,
                        int64_t* targets) const {
  const Array& index = indexed_.indices[k].values;
  alignas(64) char values[kMostEntries * sizeof(int64_t)];
  loops().gather(index.item, values, index.at(first), offsets, count, {nullptr, 1, 1, 1, 1});
  return add_index(k, values, 1, count, targets);
}

bool Walk::add_index(size_t k, const char* values, int64_t step, int64_t count,
                     int64_t* targets) const {
  const IndexArray& index = indexed_.indices[k];
  return loops().add_index(index.values.dtype, targets, 1, count,
                           {values, {0, 0, step}, index.bound, index.stride, index.wrap_by},
                           nullptr);
}

void Walk::combine(const Combine& loop, char* target, int64_t begin, int64_t end) const {
  // Lines that share their indices are taken several at a time, however short they are.
  if (loop.lines && has_lines() && (indexed_.space.inner_size() >= 8 || !shared_.empty())) {
    return lines(begin, end, end - begin,
                 [&](int64_t, const Lines& block) { loop.lines(target, block); });
  }
  raw_pairs(begin, end, [&](const Entries& block) { loop.entries(target, block, rows_); });
}

bool Walk::has_lines() const {
  return rows_.width == 1 && has_int32_line() && !ShortAxes::suits(indexed_.space);
}

bool Walk::has_int32_line() const {
  return indexed_.indices.size() == 1 && indexed_.indices[0].values.dtype == DType::kS32 &&
         indexed_.space.inner_stride(Indexed::kIndex) == 1;
}

Lines Walk::line(int64_t entry, int64_t rows, int64_t columns) const {
  return {rows,
          columns,
          index_block(entry, 0),
          ramp(entry, Indexed::kTarget),
          ramp(entry, Indexed::kSource),
          rows_.source};
}

Lines Walk::shared_line(int64_t entry, int64_t count) const {
  const IndexBlock index = {reinterpret_cast<const char*>(shared_.data()),
                            {short_axes_->place_in_slab(entry), 0, 1},
                            INT32_MAX,
                            1,
                            0,
                            indexed_.saw_bad_index};
  const int64_t slab = short_axes_->pattern(indexed_.space, entry, Indexed::kTarget).first;
  return {1,           count, index, {slab + lowest_shared_, 0, 0}, ramp(entry, Indexed::kSource),
          rows_.source};
}

std::optional<Entries> Walk::raw_block(int64_t entry, int64_t count) const {
  const bool is_shared = !shared_.empty() && short_axes_->is_even(Indexed::kSource);
  if (!is_shared &&
      (short_axes_ || !has_int32_line() || indexed_.space.inner_stride(Indexed::kTarget) != 0))
    return {};
  const Lines own = is_shared ? shared_line(entry, count) : line(entry, 1, count);
  const IndexBlock& index = own.index;
  const int32_t* indices = reinterpret_cast<const int32_t*>(index.data) + index.ramp.first;
  // Prefetches the next block's indices, as the hardware loses their stream between blocks.
  if (!is_shared && entry + 2 * count <= entries())
    prefetch_row(indices + count, count * sizeof(int32_t));
  const Extremes extremes =
      loops().extremes(DType::kS32, reinterpret_cast<const char*>(indices), count);
  if (extremes.lowest >= index.bound || extremes.highest < -index.wrap_by) {
    index.note_bad_index();
    return Entries{};
  }
  if (extremes.lowest < 0 || extremes.highest >= index.bound) return {};
  return Entries{nullptr,
                 nullptr,
                 own.source.first,
                 own.source.column_step,
                 count,
                 {indices, own.target.first, index.stride, int64_t(extremes.highest)}};
}

IndexBlock Walk::index_block(int64_t entry, size_t k) const {
  const IndexArray& index = indexed_.indices[k];
  return {index.values.data, ramp(entry, Indexed::kIndex + int(k)),
          index.bound,       index.stride,
          index.wrap_by,     indexed_.saw_bad_index};
}

bool Walk::decode(int64_t* targets, int64_t entry, int64_t rows, int64_t columns) const {
  if (!shared_.empty()) {  // which has noted any bad index
    const Lines own = shared_line(entry, columns);
    return loops().add_index(DType::kS32, targets, 1, columns, own.index, &own.target);
  }
  if (short_axes_) return decode_pattern(targets, entry, columns);
  const Ramp windows = ramp(entry, Indexed::kTarget);
  if (indexed_.indices.empty()) loops().ramp(targets, rows, columns, windows);
  bool dropped = false;
  for (size_t k = 0; k < indexed_.indices.size(); ++k) {
    dropped |= loops().add_index(indexed_.indices[k].values.dtype, targets, rows, columns,
                                 index_block(entry, k), k == 0 ? &windows : nullptr);
  }
  if (dropped) index_block(entry, 0).note_bad_index();
  return dropped;
}

bool Walk::decode_pattern(int64_t* targets, int64_t entry, int64_t count) const {
  write_out(targets, short_axes_->pattern(indexed_.space, entry, Indexed::kTarget), count);
  bool dropped = false;
  for (size_t k = 0; k < indexed_.indices.size(); ++k) {
    const int operand = Indexed::kIndex + int(k);
    const auto own = short_axes_->pattern(indexed_.space, entry, operand);
    const char* first = indexed_.indices[k].values.at(own.first + own.steps[0]);
    dropped |= short_axes_->is_even(operand)
                   ? add_index(k, first, indexed_.space.inner_stride(operand), count, targets)
                   : add_index_at(k, own.first, own.steps, count, targets);
  }
  if (dropped) index_block(entry, 0).note_bad_index();
  return dropped;
}

Entries Walk::pair_up(int64_t* targets, int64_t* sources, int64_t entry, int64_t rows,
                      int64_t columns) const {
  const Ramp from = ramp(entry, Indexed::kSource);
  Entries block = {targets, nullptr, from.first, from.column_step, rows * columns};
  const bool dropped = decode(targets, entry, rows, columns);
  if (short_axes_ && !short_axes_->is_even(Indexed::kSource)) {
    write_out(sources, short_axes_->pattern(indexed_.space, entry, Indexed::kSource), columns);
    block.sources = sources;
  } else if (rows > 1 && from.row_step != columns * from.column_step) {
    loops().ramp(sources, rows, columns, from);
    block.sources = sources;
  }
  if (!dropped) return block;
  return {targets, sources, 0, 0, loops().keep_within(block, 0, INT64_MAX, targets, sources)};
}

}  // namespace maskops::cpu
