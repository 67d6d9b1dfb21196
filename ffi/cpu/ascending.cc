#include "cpu/ascending.h"

#include <atomic>

#include "cpu/plan.h"
#include "cpu/sample.h"

namespace maskops::cpu {
namespace {

// A sample this large is enough to see that shuffled targets do not ascend.
constexpr int64_t kSamples = 16;
// Entries that a thread reads before it asks whether another has found a descent.
constexpr int64_t kBetweenLooks = 16 << 10;

// The order of some consecutive entries.
struct Order {
  void append(Order later) {
    if (later.first < 0) return;
    ascends &= later.ascends && last <= later.first;
    if (first < 0) first = later.first;
    last = later.last;
  }

  int64_t first = -1, last = -1;  // targets, if there are any
  bool ascends = true;
};

bool sample_ascends(const Walk& walk) {
  Order sampled;
  for_sample(walk, 0, walk.entries(), ceil_div(walk.entries(), kSamples),
             [&](int64_t, int64_t target) { sampled.append({target, target}); });
  return sampled.ascends;
}

bool all_ascend(const Walk& walk, Pool pool) {
  const int64_t entries = walk.entries();
  const int64_t tasks = pool.tasks_for(entries * sizeof(int32_t));
  std::vector<Order> orders(tasks);
  std::atomic<bool> descends = false;
  pool.run(tasks, [&](int64_t task) {
    const int64_t end = Pool::cut(entries, tasks, task + 1);
    Order own;
    for (int64_t at = Pool::cut(entries, tasks, task); at < end && !descends; at += kBetweenLooks) {
      walk.raw_pairs(at, std::min(at + kBetweenLooks, end), [&](const Entries& block) {
        own.append(
            {target_of(block, 0), target_of(block, block.count - 1), loops().ascends(block)});
      });
      if (!own.ascends) descends = true;
    }
    orders[task] = own;
  });
  Order all;
  for (const Order& order : orders) all.append(order);
  return all.ascends;
}

}  // namespace

TargetOrder find_order(const ScatterProblem& problem, Pool pool) {
  const Indexed& indexed = problem.indexed;
  const Walk walk(indexed, indexed.has_rows(), nullptr);
  if (!sample_ascends(walk)) return {};
  if (gains_from_starts(problem)) {
    const IndexArray& ids = indexed.indices[0];
    if (auto found = find_starts({ids.values, 0}, ids.values.size, ids.bound, pool)) {
      const bool is_padded = found->entries.kept() < ids.values.size;
      if (!is_padded || ids.wrap_by == 0) {
        if (is_padded && indexed.saw_bad_index) *indexed.saw_bad_index = true;
        return {true, found->entries, std::move(found->memory)};
      }
    }
  }
  return {all_ascend(walk, pool)};
}

}  // namespace maskops::cpu
