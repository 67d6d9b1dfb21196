// What the module keeps for each GPU. Making it loads the kernels and pins memory, both of which
// wait for the device, so that happens before a program's first kernel or collective.
#pragma once

#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "common/check.h"

namespace maskops::cuda {

// What a range check found. It lies in pinned host memory, which the kernel writes to.
struct Finding {
  unsigned claimed;  // nonzero once a check has failed
  unsigned range;    // which of the numbered ranges
  __int128 lowest, highest;
};

class Card {
 public:
  // That of the calling thread's device. Throws std::runtime_error if it cannot run the kernels.
  static Card& current();
  static std::vector<Card*> in_use();

  int multiprocessors() const { return multiprocessors_; }
  Finding& slot(int64_t number) { return findings_[valid_slot(number)]; }

  // A clear finding for one check that waits, which gives it back afterwards.
  Finding* borrow();
  void give_back(Finding* finding);

 private:
  explicit Card(int ordinal);

  int multiprocessors_ = 0;
  Finding* findings_ = nullptr;  // the slots, then those to lend
  std::mutex mutex_;
  std::vector<Finding*> spare_;
};

// Why one of these GPUs cannot run the kernels, if so.
std::optional<std::string> why_unusable(const std::vector<int>& ordinals);

}  // namespace maskops::cuda
