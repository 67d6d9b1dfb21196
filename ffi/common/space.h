// A row-major index space, with where each of several operands is at every point of it.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>

#include "common/small_vector.h"

namespace maskops {

using Shape = std::span<const int64_t>;

inline int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }

// Sizes, strides and origins count elements. A stride of 0 broadcasts.
class Space {
 public:
  explicit Space(int operands = 0) : operands_(operands) { table_.resize(operands); }

  int operands() const { return operands_; }
  int rank() const { return rank_; }
  int64_t origin(int operand) const { return table_[operand]; }
  int64_t& origin(int operand) { return table_[operand]; }
  int64_t size(int axis) const { return table_[slot(axis)]; }
  int64_t stride(int axis, int operand) const { return table_[slot(axis) + 1 + operand]; }
  int64_t& stride(int axis, int operand) { return table_[slot(axis) + 1 + operand]; }

  // Counted from the innermost axis; axes past the outermost have size 1.
  int64_t inner_size(int depth = 0) const { return depth < rank_ ? size(rank_ - 1 - depth) : 1; }
  int64_t inner_stride(int operand, int depth = 0) const {
    return depth < rank_ ? stride(rank_ - 1 - depth, operand) : 0;
  }

  int64_t count() const {
    int64_t points = 1;
    for (int axis = 0; axis < rank_; ++axis) points *= size(axis);
    return points;
  }

  // Adds an inner axis with strides stride_of(operand). It merges into the axis before it where
  // every operand runs on evenly, and vanishes if its size is 1.
  template <class StrideOf>
  void push(int64_t axis_size, StrideOf stride_of) {
    if (axis_size == 1) return;
    bool merges = rank_ > 0;
    for (int operand = 0; merges && operand < operands_; ++operand) {
      merges = inner_stride(operand) == stride_of(operand) * axis_size;
    }
    if (!merges) table_.resize(slot(++rank_), 1);
    table_[slot(rank_ - 1)] *= axis_size;
    for (int operand = 0; operand < operands_; ++operand) {
      stride(rank_ - 1, operand) = stride_of(operand);
    }
  }

  void pop() { table_.resize(slot(--rank_)); }

  // Keeps `length` points of an axis, from `begin` on.
  void narrow(int axis, int64_t begin, int64_t length) {
    table_[slot(axis)] = length;
    for (int operand = 0; operand < operands_; ++operand) {
      origin(operand) += begin * stride(axis, operand);
    }
  }

  // The same points in the same order, over as few axes as possible.
  Space merged() const {
    Space result(operands_);
    std::copy_n(table_.begin(), operands_, result.table_.begin());
    for (int axis = 0; axis < rank_; ++axis) {
      result.push(size(axis), [&](int operand) { return stride(axis, operand); });
    }
    return result;
  }

  int64_t offset(int64_t point, int operand) const {
    int64_t result = origin(operand);
    for (int axis = rank_ - 1; axis > 0; --axis) {
      result += point % size(axis) * stride(axis, operand);
      point /= size(axis);
    }
    return rank_ > 0 ? result + point * stride(0, operand) : result;
  }

  // Covers points [begin, end) with visit(point, rows, columns): blocks of the two inner axes, of
  // at most `limit` points each.
  template <class Visit>
  void for_each_block(int64_t begin, int64_t end, int64_t limit, Visit visit) const {
    const int64_t width = inner_size(), height = inner_size(1);
    while (begin < end) {
      const int64_t room = std::min(end - begin, limit), column = rank_ > 1 ? begin % width : begin;
      const bool whole_rows = column == 0 && room >= width;
      const int64_t rows = whole_rows ? std::min(room / width, height - begin / width % height) : 1;
      const int64_t columns = std::min(room, width - column);
      visit(begin, rows, columns);
      begin += rows * columns;
    }
  }

  // Covers points [begin, end) with visit(point, length, offset_of): runs along the inner axis.
  template <class Visit>
  void for_each_run(int64_t begin, int64_t end, Visit visit) const {
    for_each_block(begin, end, end - begin, [&](int64_t point, int64_t rows, int64_t columns) {
      int64_t first[kMostRunOperands] = {}, step[kMostRunOperands] = {};
      for (int operand = 0; operand < operands_; ++operand) {
        first[operand] = offset(point, operand);
        step[operand] = inner_stride(operand, 1);
      }
      for (int64_t row = 0; row < rows; ++row) {
        visit(point + row * columns, columns,
              [&](int operand) { return first[operand] + row * step[operand]; });
      }
    });
  }

 private:
  static constexpr int kMostRunOperands = 4;

  size_t slot(int axis) const { return operands_ + size_t(axis) * (operands_ + 1); }

  int operands_, rank_ = 0;
  SmallVector<int64_t, 24> table_;  // the origins, then each axis's size and strides
};

}  // namespace maskops
