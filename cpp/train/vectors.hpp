// Long-vector arithmetic for the outer solvers. BLAS would leave its threads spinning against ours,
// and its sums depend on their number.
#pragma once

#include <numeric>
#include <vector>

#include "runtime/target.hpp"
#include "runtime/threads.hpp"
#include "train/buffer.hpp"

namespace thalweg {

// Adds `factor * addend` to `target` unless `addend` is null, and returns target · other.
inline double add_and_dot(double* target, double factor, const double* addend, const double* other,
                          Index size, int threads) {
  constexpr Index kSpan = 1 << 14;
  std::vector<double> dots(divide_up(size, kSpan));
  parallel_for(std::ssize(dots), threads, [&](Index span, Member& /*member*/) {
    const Index first = span * kSpan;
    dots[span] = kernel_table().add_and_dot(target + first, factor,
                                            addend != nullptr ? addend + first : nullptr,
                                            other + first, std::min(kSpan, size - first));
  });
  return std::accumulate(dots.begin(), dots.end(), 0.0);
}

}  // namespace thalweg
