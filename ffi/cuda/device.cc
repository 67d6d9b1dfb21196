#include "cuda/device.h"

#include <stdexcept>
#include <string>

namespace maskops::cuda {

void succeed(cudaError_t status, const char* action) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // clears the error, or CUB would report it again in the next call
  throw std::runtime_error(std::string("CUDA failed while ") + action + ": " +
                           cudaGetErrorString(status));
}

std::array<Array, 3> Device::sorted(Sort sort) {
  needs_.sort = std::move(sort);
  if (is_dry_run()) return {};
  const int64_t first = call_->integer("sorted");
  return {call_->operand(first), call_->operand(first + 1), call_->operand(first + 2)};
}

void Device::enqueued(cudaError_t status, const char* action) {
  succeed(status, action);
  has_enqueued_ = true;
}

void* Device::reserve_bytes(int64_t bytes) {
  constexpr int64_t kAlignment = 256;
  if (bytes == 0) return nullptr;
  const int64_t begin = ceil_div(needs_.workspace, kAlignment) * kAlignment;
  needs_.workspace = begin + bytes;
  if (is_dry_run()) return nullptr;
  const Array workspace = call_->result(call_->integer("workspace"));
  require(needs_.workspace <= workspace.size * workspace.item, "the workspace is too small");
  return workspace.data + begin;
}

void Device::set_bytes(void* to, int value, int64_t bytes) {
  if (is_dry_run() || bytes == 0) return;
  enqueued(cudaMemsetAsync(to, value, bytes, stream_), "setting memory");
}

void Device::copy(void* to, const void* from, int64_t bytes) {
  if (is_dry_run() || bytes == 0) return;
  enqueued(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToDevice, stream_), "copying memory");
}

void Device::wait() { succeed(cudaStreamSynchronize(stream_), "waiting for a check"); }

}  // namespace maskops::cuda
