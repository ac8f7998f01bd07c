// Zeroed memory that starts on a cache line and shares no line with anything else.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <memory>
#include <new>

#include "core/views.hpp"

#ifdef __linux__
#include <sys/mman.h>
#endif

namespace thalweg {

inline Index round_up(Index count, Index unit) { return (count + unit - 1) / unit * unit; }
inline Index divide_up(Index count, Index unit) { return (count + unit - 1) / unit; }

template <class T>
Index whole_lines(Index count) {
  return round_up(count, std::max<Index>(kCacheLine / static_cast<Index>(sizeof(T)), 1));
}

template <class T>
class Buffer {
 public:
  Buffer() = default;

  explicit Buffer(Index size) {
    const auto bytes = static_cast<std::size_t>(whole_lines<T>(size)) * sizeof(T);
    std::size_t space = bytes + kCacheLine;
    void* start = std::calloc(space, 1);
    if (start == nullptr) throw std::bad_alloc();
    memory_.reset(start);
    data_ = static_cast<T*>(std::align(kCacheLine, bytes, start, space));
#ifdef __linux__
    // Faulting in small pages would cost more than most passes over a large buffer.
    constexpr std::size_t kHugePage = std::size_t{1} << 21;
    if (space > 2 * kHugePage && std::align(kHugePage, kHugePage, start, space) != nullptr) {
      madvise(start, space / kHugePage * kHugePage, MADV_HUGEPAGE);
    }
#endif
  }

  [[nodiscard]] T* data() const { return data_; }
  T& operator[](Index i) const { return data_[i]; }

 private:
  struct Free {
    void operator()(void* memory) const { std::free(memory); }
  };
  std::unique_ptr<void, Free> memory_;
  T* data_ = nullptr;
};

}  // namespace thalweg
