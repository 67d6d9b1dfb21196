// Stands in for ffi/cuda/loading.cc, which needs a driver.
#include "cuda/loading.h"

#include "cuda/device.h"

namespace maskops::cuda {

bool list_module(void (*)()) { return true; }

void load_kernels() { succeed(shim::admit(), "loading kernels"); }

}  // namespace maskops::cuda
