// A random order that needs no table: a Feistel network over (high, low) digits, which any thread
// can evaluate at any position. Its range just covers the rows; a value past them is sent through
// again, which ends because the network is a bijection.
#pragma once

#include "core/views.hpp"
#include "simd/vector.hpp"

namespace thalweg::THALWEG_TARGET {

THALWEG_INLINE std::uint32_t hash16(std::uint32_t value, std::uint32_t key) {
  value = (value ^ key) * 0x9E3779B1U;
  return ((value ^ (value >> 15)) * 0x85EBCA6BU) >> 16;
}

THALWEG_INLINE RowId scramble(const Shuffle& shuffle, RowId position) {
  const std::uint32_t mask = (1U << shuffle.low_bits) - 1;
  std::uint32_t low = position & mask;
  std::uint32_t high = position >> shuffle.low_bits;
  unrolled<Shuffle::kRounds / 2>([&](Index pair) {
    low ^= hash16(high, shuffle.keys[2 * pair]) & mask;
    high += (hash16(low, shuffle.keys[2 * pair + 1]) * shuffle.high_range) >> 16;
    high -= high >= shuffle.high_range ? shuffle.high_range : 0;
  });
  return (high << shuffle.low_bits) | low;
}

THALWEG_FLATTEN inline void shuffle(const Shuffle& keys, RowId* positions, Index count) {
  const Shuffle own = keys;
  constexpr Index kGroup = 128;
  for (Index first = 0; first < count; first += kGroup) {
    RowId* group = positions + first;
    const Index size = smaller(kGroup, count - first);
    RowId largest = 0;
    for (Index i = 0; i < size; ++i) {
      group[i] = scramble(own, group[i]);
      largest = group[i] > largest ? group[i] : largest;
    }
    if (largest < own.size) continue;
    for (Index i = 0; i < size; ++i) {
      while (group[i] >= own.size) group[i] = scramble(own, group[i]);
    }
  }
}

}  // namespace thalweg::THALWEG_TARGET
