#include "cuda/card.h"

#include <map>
#include <memory>
#include <stdexcept>
#include <thread>

#include "cuda/device.h"
#include "cuda/loading.h"

namespace maskops::cuda {
namespace {

constexpr int64_t kMostWaiting = 1024;  // host threads inside a check on one GPU

std::mutex cards_mutex;
std::map<int, Card*> cards;  // never freed, as CUDA may shut down first

}  // namespace

Card::Card(int ordinal) {
  load_kernels();
  succeed(cudaDeviceGetAttribute(&multiprocessors_, cudaDevAttrMultiProcessorCount, ordinal),
          "counting multiprocessors");
  const int64_t count = kSlots + kMostWaiting;
  succeed(cudaHostAlloc(&findings_, count * sizeof(Finding), cudaHostAllocMapped),
          "pinning memory");
  std::uninitialized_value_construct_n(findings_, count);
  for (int64_t at = kSlots; at < count; ++at) spare_.push_back(findings_ + at);
}

Card& Card::current() {
  int ordinal = 0;
  succeed(cudaGetDevice(&ordinal), "finding the device");
  const std::lock_guard lock(cards_mutex);
  if (!cards.contains(ordinal)) cards.emplace(ordinal, new Card(ordinal));
  return *cards.at(ordinal);
}

std::vector<Card*> Card::in_use() {
  const std::lock_guard lock(cards_mutex);
  std::vector<Card*> all;
  for (const auto& [ordinal, card] : cards) all.push_back(card);
  return all;
}

Finding* Card::borrow() {
  const std::lock_guard lock(mutex_);
  if (spare_.empty()) throw std::runtime_error("too many threads are waiting for one GPU");
  Finding* finding = spare_.back();
  spare_.pop_back();
  *finding = {};
  return finding;
}

void Card::give_back(Finding* finding) {
  const std::lock_guard lock(mutex_);
  spare_.push_back(finding);
}

std::optional<std::string> why_unusable(const std::vector<int>& ordinals) {
  std::optional<std::string> found;
  // On a thread of its own, so that the caller's current device stays as it is.
  std::thread([&] {
    try {
      for (int ordinal : ordinals) {
        succeed(cudaSetDevice(ordinal), "choosing the device");
        Card::current();
      }
    } catch (const std::runtime_error& error) {
      found = error.what();
    }
  }).join();
  return found;
}

}  // namespace maskops::cuda
