// Spaces (common/space.h) as kernel parameters: from a point's number to its offsets.
#pragma once

#include "common/indexed.h"
#include "cuda/elements.h"

namespace maskops::cuda {

// Divides numbers in [0, 2^63) by a fixed positive one, with a multiplication and a shift.
class Divider {
 public:
  explicit Divider(int64_t divisor = 1);

  MASKOPS_DEVICE int64_t operator()(int64_t number) const {
    return int64_t(__umul64hi(multiplier_, uint64_t(number) << 1) >> shift_);
  }

 private:
  uint64_t multiplier_;
  int shift_;
};

// Points numbered row by row.
struct Grid {
  Grid(int64_t rows, int64_t columns)
      : points(rows * columns), columns(columns), row_of(std::max<int64_t>(columns, 1)) {}

  struct Place {
    int64_t row, column;
  };
  MASKOPS_DEVICE Place operator()(int64_t point) const {
    const int64_t row = row_of(point);
    return {row, point - row * columns};
  }

  int64_t points, columns;
  Divider row_of;
};

// One operand's offset at each point: origin + point * step, plus a correction for each axis at
// which the operand does not run on evenly. A dense operand needs no division, and a broadcast row
// or column needs one. Corrections beyond kMostTerms are added up beforehand, in a table.
class Offsets {
 public:
  Offsets() = default;
  Offsets(const Space& space, int operand, Device& device);

  MASKOPS_DEVICE int64_t operator()(int64_t point) const {
    // Unsigned, since only the total is sure to fit.
    uint64_t offset = origin_ + uint64_t(point) * step_;
#pragma unroll 1
    for (int k = 0; k < count_; ++k) offset += uint64_t(terms_[k].laps(point)) * terms_[k].jump;
    return int64_t(table_ ? offset + table_[point] : offset);
  }

 private:
  static constexpr int kMostTerms = 6;
  struct Term {
    Divider laps;  // how often the axes inside this one have been gone through
    uint64_t jump = 0;
  };

  uint64_t origin_ = 0, step_ = 0;
  const int64_t* table_ = nullptr;
  int count_ = 0;
  Term terms_[kMostTerms];
};

inline constexpr int64_t kDropped = -1;

// Evenly spread over the top bits, also for targets at a constant stride.
MASKOPS_DEVICE uint64_t hashed(int64_t target) { return uint64_t(target) * 0x9e3779b97f4a7c15u; }

// The target of each point of a scatter or gather, or kDropped. Index arrays beyond kMostIndices
// are applied beforehand, in a table.
class Targets {
 public:
  Targets(const Indexed& indexed, Device& device);

  // For several points, whose indices are then in flight together.
  template <int kCount>
  MASKOPS_DEVICE void operator()(const int64_t (&points)[kCount], int64_t (&found)[kCount]) const {
#pragma unroll
    for (int at = 0; at < kCount; ++at) {
      found[at] = table_ ? table_[points[at]] : windows_(points[at]);
    }
#pragma unroll 1
    for (int k = 0; k < count_; ++k) {
      const Index& index = indices_[k];
      int64_t values[kCount];
#pragma unroll
      for (int at = 0; at < kCount; ++at) values[at] = index.offsets(points[at]);
      if (index.dtype == DType::kS32) {
#pragma unroll
        for (int at = 0; at < kCount; ++at) {
          values[at] = read_as<int64_t, int32_t>(index.data, values[at]);
        }
      } else {
#pragma unroll
        for (int at = 0; at < kCount; ++at) {
          values[at] = read<int64_t>(index.dtype, index.data, values[at]);
        }
      }
#pragma unroll
      for (int at = 0; at < kCount; ++at) {
        const int64_t value = from_front(values[at], index.wrap_by);
        const bool kept = found[at] >= 0 && uint64_t(value) < uint64_t(index.bound);
        found[at] = kept ? found[at] + value * index.stride : kDropped;
      }
    }
  }

  MASKOPS_DEVICE int64_t operator()(int64_t point) const {
    const int64_t points[] = {point};
    int64_t found[1];
    (*this)(points, found);
    return found[0];
  }

 private:
  static constexpr int kMostIndices = 3;
  struct Index {
    const char* data = nullptr;
    DType dtype = DType::kS32;
    int64_t bound = 0, stride = 0, wrap_by = 0;
    Offsets offsets;
  };

  const int64_t* table_ = nullptr;
  int count_ = 0;
  Offsets windows_;
  Index indices_[kMostIndices];
};

// A scatter or gather as entries, each a row of `width` elements under one set of indices.
struct EntryRows {
  // The inner axis is the row if no index changes along it. Otherwise each point is an entry.
  explicit EntryRows(const Indexed& indexed);
  // Contiguous rows.
  EntryRows(const Indexed& entries, int64_t width) : entries(entries), width(width) {}

  int64_t count() const { return entries.space.count(); }
  // The most bytes that can move at once between arrays that are themselves aligned.
  int64_t alignment(int64_t item) const;

  Indexed entries;
  int64_t width = 1, target_step = 1, source_step = 1;
};

}  // namespace maskops::cuda
