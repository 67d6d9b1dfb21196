// Runs a grid on the calling thread: one block at a time, with a fiber for each of its threads.
//
// Blocks and threads start in an order shuffled from a seed. A thread runs until it must wait, and
// the last one woken runs first, so warps drift as far apart as the barriers allow.
#include <cuda_runtime.h>
#include <ucontext.h>

#include <cfenv>
#include <memory>
#include <numeric>
#include <random>
#include <vector>

namespace shim {

Controls maskops_shim;

namespace {

constexpr unsigned kWarp = 32, kMostThreads = 1024;
constexpr size_t kStackBytes = 128 << 10;

// swapcontext makes a system call, so it only starts a fiber. After that these builtins switch.
struct Context {
  void* registers[5];
};

[[gnu::noinline]] void jump_to(Context& context) { __builtin_longjmp(context.registers, 1); }

[[gnu::noinline]] void switch_from(Context& own, Context& other) {
  if (__builtin_setjmp(own.registers) == 0) jump_to(other);
}

struct Fiber {
  Context context;
  std::unique_ptr<char[]> stack;
  unsigned exchanges;
};

struct Scheduler {
  void suspend() { switch_from(fibers[threadIdx.x].context, context); }

  void wait_among(std::vector<unsigned>& waiting, size_t members) {
    waiting.push_back(threadIdx.x);
    if (waiting.size() == members) {
      std::ranges::shuffle(waiting, random);
      ready.insert(ready.end(), waiting.begin(), waiting.end());
      waiting.clear();
    }
    suspend();
  }

  Context context;
  Fiber fibers[kMostThreads];
  const std::function<void()>* thread;
  unsigned threads, finished, barriers;
  bool votes[2];  // two rounds, since a thread may be one barrier ahead
  std::minstd_rand random;
  std::vector<unsigned> ready, at_barrier, at_exchange[kMostThreads / kWarp];
  uint64_t passed[2][kMostThreads];  // two rounds, since a lane may be one exchange ahead
};

thread_local std::unique_ptr<Scheduler> scheduler;

void run_threads() {
  while (true) {
    (*scheduler->thread)();
    ++scheduler->finished;
    scheduler->suspend();
  }
}

[[gnu::noinline]] void start(Fiber& fiber) {
  fiber.stack.reset(new char[kStackBytes]);
  ucontext_t first;
  getcontext(&first);
  first.uc_stack = {fiber.stack.get(), 0, kStackBytes};
  makecontext(&first, run_threads, 0);
  if (__builtin_setjmp(scheduler->context.registers) == 0) setcontext(&first);
}

std::vector<unsigned> shuffled(unsigned count) {
  std::vector<unsigned> numbers(count);
  std::iota(numbers.begin(), numbers.end(), 0);
  std::ranges::shuffle(numbers, scheduler->random);
  return numbers;
}

// False if some threads are left waiting for others that have returned.
bool run_block(const std::vector<unsigned>& order) {
  Scheduler& s = *scheduler;
  s.ready = order;
  s.finished = 0;
  for (unsigned thread : order) s.fibers[thread].exchanges = 0;
  while (!s.ready.empty()) {
    threadIdx.x = s.ready.back();
    s.ready.pop_back();
    Fiber& fiber = s.fibers[threadIdx.x];
    fiber.stack ? switch_from(s.context, fiber.context) : start(fiber);
  }
  return s.finished == s.threads;
}

}  // namespace

cudaError_t run_grid(const cudaLaunchConfig_t& config, const std::function<void()>& thread) {
  const unsigned blocks = config.gridDim.x, threads = config.blockDim.x;
  if (blocks == 0 || blocks > INT32_MAX || threads == 0 || threads > kMostThreads) {
    return cudaErrorInvalidValue;
  }
  if (!scheduler) scheduler = std::make_unique<Scheduler>();
  scheduler->thread = &thread;
  scheduler->threads = threads;
  scheduler->random.seed(maskops_shim.seed + 1);
  maskops_shim.work += int64_t{blocks} * threads;
  gridDim = config.gridDim;

  // XLA's threads flush subnormals, and a GPU's do not.
  std::fenv_t callers;
  std::fegetenv(&callers);
  std::fesetenv(FE_DFL_ENV);
  const std::vector<unsigned> order = shuffled(threads);
  const bool finished = std::ranges::all_of(shuffled(blocks), [&](unsigned block) {
    blockIdx.x = block;
    return run_block(order);
  });
  std::fesetenv(&callers);
  if (!finished) scheduler.reset();
  return finished ? admit(config.stream) : cudaErrorBarrier;
}

bool wait_for_block(bool vote) {
  Scheduler& s = *scheduler;
  if (s.at_barrier.empty()) s.votes[++s.barriers % 2] = false;
  bool& any = s.votes[s.barriers % 2];
  any |= vote;
  s.wait_among(s.at_barrier, s.threads);
  return any;
}

void let_others_run() {
  Scheduler& s = *scheduler;
  s.ready.push_back(threadIdx.x);
  std::swap(s.ready.back(), s.ready[s.random() % s.ready.size()]);
  s.suspend();
}

const uint64_t* exchange(uint64_t bits) {
  Scheduler& s = *scheduler;
  const unsigned own = threadIdx.x;
  uint64_t* passed = s.passed[s.fibers[own].exchanges++ % 2];
  passed[own] = bits;
  s.wait_among(s.at_exchange[own / kWarp], kWarp);
  return passed + own - own % kWarp;
}

}  // namespace shim
