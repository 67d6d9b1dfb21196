// The scatter loops of one level, which compile beside those of level.cc and under the same rules.
#include "cpu/loops/accumulators.h"
#include "cpu/loops/widened.h"

namespace maskops::cpu::avx2 {
ReduceLoops reduce_loops(Reduce reduce, DType dtype, int64_t item, bool count_ties);
}

namespace maskops::cpu::MASKOPS_LEVEL {

// The widest level borrows the loops over lines, which use no vectors, and the reductions of all
// but f32 and the halves. That spares most of its time to compile.
constexpr bool kBorrows = kVectorBytes > 32;

// Narrow rows would be converted an element at a time.
template <class R>
void widened_if_narrow(char* data, const Entries& block, const RowLayout& rows) {
  const bool is_narrow = rows.width > 1 && rows.width < kFullBlock<float> && rows.width != kHalves;
  (is_narrow ? Widened<typename R::Value, decltype(of_floats(R()))>::entries
             : combine_entries<R>)(data, block, rows);
}

template <class R>
Combine combine_of(Tag<R>, Combine borrowed) {
  Combine own = {combine_entries<R>, nullptr, borrowed.lines};
  if constexpr (kIsHalf<typename R::Value> && !kIsHalf<typename R::Acc>)
    own.entries = widened_if_narrow<R>;
  if constexpr (!std::is_same_v<R, Assign<typename R::Value>>) own.runs = combine_runs<R>;
  if constexpr (!kBorrows && kIsTuned<R>) own.lines = combine_lines<R>;
  return own;
}

// Most reductions of halves have the accumulators of f32's. Those that are used most keep loops of
// their own, which read each update once: sums, and means of bf16.
template <class R, class T = typename R::Value>
concept IsWidened = kIsHalf<T> && !kIsHalf<typename R::Acc> && !std::is_same_v<R, Sum<T, float>> &&
                    !std::is_same_v<R, Sum<BFloat, double>>;

template <IsWidened R>
Combine combine_of(Tag<R>, Combine borrowed) {
  using Own = Widened<typename R::Value, decltype(of_floats(R()))>;
  Combine own = {Own::entries, Own::runs, borrowed.lines};
  if constexpr (!kBorrows && kIsTuned<R>) own.lines = Own::lines;
  return own;
}

template <class T>
Combine combine_of(Tag<Mean<T>>, Combine borrowed) {
  return combine_of(Tag<Sum<T, MeanAcc<T>>>(), borrowed);
}

// No strategy lets a sum in f32 grow long, so none needs the wider default.
template <class T>
Sum<T, Arithmetic<T>> on_cpu(Sum<T>);
template <class R>
R on_cpu(R);

template <class R, class T = typename R::Value>
ReduceLoops loops_of(const ReduceLoops& borrowed) {
  if constexpr (kBorrows && !std::is_same_v<Arithmetic<T>, float>) {
    return borrowed;
  } else {
    return {
        .acc_bytes = sizeof(typename R::Acc),
        .accumulate = combine_of(Tag<R>(), borrowed.accumulate),
        .in_place = std::is_same_v<typename R::Acc, T> && !std::is_same_v<R, Mean<T>>,
        .sums_in_f32 =
            std::is_same_v<R, Sum<T, float>> || std::is_same_v<R, Sum<T, Complex<float>>>,
        .clear = clear<R>,
        .merge = merge<R>,
        .finish = finish<R>,
    };
  }
}

ReduceLoops reduce_loops(Reduce reduce, DType dtype, int64_t item, bool count_ties) {
  ReduceLoops borrowed = {};
  if constexpr (kBorrows) borrowed = avx2::reduce_loops(reduce, dtype, item, count_ties);
  if (reduce != Reduce::kAssign) {
    return visit_reduction(reduce, dtype, count_ties, [&]<class R>(Tag<R>) {
      return loops_of<decltype(on_cpu(R()))>(borrowed);
    });
  }
  return visit_width(item, [&]<class T>(Tag<T>) {
    return ReduceLoops{.acc_bytes = sizeof(T),
                       .accumulate = combine_of(Tag<Assign<T>>(), borrowed.accumulate),
                       .in_place = true};
  });
}

void running_product(DType dtype, char* product_data, char* result, const Entries& entries,
                     const RowLayout& rows, bool reversed) {
  visit_inexact(dtype, [&]<class T>(Tag<T>) {
    if constexpr (!kIsHalf<T>) {
      for (int64_t turn = 0; turn < entries.count; ++turn) {
        const int64_t i = reversed ? entries.count - 1 - turn : turn,
                      source = source_of(entries, i);
        T* __restrict products =
            reinterpret_cast<T*>(product_data) + entries.targets[i] * rows.width;
        T* __restrict out = reinterpret_cast<T*>(result) + source;
        const T* __restrict factors = reinterpret_cast<const T*>(rows.source) + source;
        for (int64_t w = 0; w < rows.width; ++w) {
          const int64_t at = w * rows.source_step;
          out[at] = reversed ? out[at] * products[w] : products[w];
          products[w] = products[w] * factors[at];
        }
      }
    }
  });
}

}  // namespace maskops::cpu::MASKOPS_LEVEL
