#include "cuda/scatter.h"

#include "cuda/kernels.h"
#include "cuda/memory.h"

namespace maskops::cuda {

void start_from_x(const ScatterProblem& p, Device& device) {
  copy_all(p.x, p.out, device);
  if (p.count_ties) set_all(p.ties.data, p.ties.item, p.ties.size, 1, device);
}

void scatter(const Call& call, Device& device) {
  const ScatterProblem p(call);
  if (p.out.size == 0) return;
  if (p.indexed.space.count() == 0) return start_from_x(p, device);
  if (p.reduce == Reduce::kAssign) return scatter_assign(p, device);
  if (p.ordering || !scatter_atomic(p, call.flag("deterministic"), device))
    scatter_sorted(p, device);
}

}  // namespace maskops::cuda
