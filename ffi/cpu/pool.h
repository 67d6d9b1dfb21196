// Parallel loops on XLA's own thread pool.
#pragma once

#include <cstdint>
#include <functional>

#include "common/space.h"

namespace xla::ffi {
class ThreadPool;
}

namespace maskops::cpu {

// Less memory traffic than this is done sooner than another thread wakes up.
inline constexpr int64_t kMinTaskBytes = 256 << 10;

// A whole job with less than this is quicker on one core. In a program, its operands are in that
// core's cache, and what comes next wants the result there.
inline constexpr int64_t kLeastSharedBytes = 2560 << 10;

class Pool {
 public:
  Pool() = default;  // runs everything on the calling thread
  explicit Pool(xla::ffi::ThreadPool& threads) : threads_(&threads) {}

  int64_t size() const;

  // Without the other threads, if a job of this much traffic is too small for them.
  Pool for_job(int64_t bytes) const { return bytes < kLeastSharedBytes ? Pool() : *this; }

  // Runs task(0) to task(count - 1) and waits for them. Rethrows the first exception.
  template <class Task>
  void run(int64_t count, const Task& task) const {
    if (count > 1 && threads_) return share(count, std::cref(task));
    for (int64_t i = 0; i < count; ++i) task(i);
  }

  // How many tasks to cut `bytes` of traffic into, where the cut cannot change the result.
  int64_t tasks_for(int64_t bytes) const {
    if (bytes < 2 * kMinTaskBytes) return 1;
    const int64_t threads = size();
    return threads == 1 ? 1 : std::min(bytes / kMinTaskBytes, 16 * threads);
  }

  // Covers items [0, count) with task(begin, end).
  template <class Task>
  void for_ranges(int64_t count, int64_t bytes_per_item, const Task& task) const {
    const int64_t tasks = std::min(count, tasks_for(count * bytes_per_item));
    run(tasks, [&](int64_t i) { task(cut(count, tasks, i), cut(count, tasks, i + 1)); });
  }

  // Runs task(i, pool) for independent problems: side by side if there are enough of them to fill
  // the pool, else in turn, each with the whole pool.
  template <class Task>
  void for_problems(int64_t count, int64_t bytes_each, const Task& task) const {
    const Pool pool = for_job(count * bytes_each);
    if (bytes_each >= 2 * kMinTaskBytes && count < 4 * pool.size()) {
      for (int64_t i = 0; i < count; ++i) task(i, pool);
      return;
    }
    pool.for_ranges(count, bytes_each, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) task(i, Pool());
    });
  }

  // Where part i begins when `count` items are cut into even `parts`.
  static int64_t cut(int64_t count, int64_t parts, int64_t i) {
    return count / parts * i + std::min(i, count % parts);
  }

 private:
  void share(int64_t count, const std::function<void(int64_t)>& task) const;

  xla::ffi::ThreadPool* threads_ = nullptr;
};

// XLA's threads flush subnormal numbers to zero, which would change cells that no update touches.
// While this lives, the calling thread keeps them.
class KeepSubnormals {
 public:
  KeepSubnormals();
  ~KeepSubnormals();

 private:
  uint64_t saved_;
};

}  // namespace maskops::cpu
