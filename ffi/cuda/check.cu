// One kernel tests all the operands, and writes to the host only if one is out of range. The host
// raises the error, since a trap on the device would leave the CUDA context unusable.
#include <memory>
#include <unordered_map>
#include <utility>

#include "cuda/card.h"
#include "cuda/check.h"
#include "cuda/elements.h"
#include "cuda/kernels.h"

namespace maskops::cuda {
namespace {

constexpr int kMostOperands = 8;  // of one launch
constexpr int64_t kValuesPerThread = 16;

struct Operand {
  MASKOPS_DEVICE __int128 operator[](int64_t at) const {
    const int64_t value = read<int64_t>(dtype, data, at);
    return dtype == DType::kU64 ? __int128{uint64_t(value)} : value;
  }
  MASKOPS_DEVICE bool allows(__int128 value) const { return value >= low && value <= high; }

  const char* data;
  DType dtype;
  int64_t size, low, high;
  int64_t packs;  // of int32 that can be read whole
};

struct Operands {
  Operand each[kMostOperands];
  int count;
  unsigned first_range;  // the number of the first one's range
};

MASKOPS_DEVICE bool own_share_is_bad(const Operand& operand) {
  using P = Pack<int32_t, kLanes<int32_t>>;
  int32_t lowest = INT32_MAX, highest = INT32_MIN;
#pragma unroll 4
  for (int64_t at : thread_share(operand.packs)) {
    for (int32_t value : P::load(operand.data, at * P::kSize).lanes) {
      lowest = smaller(lowest, value);
      highest = larger(highest, value);
    }
  }
  bool bad = lowest <= highest && !(operand.allows(lowest) && operand.allows(highest));
  const int64_t rest = operand.packs * P::kSize;
#pragma unroll 4
  for (int64_t at : thread_share(operand.size - rest)) bad |= !operand.allows(operand[rest + at]);
  return bad;
}

// One block reads everything again, so that what is reported does not depend on which came first.
MASKOPS_DEVICE void describe(const Operands& operands, Finding* finding) {
  __shared__ __int128 lowests[kBlock], highests[kBlock];
  for (int k = 0; k < operands.count; ++k) {
    const Operand& operand = operands.each[k];
    __int128 lowest = operand.low, highest = operand.high;
    for (int64_t at : within_block(operand.size)) {
      lowest = smaller(lowest, operand[at]);
      highest = larger(highest, operand[at]);
    }
    lowests[threadIdx.x] = lowest;
    highests[threadIdx.x] = highest;
    if (!__syncthreads_or(lowest < operand.low || highest > operand.high)) continue;
    if (threadIdx.x > 0) return;
    for (int other = 1; other < kBlock; ++other) {
      lowest = smaller(lowest, lowests[other]);
      highest = larger(highest, highests[other]);
    }
    finding->range = operands.first_range + k;
    finding->lowest = lowest;
    finding->highest = highest;
    return;
  }
}

MASKOPS_KERNEL test_ranges(char* token, Finding* finding, MASKOPS_CONSTANT Operands operands) {
  if (blockIdx.x == 0 && threadIdx.x == 0) *token = true;
  bool bad = false;
#pragma unroll 1
  for (int k = 0; k < operands.count; ++k) bad |= own_share_is_bad(operands.each[k]);
  if (!__syncthreads_or(bad)) return;
  const bool is_first = threadIdx.x == 0 && atomicCAS(&finding->claimed, 0u, 1u) == 0;
  if (__syncthreads_or(is_first)) describe(operands, finding);
}

void launch_tests(const CheckProblem& p, unsigned first_range, Finding* finding, Device& device) {
  for (size_t first = 0; first < p.values.size(); first += kMostOperands) {
    Operands operands = {.first_range = unsigned(first_range + first)};
    int64_t longest = 1;
    for (size_t k = first; k < p.values.size() && k - first < kMostOperands; ++k) {
      const Array& values = p.values[k];
      require(is_integer(values.dtype), "expected an integer dtype");
      const bool packed = values.dtype == DType::kS32 && alignment_of(values.data) == kWidest;
      operands.each[operands.count++] = {values.data, values.dtype,
                                         values.size, p.lows[k],
                                         p.highs[k],  packed ? values.size / kLanes<int32_t> : 0};
      longest = std::max(longest, values.size);
    }
    device.launch(test_ranges, ceil_div(longest, kValuesPerThread), p.token.data, finding,
                  operands);
  }
}

// A recorded error outlives its call, and a CUDA graph repeats the kernel without the handler. So
// the ranges of every recording check are kept here, and a finding holds the number of one.
class NumberedRanges {
 public:
  // The number of the first. The others follow it.
  unsigned number(const CheckProblem& problem) {
    std::string key(problem.messages);
    for (Shape bounds : {problem.lows, problem.highs}) {
      key.append(reinterpret_cast<const char*>(bounds.data()), bounds.size_bytes());
    }
    const std::lock_guard lock(mutex_);
    const auto [found, is_new] = firsts_.try_emplace(std::move(key), ranges_.size());
    for (size_t k = 0; is_new && k < problem.values.size(); ++k) {
      ranges_.push_back(problem.range(k));
    }
    return found->second;
  }

  std::string describe(const Finding& finding) {
    const std::lock_guard lock(mutex_);
    const Range& range = ranges_.at(finding.range);
    return range.describe(*range.offender(finding.lowest, finding.highest));
  }

 private:
  std::mutex mutex_;
  std::unordered_map<std::string, unsigned> firsts_;
  std::vector<Range> ranges_;
} numbered_ranges;

}  // namespace

void check(const Call& call, Device& device) {
  const CheckProblem p(call);
  if (device.is_dry_run()) return;
  Card& card = device.card();
  const auto give_back = [&](Finding* finding) { card.give_back(finding); };
  const std::unique_ptr<Finding, decltype(give_back)> finding(card.borrow(), give_back);
  launch_tests(p, 0, finding.get(), device);
  device.wait();
  if (finding->claimed) p.raise_if_outside(finding->range, finding->lowest, finding->highest);
}

void record(const Call& call, Device& device) {
  const CheckProblem p(call);
  if (device.is_dry_run()) return;
  launch_tests(p, numbered_ranges.number(p), &device.card().slot(call.integer("slot")), device);
}

std::optional<std::string> take_error(int64_t slot) {
  std::optional<std::string> error;
  for (Card* card : Card::in_use()) {
    const Finding finding = std::exchange(card->slot(slot), {});
    if (finding.claimed && !error) error = numbered_ranges.describe(finding);
  }
  return error;
}

}  // namespace maskops::cuda
