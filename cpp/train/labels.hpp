// Class codes for labels that are small whole numbers, in one read of y.
#pragma once

#include <array>
#include <atomic>
#include <vector>

#include "runtime/threads.hpp"
#include "train/buffer.hpp"

namespace thalweg {

// Writes each label's position among the sorted classes, which it returns. Returns none unless
// every label is a whole number from -128 to 127.
template <class Label>
std::vector<int> encode_small_labels(const Label* labels, Index rows, int threads,
                                     std::uint8_t* codes) {
  constexpr Index kSpan = 1 << 16;
  const auto in_spans = [&](const auto& body) {
    parallel_for(divide_up(rows, kSpan), threads, [&](Index span, Member& member) {
      body(span * kSpan, std::min(span * kSpan + kSpan, rows));
      member.spend(kSpan);
    });
  };
  std::array<std::atomic<bool>, 256> seen{};
  std::atomic<bool> small{true};
  in_spans([&, labels, codes](Index first, Index end) {
    std::array<bool, 256> own{};
    for (Index row = first; row < end && small.load(std::memory_order_relaxed); row += 1024) {
      bool fits = true;
      for (Index i = row; i < std::min(row + 1024, end); ++i) {
        const Label label = labels[i];
        const auto code = static_cast<std::int8_t>(label >= -128 && label <= 127 ? label : 0);
        fits &= static_cast<Label>(code) == label;
        codes[i] = static_cast<std::uint8_t>(code);
        own[static_cast<std::uint8_t>(code)] = true;
      }
      if (!fits) small = false;
    }
    for (int code = 0; code < 256; ++code) {
      if (own[code]) seen[code] = true;
    }
  });
  std::vector<int> classes;
  std::array<std::uint8_t, 256> position{};
  for (int label = -128; small && label < 128; ++label) {
    if (!seen[label & 255]) continue;
    position[label & 255] = static_cast<std::uint8_t>(classes.size());
    classes.push_back(label);
  }
  if (!classes.empty() && (classes.front() != 0 || classes.back() + 1 != std::ssize(classes))) {
    in_spans([&, codes](Index first, Index end) {
      for (Index i = first; i < end; ++i) codes[i] = position[codes[i]];
    });
  }
  return classes;
}

}  // namespace thalweg
