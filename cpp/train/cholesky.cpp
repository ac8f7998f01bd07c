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

void solve_line(const double* factor, Index side, double* line, Index length) {
  const LineKernels& own = kernel_table().lines;
  for (Index i = 0; i < length; ++i) {
    const double* diagonal = factor + i * side + i;
    line[i] /= *diagonal;
    own.add_multiple(line + i + 1, -line[i], diagonal + 1, length - i - 1);
  }
  for (Index i = length - 1; i >= 0; --i) {
    const double* diagonal = factor + i * side + i;
    line[i] = (line[i] - own.dot(diagonal + 1, line + i + 1, length - i - 1)) / *diagonal;
  }
}

// `strip` has the lines as its `width` columns. Each of the two substitutions negates its result,
// so that the product kernel can add where it should subtract.
void solve_abreast(const double* factor, Index side, double* strip, Index width, Index length) {
  constexpr Index kGroup = 24;
  const Kernels<double>& own = kernels<double>();
  for (const Index direction : {1, -1}) {
    // Takes the unknowns [first, end) out of `rows` equations.
    const auto eliminate = [&](Index first, Index end, Index row, Index rows) {
      const Index along = direction > 0 ? side : 1;
      const Index across = direction > 0 ? 1 : side;
      own.multiply({factor + first * along + row * across, across, along, strip + first * width,
                    width, strip + row * width, width, end - first, true},
                   rows, width / own.lanes);
    };
    for (Index done = 0; done < length; done += kGroup) {
      const Index rows = std::min(kGroup, length - done);
      const Index top = direction > 0 ? done : length - done - rows;
      direction > 0 ? eliminate(0, top, top, rows) : eliminate(top + rows, length, top, rows);
      for (Index i = 0; i < rows; ++i) {
        const Index row = direction > 0 ? top + i : top + rows - 1 - i;
        direction > 0 ? eliminate(top, row, row, 1) : eliminate(row + 1, top + rows, row, 1);
        const double gain = -1 / factor[row * side + row];
        for (Index j = 0; j < width; ++j) strip[row * width + j] *= gain;
      }
    }
  }
}

}  // namespace

void solve_cholesky(const double* factor, Index side, double* lines, Index count, Index length,
                    int threads) {
  // Fewer lines would leave most of a vector idle.
  constexpr Index kLeastAbreast = 3;
  if (count < kLeastAbreast) {
    for (Index k = 0; k < count; ++k) solve_line(factor, side, lines + k * length, length);
    return;
  }
  const Index width =
      count > 4 * kStrip ? kStrip : std::min(round_up(count, kCholeskyUnit), kStrip / 2);
  const int team = length * length * width < Chunks::kLeastCycles ? 1 : threads;
  parallel_for(divide_up(count, width), team, [&](Index task, Member& member) {
    double* own = lines + task * width * length;
    const Index used = std::min(width, count - task * width);
    const Buffer<double> strip(length * width);
    for (Index j = 0; j < length; ++j) {
      for (Index k = 0; k < used; ++k) strip[j * width + k] = own[k * length + j];
    }
    solve_abreast(factor, side, strip.data(), width, length);
    for (Index k = 0; k < used; ++k) {
      for (Index j = 0; j < length; ++j) own[k * length + j] = strip[j * width + k];
    }
    member.spend(length * length * width);
  });
}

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
