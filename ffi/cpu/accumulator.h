// Running results of a scatter, held apart from the result.
#pragma once

#include "cpu/memory.h"
#include "cpu/walk.h"

namespace maskops::cpu {

// Where a tile's cells lie in the result, and how to reduce into them.
struct Destination {
  const ScatterProblem& problem;
  const ReduceLoops& reducer;
  const Space& offsets;  // of the cells
  int64_t width, column_step;
  const Reader* pending_x;  // null once x has been copied into the result

  // Copies x into cells [begin, end), unless that has been done.
  void prepare(int64_t begin, int64_t end) const;
  // For a strip of columns, whose runs are too short and far apart for the hardware to foresee.
  void prefetch(int64_t begin, int64_t end) const;
  // Whether cells that follow each other along the inner axis are one stretch of the result.
  bool is_dense() const {
    return (width == 1 || column_step == 1) &&
           (offsets.rank() == 0 || offsets.inner_stride(0) == width);
  }
};

// For a range of cells, which entries count from `first`.
class Accumulator {
 public:
  Accumulator(const Destination& destination, int64_t first, int64_t cells);

  // Both take rows that are packed (Walk::pack_rows).
  void add(const Entries& entries, const Rows& rows);
  void add(const Walk& walk, int64_t begin, int64_t end);
  // Takes in cells [begin, end) of the accumulator of later updates.
  void merge(const Accumulator& later, int64_t begin, int64_t end);
  // Prepares and writes cells [begin, end).
  void finish(int64_t begin, int64_t end) const;

 private:
  char* acc_of(int64_t cell) const { return acc_.get() + cell * cell_bytes_; }

  const Destination& destination_;
  int64_t first_, cell_bytes_;
  bool counted_;
  Scratch<char> acc_;
  Scratch<int64_t> counts_;
};

// For only the targets that turn up, found by hashing: its cost follows the entries. Targets are
// offsets in the result, which must already hold x.
class SparseAccumulator {
 public:
  SparseAccumulator(const ScatterProblem& problem, const ReduceLoops& reducer, int64_t entries,
                    int64_t width, int64_t column_step);

  void add(Entries entries, Rows rows);
  void finish() const;

 private:
  const ScatterProblem& problem_;
  const ReduceLoops& reducer_;
  int64_t width_, column_step_, used_ = 0;
  int bits_;
  std::vector<int32_t> table_;  // slots, or -1
  Scratch<int64_t> offsets_, counts_;
  Scratch<char> acc_;
};

}  // namespace maskops::cpu
