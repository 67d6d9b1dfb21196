// A vector that needs no allocation while it is short. A small call would spend a fifth of its time
// in malloc otherwise.
#pragma once

#include <algorithm>
#include <cstddef>
#include <initializer_list>
#include <vector>

namespace maskops {

template <class T, size_t kInline>
class SmallVector {
 public:
  SmallVector() {}  // leaves the inline elements unset
  SmallVector(std::initializer_list<T> values) {
    for (const T& value : values) push_back(value);
  }
  SmallVector(const SmallVector& other) { *this = other; }
  SmallVector& operator=(const SmallVector& other) {
    reserve(other.size_);
    size_ = other.size_;
    if (this != &other) std::copy_n(other.data_, size_, data_);
    return *this;
  }

  size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  T* begin() { return data_; }
  T* end() { return data_ + size_; }
  const T* begin() const { return data_; }
  const T* end() const { return data_ + size_; }
  T& operator[](size_t i) { return data_[i]; }
  const T& operator[](size_t i) const { return data_[i]; }

  void push_back(T value) { resize(size_ + 1, value); }
  void resize(size_t size, T value = {}) {
    reserve(size);
    while (size_ < size) data_[size_++] = value;
    size_ = size;
  }

 private:
  void reserve(size_t size) {
    if (size <= std::max(kInline, heap_.size())) return;
    std::vector<T> larger(2 * size);
    std::copy_n(data_, size_, larger.data());
    heap_.swap(larger);
    data_ = heap_.data();
  }

  T inline_[kInline];
  std::vector<T> heap_;
  T* data_ = inline_;
  size_t size_ = 0;
};

}  // namespace maskops
