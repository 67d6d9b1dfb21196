// The reductions of a scatter, as functors shared by every back end.
//
// Each has a Value (the array's element) and an Acc (the running result), with
//   identity()          the Acc of no updates
//   lift(value)         the Acc of one
//   combine(a, b)       the Acc of a's updates followed by b's
//   lower(acc, count)   the Value to store for `count` operands
#pragma once

#include "common/dtype.h"

namespace maskops {

enum class Reduce { kAssign, kSum, kProd, kMean, kMax, kMin };

// An f32 sum of up to this many terms errs by at most 3e-5, so it needs no wider accumulator.
inline constexpr int64_t kShortSum = 1024;
// One that is rounded this often still errs by less than 1e-4, even if its terms are all equal.
inline constexpr int64_t kMostRoundings = 4 * kShortSum;

// The accumulator of a long sum: f32 for half precision, f64 for f32.
template <class T>
using Wide = std::conditional_t<
    std::is_same_v<T, float>, double,
    std::conditional_t<std::is_same_v<T, Complex<float>>, Complex<double>, Arithmetic<T>>>;

template <class T, class A>
struct Converting {
  using Value = T;
  using Acc = A;
  static MASKOPS_INLINE A lift(T value) { return convert<A>(value); }
  static MASKOPS_INLINE T lower(A acc, int64_t) { return convert<T>(acc); }
};

template <class T>
struct Assign : Converting<T, T> {
  static MASKOPS_INLINE T combine(T, T b) { return b; }
};

template <class T, class A = Wide<T>>
struct Sum : Converting<T, A> {
  // Minus zero, since adding plus zero would change the sign of a zero.
  static MASKOPS_INLINE A identity() {
    if constexpr (kIsComplex<A>) {
      return {-0.0, -0.0};
    } else {
      return A(-0.0);
    }
  }
  static MASKOPS_INLINE A combine(A a, A b) { return A(a + b); }
};

template <class T>
struct Prod : Converting<T, Arithmetic<T>> {
  using A = Arithmetic<T>;
  static MASKOPS_INLINE A identity() { return convert<A>(1); }
  static MASKOPS_INLINE A combine(A a, A b) {
    if constexpr (std::is_integral_v<A>) {
      return A(1u * a * b);  // uint16 would be promoted to int, and overflow it
    } else {
      return a * b;
    }
  }
};

template <class T>
using MeanAcc =
    std::conditional_t<std::is_integral_v<T>,
                       std::conditional_t<(sizeof(T) < 8), int64_t, __int128>, Wide<Arithmetic<T>>>;

// The last place of the doubles around this one is 1, so their bits count like integers.
inline constexpr double kRounds = 0x1.8p52;

// Of an integer below 2^51, in operations that every instruction set has in vectors.
MASKOPS_INLINE double as_double(int64_t n) {
  return bits_as<double>(bits_as<int64_t>(kRounds) + n) - kRounds;
}

template <class T>
struct Mean : Sum<T, MeanAcc<T>> {
  using A = MeanAcc<T>;
  static MASKOPS_INLINE T lower(A acc, int64_t count) {
    if constexpr (std::is_same_v<A, int64_t>) {
      // The nearest integer to a rounded quotient is its floor or the next. That needs no division
      // of integers, which is slow.
      const double total = as_double(acc >> 32) * 0x1p32 + as_double(acc & UINT32_MAX);
      const int64_t nearest =
          bits_as<int64_t>(total * (1 / as_double(count)) + kRounds) - bits_as<int64_t>(kRounds);
      return T(nearest - (nearest * count > acc));
    } else if constexpr (std::is_integral_v<T>) {
      return T(acc / count - (acc % count < 0));
    } else if constexpr (kIsComplex<T>) {
      return convert<T>(A{acc.re / double(count), acc.im / double(count)});
    } else if constexpr (sizeof(T) < sizeof(A)) {
      // A row shares the division, and T rounds far more.
      return convert<T>(acc * (1 / as_double(count)));
    } else {
      return convert<T>(acc / as_double(count));
    }
  }
};

template <class T>
MASKOPS_INLINE bool is_nan(T value) {
  return convert<Arithmetic<T>>(value) != convert<Arithmetic<T>>(value);
}

// Whether `value` shares the gradient of the extremum `best`. A NaN result comes from the NaNs.
template <class T>
MASKOPS_INLINE bool ties_with(T value, T best) {
  const bool equal = convert<Arithmetic<T>>(value) == convert<Arithmetic<T>>(best);
  return equal | is_nan(value);
}

template <class T, bool kMax>
struct Extremum : Converting<T, T> {
  static MASKOPS_INLINE T identity() {
    if constexpr (kIsFloat<T>) {
      return convert<T>(bits_as<float>(kMax ? 0xff800000u : 0x7f800000u));
    } else {
      const T lowest = std::is_signed_v<T> ? T(uint64_t{1} << (8 * sizeof(T) - 1)) : T(0);
      return kMax ? lowest : T(~lowest);
    }
  }
  static MASKOPS_INLINE T combine(T a, T b) {
    if constexpr (kIsHalf<T>) {
      return T(better_half(uint16_t(a), uint16_t(b)));
    } else {
      const T best = (kMax ? a > b : a < b) ? a : b;
      return is_nan(a) ? a : best;
    }
  }

 private:
  static constexpr uint16_t kInfinity = std::is_same_v<T, Half> ? 0x7c00 : 0x7f80;

  // Without converting them. As integers, halves of one sign are in the order of their magnitudes,
  // and NaNs come last.
  static MASKOPS_INLINE uint16_t better_half(uint16_t a, uint16_t b) {
    const uint16_t most_negative = a > b ? a : b, nearest_zero = a < b ? a : b;
    const int16_t most_positive = int16_t(a) > int16_t(b) ? int16_t(a) : int16_t(b);
    if constexpr (kMax) {
      const uint16_t best = most_positive < 0 ? nearest_zero : most_positive;
      return most_negative > (0x8000 | kInfinity) ? most_negative : best;
    } else {
      const uint16_t best = int16_t(most_negative) < 0 ? most_negative : nearest_zero;
      return most_positive > kInfinity ? most_positive : best;
    }
  }
};

// Two fields of one type, which compilers can vectorise.
template <class Bits>
struct Tied {
  Bits best, ties;
};

// An extremum with the number of operands that reach it, which its gradient is divided by.
template <class T, bool kMax>
struct TiedExtremum {
  using Value = T;
  using Float = Arithmetic<T>;
  using Bits = std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>;
  using Acc = Tied<Bits>;
  static MASKOPS_INLINE Acc identity() {
    return {bits_as<Bits>(Extremum<Float, kMax>::identity()), 0};
  }
  static MASKOPS_INLINE Acc lift(T value) { return {bits_as<Bits>(convert<Float>(value)), 1}; }
  static MASKOPS_INLINE Acc combine(Acc a, Acc b) {
    const Float left = bits_as<Float>(a.best), right = bits_as<Float>(b.best);
    const Bits keep = -Bits((kMax ? left >= right : left <= right) | is_nan(left));
    const Bits take = -Bits((kMax ? left <= right : left >= right) | is_nan(right));
    return {bits_as<Bits>(Extremum<Float, kMax>::combine(left, right)),
            (a.ties & keep) + (b.ties & take)};
  }
  static MASKOPS_INLINE T lower(Acc acc, int64_t) { return convert<T>(bits_as<Float>(acc.best)); }
};

template <class R>
inline constexpr bool kCountsTies = false;
template <class T, bool kMax>
inline constexpr bool kCountsTies<TiedExtremum<T, kMax>> = true;

// Sums and products of integers wrap, which signed and unsigned types do with the same bits.
template <class T>
using Wrapping =
    typename std::conditional_t<std::is_integral_v<T>, std::make_unsigned<T>, Tag<T>>::type;

// Calls visit(Tag<Functor>) for any reduction but kAssign, which dispatches on width alone.
template <class Visit>
MASKOPS_HOST_INLINE auto visit_reduction(Reduce reduce, DType dtype, bool count_ties, Visit visit) {
  if (dtype == DType::kBool) {
    require(reduce != Reduce::kMean, "bool has no mean");
    reduce = reduce == Reduce::kSum || reduce == Reduce::kMax ? Reduce::kMax : Reduce::kMin;
    dtype = DType::kU8;
  }
  if (count_ties) {
    require(reduce == Reduce::kMax || reduce == Reduce::kMin, "only amax and amin have ties");
    return visit_float(dtype, [&]<class T>(Tag<T>) {
      return reduce == Reduce::kMax ? visit(Tag<TiedExtremum<T, true>>{})
                                    : visit(Tag<TiedExtremum<T, false>>{});
    });
  }
  return visit_number(dtype, [&]<class T>(Tag<T>) {
    if (reduce == Reduce::kSum) return visit(Tag<Sum<Wrapping<T>>>{});
    if (reduce == Reduce::kProd) return visit(Tag<Prod<Wrapping<T>>>{});
    if (reduce == Reduce::kMean) return visit(Tag<Mean<T>>{});
    if constexpr (!kIsComplex<T>) {
      if (reduce == Reduce::kMax) return visit(Tag<Extremum<T, true>>{});
      if (reduce == Reduce::kMin) return visit(Tag<Extremum<T, false>>{});
    }
    fail("the dtype has no such reduction");
  });
}

}  // namespace maskops
