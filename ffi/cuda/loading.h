// Loads every kernel at once. CUDA would load each at its first launch, which waits for the whole
// device, and so can deadlock beside a collective that waits for this thread.
#pragma once

namespace maskops::cuda {

// Each source file is a module of its own, and names one of its kernels here at start-up.
bool list_module(void (*kernel)());

// On the current device. Throws std::runtime_error if that or its driver cannot run them.
void load_kernels();

}  // namespace maskops::cuda
