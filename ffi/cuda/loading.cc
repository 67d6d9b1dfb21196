#include "cuda/loading.h"

#include <cuda.h>

#include <vector>

#include "cuda/device.h"

namespace maskops::cuda {
namespace {

std::vector<const void*>& listed() {
  static std::vector<const void*> kernels;
  return kernels;
}

// The driver is looked up, not linked, so that the module imports on a machine without one.
template <class Function, class... Arguments>
void call_driver(const char* name, Arguments... arguments) {
  void* function = nullptr;
  succeed(cudaGetDriverEntryPointByVersion(name, &function, CUDART_VERSION, cudaEnableDefault),
          "finding the driver");
  const auto status = function ? cudaError_t(reinterpret_cast<Function*>(function)(arguments...))
                               : cudaErrorInsufficientDriver;
  succeed(status, "loading kernels");
}

#define MASKOPS_DRIVER(function, ...) call_driver<decltype(function)>(#function, __VA_ARGS__)

}  // namespace

bool list_module(void (*kernel)()) {
  listed().push_back(reinterpret_cast<const void*>(kernel));
  return true;
}

void load_kernels() {
  for (const void* kernel : listed()) {
    CUfunction known = nullptr;
    succeed(cudaGetFuncBySymbol(&known, kernel), "loading kernels");
    CUmodule module = nullptr;
    unsigned count = 0;
    MASKOPS_DRIVER(cuFuncGetModule, &module, known);
    MASKOPS_DRIVER(cuModuleGetFunctionCount, &count, module);
    std::vector<CUfunction> functions(count);
    MASKOPS_DRIVER(cuModuleEnumerateFunctions, functions.data(), count, module);
    for (CUfunction function : functions) MASKOPS_DRIVER(cuFuncLoad, function);
  }
}

}  // namespace maskops::cuda
