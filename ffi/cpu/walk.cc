#include "cpu/walk.h"

namespace maskops::cpu {

Walk::Walk(Indexed indexed, bool by_rows, const char* source)
    : indexed_(std::move(indexed)), rows_{source, 1, 1, 1, 1} {
  Space& space = indexed_.space;
  if (!by_rows) return;
  rows_ = {source,
           space.inner_size(),
           space.inner_stride(Indexed::kSource),
           space.inner_stride(Indexed::kTarget),
           1,
           indexed_.reach() > (128 << 10)};
  space.pop();
}

Ramp Walk::ramp(int64_t entry, int operand) const {
  const Space& space = indexed_.space;
  return {space.offset(entry, operand), space.inner_stride(operand, 1),
          space.inner_stride(operand)};
}

void Walk::combine(const Combine& loop, char* target, int64_t begin, int64_t end) const {
  if (loop.lines && has_lines() && indexed_.space.inner_size() >= 8) {
    return lines(begin, end, end - begin,
                 [&](int64_t, const Lines& block) { loop.lines(target, block); });
  }
  pairs(begin, end, [&](const Entries& block) { loop.entries(target, block, rows_); });
}

bool Walk::has_lines() const {
  return rows_.width == 1 && indexed_.indices.size() == 1 &&
         indexed_.indices[0].values.dtype == DType::kS32 &&
         indexed_.space.inner_stride(Indexed::kIndex) == 1;
}

IndexBlock Walk::index_block(int64_t entry, size_t k) const {
  const IndexArray& index = indexed_.indices[k];
  return {index.values.data, ramp(entry, Indexed::kIndex + int(k)),
          index.bound,       index.stride,
          indexed_.wrap,     indexed_.saw_bad_index};
}

bool Walk::decode(int64_t* targets, int64_t entry, int64_t rows, int64_t columns) const {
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

Entries Walk::pair_up(int64_t* targets, int64_t* sources, int64_t entry, int64_t rows,
                      int64_t columns) const {
  const Ramp from = ramp(entry, Indexed::kSource);
  const int64_t count = rows * columns;
  const bool dropped = decode(targets, entry, rows, columns);
  if (!dropped && (rows == 1 || from.row_step == columns * from.column_step)) {
    return {targets, nullptr, from.first, from.column_step, count};
  }
  loops().ramp(sources, rows, columns, from);
  int64_t kept = dropped ? 0 : count;
  for (int64_t i = kept; i < count; ++i) {
    const int64_t target = targets[i];
    targets[kept] = target;
    sources[kept] = sources[i];
    kept += target >= 0;
  }
  return {targets, sources, 0, 0, kept};
}

}  // namespace maskops::cpu
