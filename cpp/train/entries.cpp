#include "train/entries.hpp"

#include <bit>
#include <cmath>
#include <limits>
#include <stdexcept>

#include "runtime/threads.hpp"
#include "train/chunks.hpp"
#include "train/row_stream.hpp"

namespace thalweg {
namespace {

template <class Position>
void check_positions(const Features& x, int threads) {
  const auto* starts = static_cast<const Position*>(x.starts);
  if (starts[0] != 0 || starts[x.rows] > x.entries ||
      !std::is_sorted(starts, starts + x.rows + 1)) {
    throw std::invalid_argument("the sparse matrix X is corrupt: indptr is out of order or range");
  }
  constexpr Index kSpan = 1 << 18;
  const Index entries = starts[x.rows];
  parallel_for(divide_up(entries, kSpan), threads, [&](Index span, Member& member) {
    const auto* indices = static_cast<const Position*>(x.indices) + span * kSpan;
    const Index count = std::min(kSpan, entries - span * kSpan);
    using Bits = std::make_unsigned_t<Position>;
    const auto last =
        static_cast<Bits>(std::min<Index>(x.columns - 1, std::numeric_limits<Position>::max()));
    // The top bit is set by a negative index, and by one past the last column.
    Bits signs = 0;
    for (Index i = 0; i < count; ++i) {
      signs |= static_cast<Bits>(indices[i]) | (last - static_cast<Bits>(indices[i]));
    }
    if (static_cast<Position>(signs) < 0) throw std::invalid_argument(kIndexOutOfRange);
    member.spend(count);
  });
}

}  // namespace

void check_sparse_bounds(const Features& x, int threads) {
  if (x.wide_indices) {
    check_positions<std::int64_t>(x, threads);
  } else {
    check_positions<std::int32_t>(x, threads);
  }
}

void hash_rows(const Features& x, std::uint64_t seed, int threads, std::uint64_t* hashes) {
  const Dataset data{.x = x, .y = {}, .subset = nullptr, .rows = x.rows};
  const Index row_cost = 4 * data.entries_per_row();
  const Chunks chunks(data, row_cost, 0);
  parallel_for(chunks.count(), threads, [&](Index chunk, Member& member) {
    for (Index row = chunks.start(chunk); row < chunks.start(chunk + 1); ++row) {
      std::uint64_t sum = 0;
      for_each_entry(x, row, [&](Index column, double value) {
        const std::uint64_t key =
            (static_cast<std::uint64_t>(column) + seed) * 0xD1342543DE82EF95ULL;
        sum += value != 0 ? mix_bits(std::bit_cast<std::uint64_t>(value) ^ key) : 0;
      });
      hashes[row] = mix_bits(sum + seed);
      member.spend(row_cost);
    }
  });
}

}  // namespace thalweg
