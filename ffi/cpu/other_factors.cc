// The gradient of a product without division, so zeros, infinities and underflow do no harm: the
// product of a cell's earlier updates, times that of its later ones.
#include "cpu/kernels.h"
#include "cpu/tiles.h"
#include "cpu/walk.h"
#include "cpu/writer.h"

namespace maskops::cpu {

void other_factors(const Call& call, Pool pool) {
  const OtherFactorsProblem p(call);
  const Array& out = p.out;
  if (out.size == 0) return;
  fill_all(out, Bytes16{}, pool);
  if (p.indexed.reachable_elements() == 0) return;

  const auto set_ones = loops().reduce(Reduce::kProd, out.dtype, out.item, false).clear;
  const Tiles tiles(p.indexed, pool.tasks_for(8 * out.size * out.item), 32);
  pool.run(tiles.count(), [&](int64_t i) {
    const Indexed tile = tiles[i];
    const Cells cells(tile, tile.has_rows());
    Walk walk(cells.numbered, tile.has_rows(), p.updates.data);
    walk.pack_rows();
    const RowLayout& rows = walk.rows();
    const int64_t size = cells.offsets.count() * rows.width;
    const Scratch<char> products(size * out.item);

    set_ones(products.get(), size);
    walk.pairs(0, walk.entries(), [&](const Entries& block) {
      loops().running_product(out.dtype, products.get(), out.data, block, rows, false);
    });
    set_ones(products.get(), size);
    walk.pairs_reversed([&](const Entries& block) {
      loops().running_product(out.dtype, products.get(), out.data, block, rows, true);
    });
  });
}

}  // namespace maskops::cpu
