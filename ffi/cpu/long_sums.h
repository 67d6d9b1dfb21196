// Keeps f32 sums from stalling, at the cost of a sample of the indices.
//
// Whenever the sample has met a target a few times, its sum so far is set aside in f64 and starts
// again from zero. So every sum stays short, and all others run as if there were no long ones.
#pragma once

#include <vector>

#include "cpu/walk.h"

namespace maskops::cpu {

class LongSums {
 public:
  // A target's sum is to be set aside just before an entry.
  struct Stop {
    int64_t entry, target, slot;
  };

  LongSums() = default;  // has no stops
  // For entries [begin, end), which go to `acc`, whose elements are `floats` f32 numbers each.
  LongSums(const Walk& walk, int64_t begin, int64_t end, char* acc, int64_t floats);

  const std::vector<Stop>& stops() const { return stops_; }  // in the order of their entries

  // Threads may call these at once for different targets.
  void set_aside(const Stop& stop);
  void put_back(const Stop& stop);  // after the last entry; only a target's first call counts

 private:
  template <class Visit>
  void for_numbers(const Stop& stop, Visit visit);

  std::vector<Stop> stops_;
  std::vector<double> totals_;  // a row for each slot
  RowLayout rows_ = {};
  float* acc_ = nullptr;
  int64_t floats_ = 0;
};

}  // namespace maskops::cpu
