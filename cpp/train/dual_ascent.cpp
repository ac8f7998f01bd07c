#include "train/dual_ascent.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>
#include <vector>

#include "core/prefetch.hpp"
#include "runtime/threads.hpp"
#include "train/buffer.hpp"
#include "train/row_stream.hpp"

namespace thalweg {
namespace {

// All that a step needs to know of a term, on one cache line.
struct alignas(kCacheLine) Coordinate {
  double slope;
  double change;  // in the last step
  double target;
  double lower;
  double upper;
  double step;  // over-relaxed
  Index start;
  std::uint32_t length;
  std::uint32_t term;
};

template <bool Thresholded>
class Ascent {
 public:
  Ascent(const DualProblem& problem, const std::int64_t* active, Index count, DualPoint& point)
      : problem_(problem), point_(point), block_(point.block), coordinates_(count), order_(count) {
    for (Index k = 0; k < count; ++k) {
      const Index term = active[k];
      const Index row = term < problem.rows.count ? term : term % problem.rows.count;
      const double gamma = problem.gamma != nullptr ? problem.gamma[term] : 0;
      const double curvature =
          problem.squares[row] / problem.l2 + block_dot(line_of(k), line_of(k)) + gamma;
      const Index start = problem.rows.starts[row];
      coordinates_[k] = {point.slopes[term],
                         0,
                         problem.target[term],
                         problem.lower[term],
                         problem.upper[term],
                         kRelaxation / std::max(curvature, std::numeric_limits<double>::min()),
                         start,
                         static_cast<std::uint32_t>(problem.rows.starts[row + 1] - start),
                         static_cast<std::uint32_t>(term)};
      order_[k] = static_cast<std::uint32_t>(k);
    }
  }

  Index run(double wanted, Index budget, std::uint64_t seed, Member& member) {
    Index work = 0;
    double least = std::numeric_limits<double>::infinity();
    bool steady = true;
    for (Index sweeps = 0; work < budget && !order_.empty(); ++sweeps) {
      shuffle(seed);
      const double gap = sweep(steady && sweeps >= kPlainSweeps ? kMomentum : 0, work, member);
      steady = steady && gap < kRelapse * least;
      least = std::min(least, gap);
      if (!(gap + move_anchor() > wanted)) break;
    }
    for (const Coordinate& each : coordinates_) point_.slopes[each.term] = each.slope;
    return work;
  }

 private:
  // Rows are prefetched this many steps ahead, unless they are few enough to stay in cache.
  static constexpr Index kAhead = 4;
  static constexpr Index kCachedEntries = 1 << 18;
  // Longer steps save a fifth of the sweeps on text. Where many are needed, as for rows that are
  // nearly equal, momentum saves a third more. It can diverge, so it ends if the gap relapses.
  static constexpr double kRelaxation = 1.3;
  static constexpr double kMomentum = 0.4;
  static constexpr double kRelapse = 3;
  static constexpr Index kPlainSweeps = 12;
  // The cost of a step apart from its entries, in entries.
  static constexpr Index kStepCost = 8;

  // Every row moves the block, so its L1 terms get a step after this many rows.
  static constexpr Index kKinkPeriod = 64;

  [[nodiscard]] const double* line_of(Index k) const { return block_.lines + k * block_.width; }

  [[nodiscard]] double block_dot(const double* first, const double* second) const {
    double sum = 0;
    for (Index j = 0; j < block_.width; ++j) sum += first[j] * second[j];
    return sum;
  }

  void add_to_block(const double* line, double change) const {
    for (Index j = 0; j < block_.width; ++j) block_.weights[j] += change * line[j];
  }

  void step_kinks() const {
    for (Index j = 0; j < block_.kinks; ++j) {
      const double* line = block_.kink_lines + j * block_.width;
      const double old = block_.kink_slopes[j];
      const double unbounded = old - block_dot(line, block_.weights) / block_dot(line, line);
      block_.kink_slopes[j] = std::clamp(unbounded, -problem_.l1, problem_.l1);
      add_to_block(line, block_.kink_slopes[j] - old);
    }
  }

  // Returns about what it would cost the gap to balance the slopes on the block's columns.
  [[nodiscard]] double move_anchor() const {
    double cost = 0;
    for (Index j = 0; j < block_.width; ++j) {
      const double move = block_.weights[j] - block_.anchor[j];
      block_.anchor[j] = block_.weights[j];
      block_.weights[j] += block_.carry[j] * move;
      cost += move * move;
    }
    return cost;
  }

  void shuffle(std::uint64_t& seed) {
    std::uint64_t state = seed = mix_bits(seed + 1);
    for (std::size_t left = order_.size(); left > 1; --left) {
      state = state * 6364136223846793005U + 1442695040888963407U;  // Knuth's generator
      std::swap(order_[left - 1], order_[(state >> 32) * left >> 32]);
    }
  }

  [[nodiscard]] double score(const Coordinate& at) const {
    const double* values = problem_.rows.values + at.start;
    const std::int32_t* indices = problem_.rows.indices + at.start;
    const double* sums = point_.sums;
    const double l1 = problem_.l1;
    const auto term = [=](Index k) {
      const double sum = sums[indices[k]];
      return values[k] * (Thresholded ? sum - std::min(std::max(sum, -l1), l1) : sum);
    };
    double even = 0;
    double odd = 0;
    const Index length = at.length;
    Index k = 0;
    for (; k + 4 <= length; k += 4) {
      even += term(k) + term(k + 2);
      odd += term(k + 1) + term(k + 3);
    }
    for (; k < length; ++k) even += term(k);
    return even + odd;
  }

  void add(const Coordinate& at, double change) const {
    const double* values = problem_.rows.values + at.start;
    const std::int32_t* indices = problem_.rows.indices + at.start;
    double* sums = point_.sums;
    for (Index k = 0, length = at.length; k < length; ++k) sums[indices[k]] += change * values[k];
  }

  void fetch_entries(const Coordinate& at) const {
    const Index end = at.start + std::min<Index>(at.length, 128);
    for (Index k = at.start; k < end + 7; k += 8) prefetch(problem_.rows.values + k);
    for (Index k = at.start; k < end + 15; k += 16) prefetch(problem_.rows.indices + k);
  }

  // Returns the sum of the terms' gaps, each as it was just before its step.
  double sweep(double momentum, Index& work, Member& member) {
    const auto count = static_cast<Index>(order_.size());
    const double gain = 1 / problem_.l2;
    const bool prefetches = problem_.rows.starts[problem_.rows.count] > kCachedEntries;
    double gap = 0;
    double squares = 0;
    Index moved = 0;
    Index kept = 0;
    for (Index k = 0; k < count; ++k) {
      if (k + 2 * kAhead < count) prefetch(&coordinates_[order_[k + 2 * kAhead]]);
      if (prefetches && k + kAhead < count) {
        fetch_entries(coordinates_[order_[k + kAhead]]);
        prefetch(line_of(order_[k + kAhead]));
      }
      Coordinate& at = coordinates_[order_[k]];
      if (block_.kinks > 0 && k % kKinkPeriod == 0) step_kinks();
      const double* line = line_of(order_[k]);
      const double dense = block_dot(line, block_.weights);
      const double gamma = problem_.gamma != nullptr ? problem_.gamma[at.term] : 0;
      const double rise = at.target - gain * score(at) - dense - gamma * at.slope;
      const double room = (rise > 0 ? at.upper : at.lower) - at.slope;
      work += at.length + kStepCost;
      member.spend(at.length + kStepCost);
      if (room == 0) {
        at.change = 0;
        // A slope that is pressed hard against its bound is set aside.
        if (std::abs(rise) <= margin_) order_[kept++] = order_[k];
        continue;
      }
      order_[kept++] = order_[k];
      gap += gamma > 0 ? std::min(room * rise, rise * rise / (2 * gamma)) : room * rise;
      squares += rise * rise;
      ++moved;
      const double unbounded = at.slope + at.step * rise + momentum * at.change;
      const double slope = std::min(std::max(unbounded, at.lower), at.upper);
      at.change = slope - at.slope;
      add(at, at.change);
      add_to_block(line, at.change);
      at.slope = slope;
    }
    order_.resize(kept);
    margin_ = kMargin * std::sqrt(squares / static_cast<double>(std::max<Index>(moved, 1)));
    return gap;
  }

  // In root mean squares of the last sweep's violations. Half or 1.5 times this is slower on text.
  static constexpr double kMargin = 1;

  const DualProblem& problem_;
  DualPoint& point_;
  const Block block_;
  std::vector<Coordinate> coordinates_;
  std::vector<std::uint32_t> order_;
  double margin_ = std::numeric_limits<double>::infinity();
};

}  // namespace

void squared_norms(const SparseRows& rows, double* squares) {
  const Buffer<double> merged(rows.columns);
  run_together(1, [&](Member& member) {
    for (Index row = 0; row < rows.count; ++row) {
      const Index first = rows.starts[row];
      const Index end = rows.starts[row + 1];
      for (Index k = first; k < end; ++k) merged[rows.indices[k]] += rows.values[k];
      double sum = 0;
      for (Index k = first; k < end; ++k) {
        const double value = std::exchange(merged[rows.indices[k]], 0.0);
        sum += value * value;
      }
      squares[row] = sum;
      member.spend(end - first);
    }
  });
}

Index ascend_dual(const DualProblem& problem, const std::int64_t* active, Index count, double gap,
                  Index budget, std::uint64_t seed, DualPoint& point) {
  Index work = 0;
  run_together(1, [&](Member& member) {
    work = problem.l1 > 0
               ? Ascent<true>(problem, active, count, point).run(gap, budget, seed, member)
               : Ascent<false>(problem, active, count, point).run(gap, budget, seed, member);
  });
  return work;
}

}  // namespace thalweg
