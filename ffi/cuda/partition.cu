#include <bit>

#include "cuda/kernels.h"
#include "cuda/partition.h"

namespace maskops::cuda {
namespace {

constexpr int64_t kSparse = 4;  // cells per entry from which visiting every cell loses

MASKOPS_KERNEL list_entries(Partition listed, MASKOPS_CONSTANT Targets cell_of) {
  for (int64_t entry : thread_share(listed.entries)) {
    const int64_t cell = cell_of(entry);
    listed.keys.set(entry, cell == kDropped ? listed.cells : smaller(cell, listed.cells));
    listed.order.set(entry, entry);
  }
}

MASKOPS_KERNEL find_starts(Partition partition) {
  for (int64_t cell : thread_share(partition.cells + 1)) {
    partition.starts.set(cell, partition.search(cell, 0, partition.entries));
  }
}

// The attributes of `order`. They say nothing of the rows' width or dtype, so that calls on the
// same ids have the same ones.
std::map<std::string, std::vector<int64_t>> attributes_of(const Indexed& numbered) {
  std::vector<int64_t> indices, axes;
  for (const IndexArray& index : numbered.indices) {
    indices.insert(indices.end(), {index.bound, index.stride, index.wrap_by});
  }
  Space space = numbered.space;
  for (int axis = 0; axis < space.rank(); ++axis) space.stride(axis, Indexed::kSource) = 0;
  space = space.merged();
  for (int axis = 0; axis < space.rank(); ++axis) {
    axes.push_back(space.size(axis));
    for (int operand = 0; operand < space.operands(); ++operand) {
      axes.push_back(space.stride(axis, operand));
    }
  }
  return {{"indices", indices}, {"axes", axes}};
}

// The reverse of attributes_of.
Indexed entries_of(const Call& call) {
  const Shape indices = call.integers("indices"), axes = call.integers("axes");
  const size_t count = call.operand_count(), per_axis = 1 + Indexed::kIndex + count;
  require(indices.size() == 3 * count && axes.size() % per_axis == 0, "malformed entries");
  Indexed entries = {Space(int(Indexed::kIndex + count))};
  std::vector<int64_t> shape;
  for (size_t at = 0; at < axes.size(); at += per_axis) {
    shape.push_back(axes[at]);
    require(element_count(shape) > 0, "there are no entries");
    entries.space.push(axes[at], [&](int operand) { return axes[at + 1 + operand]; });
  }
  for (size_t k = 0; k < count; ++k) {
    const Array index = call.operand(k);
    __int128 last = 0;
    for (size_t at = 0; at < axes.size(); at += per_axis) {
      last += __int128{axes[at] - 1} * uint64_t(axes[at + 1 + Indexed::kIndex + k]);
      require(last < index.size, "an index does not match the entries");
    }
    require(index.size > 0 && is_integer(index.dtype), "indices must be integers");
    entries.indices.push_back({index, indices[3 * k], indices[3 * k + 1], indices[3 * k + 2]});
  }
  return entries;
}

}  // namespace

Partition::Partition(const Indexed& numbered, int64_t cells)
    : entries(numbered.space.count()),
      cells(cells),
      longest(numbered.most_duplicates()),
      by_cell(cells <= kSparse * entries) {}

Partition::Partition(const Cells& numbering, size_t first_index_operand, Device& device)
    : Partition(numbering.numbered, numbering.offsets.count()) {
  auto attributes = attributes_of(numbering.numbered);
  attributes["cells"] = {cells};
  const auto arrays = device.sorted({first_index_operand, numbering.numbered.indices.size(),
                                     sizes(), is_wide(), std::move(attributes)});
  if (!device.is_dry_run()) take(arrays);
}

Partition::Partition(const Ordering& ordering)
    : entries(ordering.entries),
      cells(ordering.segments),
      longest(entries),
      by_cell(cells <= kSparse * entries) {
  if (!ordering.array.data) return;  // a dry run
  const bool wide = ordering.array.item == 8;
  keys = {ordering.array.at(ordering.keys()), wide};
  order = {ordering.array.at(ordering.order()), wide};
  starts = {ordering.array.at(ordering.starts()), wide};
}

std::array<int64_t, 3> Partition::sizes() const {
  return {entries, entries, by_cell ? cells + 1 : 1};
}

void Partition::take(const std::array<Array, 3>& arrays) {
  Numbers* own[] = {&keys, &order, &starts};
  for (int k = 0; k < 3; ++k) {
    require(arrays[k].size == sizes()[k] && arrays[k].item == (is_wide() ? 8 : 4),
            "the sorted arrays do not match the entries");
    *own[k] = {arrays[k].data, is_wide()};
  }
}

// (indices...) -> (keys, order, starts)
void order(const Call& call, Device& device) {
  const Indexed numbered = entries_of(call);
  Partition sorted(numbered, element_count(call.integers("cells")));
  sorted.take({call.result(0), call.result(1), call.result(2)});
  Partition listed = sorted;
  listed.keys = Numbers::reserve(sorted.entries, sorted.is_wide(), device);
  listed.order = Numbers::reserve(sorted.entries, sorted.is_wide(), device);
  device.launch(list_entries, listed.entries, listed, Targets(numbered, device));
  sort_pairs({listed.keys, listed.order}, {sorted.keys, sorted.order}, sorted.entries,
             int(std::bit_width(uint64_t(sorted.cells))), device);
  if (sorted.by_cell) device.launch(find_starts, sorted.cells + 1, sorted);
}

}  // namespace maskops::cuda
