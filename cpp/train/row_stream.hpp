// The rows that one thread visits, in order, with a view of those to come.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <numeric>

#include "runtime/target.hpp"
#include "train/problem.hpp"

namespace thalweg {

// SplitMix64's output function.
inline std::uint64_t mix_bits(std::uint64_t value) {
  value += 0x9E3779B97F4A7C15ULL;
  value = (value ^ (value >> 30)) * 0xBF58476D1CE4E5B9ULL;
  value = (value ^ (value >> 27)) * 0x94D049BB133111EBULL;
  return value ^ (value >> 31);
}

inline Shuffle make_shuffle(Index rows, std::uint64_t seed) {
  Shuffle shuffle{};
  shuffle.size = static_cast<std::uint32_t>(rows);
  shuffle.low_bits = (static_cast<std::uint32_t>(std::bit_width(shuffle.size)) + 1) / 2;
  // With few rows a tight range would leave too few digits to mix.
  const Index least = std::max<Index>(rows, 64);
  shuffle.low_bits = std::max(shuffle.low_bits, 3U);
  shuffle.high_range = static_cast<std::uint32_t>(divide_up(least, Index{1} << shuffle.low_bits));
  for (std::uint32_t& key : shuffle.keys) {
    seed = mix_bits(seed);
    key = static_cast<std::uint32_t>(seed >> 32);
  }
  return shuffle;
}

// Replaces positions in the order of visits by the rows that are visited there.
inline void find_rows(const Dataset& data, const Shuffle* shuffle, RowId* positions, Index count) {
  if (shuffle != nullptr) kernel_table().shuffle(*shuffle, positions, count);
  for (Index i = 0; data.subset != nullptr && i < count; ++i) {
    positions[i] = data.subset[positions[i]];
  }
}

// Positions [first, first + length), then the same every `period`, up to `end`.
struct Runs {
  Index first;
  Index length;
  Index period;
  Index end;

  static Runs between(Index first, Index end) { return {first, end - first, end - first, end}; }
};

class RowStream {
 public:
  static constexpr Index kMostAtOnce = 256;

  RowStream(const Dataset& data, const Shuffle* shuffle, Runs runs, Index ahead)
      : data_(data), shuffle_(shuffle), runs_(runs), ahead_(ahead) {
    if (runs.length == runs.period) runs_ = Runs::between(runs.first, runs.end);
  }

  Selection take(Index count) {
    if (next_ + count + ahead_ > filled_) refill();
    const Selection selection{
        ids_.data() + next_, count, ahead_,
        shuffle_ == nullptr && data_.subset == nullptr && runs_.length == runs_.period};
    next_ += count;
    return selection;
  }

 private:
  static constexpr Index kCapacity = 4 * kMostAtOnce;

  void refill() {
    const Index kept = filled_ - next_;
    std::copy_n(ids_.data() + next_, kept, ids_.data());
    next_ = 0;
    filled_ = kept;
    while (filled_ < kCapacity && runs_.first + done_ < runs_.end) {
      const Index position = runs_.first + done_;
      const Index count =
          std::min({kCapacity - filled_, runs_.length - done_, runs_.end - position});
      std::iota(ids_.data() + filled_, ids_.data() + filled_ + count, static_cast<RowId>(position));
      filled_ += count;
      done_ += count;
      if (done_ == runs_.length) {
        runs_.first += runs_.period;
        done_ = 0;
      }
    }
    find_rows(data_, shuffle_, ids_.data() + kept, filled_ - kept);
    // Past the end, row 0 stands in as the row to prefetch.
    const Index padding = std::min(ahead_, kCapacity - filled_);
    std::fill_n(ids_.data() + filled_, padding, 0);
    filled_ += padding;
  }

  const Dataset& data_;
  const Shuffle* shuffle_;
  Runs runs_;
  Index ahead_;
  Index done_ = 0;
  Index next_ = 0;
  Index filled_ = 0;
  std::array<RowId, kCapacity> ids_;
};

}  // namespace thalweg
