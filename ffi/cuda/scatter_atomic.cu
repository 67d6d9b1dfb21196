// Scatters by atomics: straight into the result where its own precision is enough and nothing needs
// counting, and otherwise into a table of accumulators with one for each cell.
#include "cuda/memory.h"
#include "cuda/scatter.h"
#include "cuda/tiles.h"

namespace maskops::cuda {
namespace {

constexpr int64_t kNarrowRow = 16;  // elements; wider rows repay a sort
constexpr int64_t kTableCellsPerUpdate = 4;
// Cells that take less time to sweep than a sort's launches.
constexpr int64_t kSmallTable = 1 << 16;

struct Result {
  char* out;
  uint32_t* ties;  // or null
  DType dtype;
  bool include_self, divides;
};

// Without counts, x takes part and a cell that still holds the identity is left alone.
template <class F, class T = typename F::Acc>
MASKOPS_KERNEL finish(Result result, const T* table, const uint32_t* counts, int64_t cells,
                      MASKOPS_CONSTANT Offsets offsets) {
  for (int64_t cell : thread_share(cells)) {
    T total = table[cell];
    if (counts ? counts[cell] == 0 : bits_of(total) == bits_of(F::identity())) continue;
    const int64_t at = offsets(cell);
    const T own = read<T>(result.dtype, result.out, at);
    if (result.include_self) total = F::combine(own, total);
    if constexpr (kIsFloat<T>) {
      if (result.divides)
        total = Mean<T>::lower(total, int64_t{counts[cell]} + result.include_self);
      if (result.ties) result.ties[at] = result.include_self && ties_with(own, total);
    }
    write(result.dtype, result.out, at, total);
  }
}

template <class T>
MASKOPS_KERNEL count_ties(Result result, const char* updates, int64_t count,
                          MASKOPS_CONSTANT Offsets sources, MASKOPS_CONSTANT Targets targets) {
  for (int64_t point : thread_share(count)) {
    const T value = read<T>(result.dtype, updates, sources(point));
    const int64_t target = targets(point);
    if (target != kDropped && ties_with(value, read<T>(result.dtype, result.out, target))) {
      atomicAdd(result.ties + target, 1u);
    }
  }
}

class AtomicScatter {
 public:
  AtomicScatter(const ScatterProblem& problem, bool deterministic, Device& device)
      : p_(problem), device_(device), deterministic_(deterministic), rows_(problem.indexed) {}

  // These choose, for each reduction, a functor whose word the hardware can update.
  template <class T, class A>
  bool operator()(Tag<Sum<T, A>>) const {
    if constexpr (std::is_integral_v<T>) {
      using Word = std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>;
      return run<Sum<Word>, Word>();
    } else if constexpr (std::is_same_v<T, float>) {
      return most_atomics(rows_.entries) <= kMostRoundings ? rounding<Sum<T, T>, T>()
                                                           : rounding<Sum<A, A>, T>();
    } else {
      return rounding<Sum<A, A>, T>();
    }
  }
  template <class T>
  bool operator()(Tag<Mean<T>>) const {
    return rounding<Sum<MeanAcc<T>, MeanAcc<T>>, T>();
  }
  template <class T>
  bool operator()(Tag<Prod<T>>) const {
    return rounding<Prod<Arithmetic<T>>, T>();
  }
  template <class T, bool kMax>
  bool operator()(Tag<Extremum<T, kMax>>) const {
    if constexpr (kIsFloat<T> || sizeof(T) == 8) {
      return run<Extremum<Arithmetic<T>, kMax>, T>();
    } else {
      using Word = std::conditional_t<std::is_same_v<T, uint32_t>, int64_t, int>;
      return run<Extremum<Word, kMax>, Word>();
    }
  }
  template <class T, bool kMax>
  bool operator()(Tag<TiedExtremum<T, kMax>>) const {
    return run<Extremum<Arithmetic<T>, kMax>, T>();
  }

 private:
  // For real floats, whose result depends on the order of the updates.
  template <class F, class Element>
  bool rounding() const {
    if constexpr (std::is_floating_point_v<typename F::Acc>) {
      return (!deterministic_ || p_.indexed.most_duplicates() == 1) && run<F, Element>();
    } else {
      return false;
    }
  }

  template <class F, class Element, class T = typename F::Acc>
  bool run() const {
    const Indexed& indexed = p_.indexed;
    const bool counts = !p_.include_self || p_.reduce == Reduce::kMean;
    // Anything but a sum costs a swap for each element, which on wide rows is slower than a sort.
    const bool is_cheap = rows_.width <= kNarrowRow || std::is_same_v<F, Sum<T, T>>;
    if (sizeof(T) == p_.out.item && !counts && !p_.count_ties &&
        (is_cheap || indexed.most_duplicates() <= kShortSum)) {
      start_from_x(p_, device_);
      combine<F, Element>(p_.out.data, rows_);
      return true;
    }
    const bool fits =
        indexed.reachable_elements() <= kTableCellsPerUpdate * indexed.space.count() + kSmallTable;
    if (rows_.width > kNarrowRow || !fits || indexed.most_duplicates() > INT32_MAX) return false;
    through_table<F, Element>(counts);
    return true;
  }

  template <class F, class Element, class T = typename F::Acc>
  void through_table(bool counted) const {
    start_from_x(p_, device_);
    const Cells numbering(p_.indexed, false);
    const EntryRows rows(numbering.numbered);
    const int64_t cells = numbering.offsets.count();
    T* table = device_.reserve<T>(cells);
    set_all(table, sizeof(T), cells, bits_of(F::identity()), device_);
    combine<F, Element>(table, rows);

    uint32_t* counts = counted ? device_.reserve<uint32_t>(cells) : nullptr;
    if (counted) {
      device_.set_bytes(counts, 0, cells * sizeof(uint32_t));
      reduce_by_tiles<Sum<uint32_t>>(counts, rows, Ones{}, device_);
    }
    const Result result = {p_.out.data, reinterpret_cast<uint32_t*>(p_.ties.data), p_.out.dtype,
                           p_.include_self, p_.reduce == Reduce::kMean};
    device_.launch(finish<F>, cells, result, table, counts, cells,
                   Offsets(numbering.offsets, 0, device_));
    if constexpr (kIsFloat<T>) {
      if (!p_.count_ties) return;
      const Space& space = p_.indexed.space;
      device_.launch(count_ties<T>, space.count(), result, p_.updates.data, space.count(),
                     Offsets(space, Indexed::kSource, device_), Targets(p_.indexed, device_));
    }
  }

  template <class F, class Element>
  void combine(void* words, const EntryRows& rows) const {
    const Offsets sources(rows.entries.space, Indexed::kSource, device_);
    const bool aligned = alignment_of(rows.alignment(4), words, p_.updates.data) == kWidest;
    visit_atomic_pack<F, Element>(aligned, [&]<class P>(Tag<P>) {
      const UpdateRows<P> updates = {p_.updates.data, p_.updates.dtype, rows.source_step, sources};
      reduce_by_tiles<F>(words, rows, updates, device_);
    });
  }

  const ScatterProblem& p_;
  Device& device_;
  const bool deterministic_;
  const EntryRows rows_;
};

}  // namespace

bool scatter_atomic(const ScatterProblem& p, bool deterministic, Device& device) {
  return visit_reduction(p.reduce, p.out.dtype, p.count_ties,
                         AtomicScatter(p, deterministic, device));
}

}  // namespace maskops::cuda
