#include "train/cholesky.hpp"

#include <cmath>

#include "runtime/target.hpp"
#include "train/chunks.hpp"

namespace thalweg {
namespace {

constexpr Index kPanel = 96;  // rows that are finished together
constexpr Index kStrip = 32;  // columns of one task

class Factorisation {
 public:
  Factorisation(double* matrix, Index side) : matrix_(matrix), side_(side) {}

  // Finishes rows [top, end) in one strip, whose diagonal block must be done or be this strip's.
  // `negated` gets minus those rows.
  bool solve_strip(Index top, Index end, Index column, double* negated) const {
    const Index width = std::min(kStrip, side_ - column);
    for (Index row = top; row < std::min(end, column + width); ++row) {
      double* line = at(row, column);
      const Index group = row - (row - top) % kCholeskyUnit;
      if (row == group) subtract(top, row - top, row, kCholeskyUnit, column, negated);
      subtract(group, row - group, row, 1, column, negated + (group - top) * kStrip);
      double pivot = *at(row, row);
      if (row >= column) {
        if (!(pivot > 0)) return false;
        pivot = std::sqrt(pivot);
      }
      const double gain = 1 / pivot;
      for (Index j = 0; j < width; ++j) line[j] *= gain;
      for (Index j = 0; j < width; ++j) negated[(row - top) * kStrip + j] = -line[j];
    }
    return true;
  }

  // Takes the outer products of `depth` finished rows off `rows` later rows, in one strip.
  void subtract(Index top, Index depth, Index row, Index rows, Index column,
                const double* negated) const {
    kernels_.multiply(
        {at(top, row), 1, side_, negated, kStrip, at(row, column), side_, depth, true}, rows,
        std::min(kStrip, side_ - column) / kernels_.lanes);
  }

 private:
  [[nodiscard]] double* at(Index i, Index j) const { return matrix_ + i * side_ + j; }

  const Kernels<double>& kernels_ = kernels<double>();
  double* matrix_;
  Index side_;
};

}  // namespace

bool factor_cholesky(double* matrix, Index side, int threads) {
  const Factorisation work(matrix, side);
  const Buffer<double> strips(kPanel * round_up(side, kStrip));
  const auto negated = [&](Index column) { return strips.data() + column * kPanel; };
  bool definite = true;
  for (Index top = 0; top < side; top += kPanel) {
    const Index end = std::min(top + kPanel, side);
    for (Index column = top; definite && column < end; column += kStrip) {
      definite = work.solve_strip(top, end, column, negated(column));
    }
    if (!definite) return false;
    const Index tasks = divide_up(side - end, kStrip);
    const int team = side - end > 2 * kPanel ? threads : 1;
    parallel_for(tasks, team, [&](Index task, Member& /*member*/) {
      work.solve_strip(top, end, end + task * kStrip, negated(end + task * kStrip));
    });
    parallel_for(tasks, team, [&](Index task, Member& member) {
      // Long and short strips alternate, so that each thread's share is about equal.
      const Index column = end + (task % 2 == 0 ? tasks - 1 - task / 2 : task / 2) * kStrip;
      const Index rows = std::min(column + kStrip, side) - end;
      work.subtract(top, end - top, end, rows, column, negated(column));
      member.spend(rows * kPanel * kStrip);
    });
  }
  return true;
}

}  // namespace thalweg
