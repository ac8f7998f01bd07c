// Class codes for labels that are small whole numbers, in one read of y.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <type_traits>
#include <vector>

#include "runtime/threads.hpp"
#include "train/buffer.hpp"

namespace thalweg {

// Writes each label as a byte, and tells whether all are whole numbers from -128 to 127.
template <class Label>
bool narrow_labels(const Label* labels, Index count, std::uint8_t* codes) {
  std::uint64_t outside = 0;
  for (Index i = 0; i < count; ++i) {
    const Label label = labels[i];
    if constexpr (std::is_integral_v<Label>) {
      codes[i] = static_cast<std::uint8_t>(label);
      outside |= (static_cast<std::uint64_t>(label) + 128) >> 8;
    } else {
      const auto code = static_cast<std::int8_t>(label >= -128 && label <= 127 ? label : 0);
      codes[i] = static_cast<std::uint8_t>(code);
      outside |= static_cast<std::uint64_t>(static_cast<Label>(code) != label);
    }
  }
  return outside == 0;
}

// Usually every code up to the largest has been seen, which is quicker to check than to mark.
inline void note_codes(const std::uint8_t* codes, Index count, std::array<bool, 256>& seen) {
  std::uint8_t largest = 0;
  for (Index i = 0; i < count; ++i) largest = std::max(largest, codes[i]);
  if (std::ranges::find(seen, false) - seen.begin() > largest) return;
  for (Index i = 0; i < count; ++i) seen[codes[i]] = true;
}

// Writes each label's position among the sorted classes, which it returns. Returns none unless
// every label is a whole number from -128 to 127.
template <class Label>
std::vector<int> encode_small_labels(const Label* labels, Index rows, int threads,
                                     std::uint8_t* codes) {
  constexpr Index kSpan = 1 << 16;
  constexpr Index kBlock = 1024;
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
    for (Index row = first; row < end && small.load(std::memory_order_relaxed); row += kBlock) {
      const Index count = std::min(kBlock, end - row);
      if (!narrow_labels(labels + row, count, codes + row)) small = false;
      note_codes(codes + row, count, own);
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
