// Splits a pass into chunks of rows. The split depends on the data alone, and the chunks' sums are
// added in order, so the number of threads cannot change a bit of the result.
#pragma once

#include <algorithm>
#include <bit>
#include <memory>
#include <type_traits>
#include <vector>

#include "runtime/threads.hpp"
#include "train/problem.hpp"

namespace thalweg {

struct PassSize {
  Index row_cost;  // about the cycles that a row takes
  Index sums;      // by column
  Index totals;
};

class Chunks {
 public:
  // Less work does not repay handing it to a thread.
  static constexpr Index kLeastCycles = 40'000;

  // Each chunk has `sums` numbers of its own to fill.
  Chunks(const Dataset& data, Index row_cost, Index sums)
      : rows_(data.rows),
        unit_(data.x.columns >= kWide && !data.sparse() && data.x.column_step == 1 ? 4 : 16) {
    const Index cycles = rows_ * row_cost;
    const Index by_time = cycles / std::max(kLeastCycles, 16 * sums);
    const Index by_memory =
        std::max<Index>(data.x.entries / 64, 1 << 18) / std::max<Index>(sums, 1);
    Index count = std::min({by_time, by_memory, rows_ / unit_, Index{256}});
    if (cycles > std::max(2 * kLeastCycles, 4 * sums) && rows_ >= 2 * unit_) {
      count = std::max<Index>(count, 2);
    }
    count_ =
        static_cast<Index>(std::bit_floor(static_cast<std::uint64_t>(std::max<Index>(count, 1))));
  }

  [[nodiscard]] Index count() const { return count_; }

  [[nodiscard]] Index start(Index chunk) const {
    return chunk == count_ ? rows_ : rows_ * chunk / count_ / unit_ * unit_;
  }

  // A bound on the rows of a chunk.
  [[nodiscard]] Index longest() const { return rows_ / count_ + unit_ + 1; }

 private:
  // Chunks have whole vectors of rows, unless one row is much work already.
  static constexpr Index kWide = 1 << 14;
  Index rows_;
  Index unit_;
  Index count_;
};

// Adds the chunks' sums in order, and in double.
template <class T>
Buffer<double> add_chunks(std::vector<Buffer<T>>& chunks, Index size, int threads) {
  Buffer<double> total;
  std::size_t next = 0;
  if constexpr (std::is_same_v<T, double>) {
    total = std::move(chunks[next++]);
  } else {
    total = Buffer<double>(size);
  }
  const Index cost = std::ssize(chunks);
  in_spans(size, cost, threads, [&, to = total.data()](Index first, Index end) {
    for (std::size_t chunk = next; chunk < chunks.size(); ++chunk) {
      const T* from = chunks[chunk].data();
      for (Index i = first; i < end; ++i) to[i] += from[i];
    }
  });
  return total;
}

// A workspace for each thread, made by that thread when it first needs it.
template <class Workspace>
class PerThread {
 public:
  explicit PerThread(int threads) : workspaces_(std::clamp(threads, 1, kMaxThreads)) {}

  template <class Make>
  Workspace& get(const Member& member, const Make& make) {
    std::unique_ptr<Workspace>& own = workspaces_[member.index()];
    if (!own) own = std::make_unique<Workspace>(make());
    return *own;
  }

 private:
  std::vector<std::unique_ptr<Workspace>> workspaces_;
};

}  // namespace thalweg
