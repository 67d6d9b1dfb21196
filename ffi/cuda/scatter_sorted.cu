// Scatters by sorting the entries and reducing each cell's segment in registers (tree.h). It takes
// every reduction and dtype, repeats bit for bit, and does not slow down on a busy cell.
#include "cuda/destination.h"
#include "cuda/scatter.h"

namespace maskops::cuda {
namespace {

constexpr size_t kFirstIndexOperand = 3;

// Reductions share kernels where one functor can stand for another: integers are widened, a
// sum in f64 is a mean that does not divide, and a float extremum counts ties that nobody reads.
template <class T>
using Widest = std::conditional_t<std::is_integral_v<T>,
                                  std::conditional_t<std::is_signed_v<T>, int64_t, uint64_t>, T>;

template <class T, class A>
auto stand_in(Sum<T, A>)
    -> std::conditional_t<std::is_integral_v<T> || kIsHalf<T>, Sum<Widest<T>>, Mean<T>>;
template <class T>
auto stand_in(Mean<T>) -> Mean<Widest<T>>;
template <class T>
auto stand_in(Prod<T>) -> Prod<Widest<T>>;
template <class T, bool kMax>
auto stand_in(Extremum<T, kMax>)
    -> std::conditional_t<kIsFloat<T>, TiedExtremum<T, kMax>, Extremum<Widest<T>, kMax>>;
template <class T, bool kMax>
auto stand_in(TiedExtremum<T, kMax>) -> TiedExtremum<T, kMax>;

template <class R>
void reduce_sorted(const ScatterProblem& p, Device& device) {
  const EntryRows rows(p.indexed);
  const Cells numbering(rows.entries, false);
  const Partition partition =
      p.ordering ? Partition(p.ordering) : Partition(numbering, kFirstIndexOperand, device);
  const Offsets sources(rows.entries.space, Indexed::kSource, device);
  const Offsets offsets(numbering.offsets, 0, device);

  // If the slots cover the result, they copy x themselves, which saves a pass.
  const bool covers = partition.by_cell && p.indexed.reachable_elements() == p.out.size;
  if (!covers) start_from_x(p, device);
  const int64_t alignment =
      alignment_of(rows.alignment(p.out.item), p.x.data, p.updates.data, p.out.data, p.ties.data);

  visit_row_pack<typename R::Value>(alignment == kWidest, [&]<class P>(Tag<P>) {
    const Destination<R, P> destination = {
        .out = p.out.data,
        .ties = p.ties.data,
        .x = p.x.data,
        .dtype = p.out.dtype,
        .x_repeats = p.x.size != p.out.size,
        .include_self = p.include_self,
        .divides = p.reduce == Reduce::kMean,
        .writes_untouched = covers && (p.x.data != p.out.data || p.count_ties),
        .step = rows.target_step,
        .offsets = offsets};
    const UpdateRows<P> leaves = {p.updates.data, p.updates.dtype, rows.source_step, sources};
    reduce_segments<R>(partition, leaves, rows.width / P::kSize, destination, device);
  });
}

}  // namespace

void scatter_sorted(const ScatterProblem& p, Device& device) {
  visit_reduction(p.reduce, p.out.dtype, p.count_ties,
                  [&]<class R>(Tag<R>) { reduce_sorted<decltype(stand_in(R{}))>(p, device); });
}

}  // namespace maskops::cuda
