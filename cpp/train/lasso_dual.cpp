// Conjugate gradients on the dual of an elastic net that has more non-zero weights than rows.
//
// With H = AᵀA, a dual point u gives the weights x(u) that minimise the model with u in place of
// A·(x - start). The dual's gradient is the difference of those two. Only the L2 term curves the
// model along A's null space, which slows coordinate descent, and the dual has no such directions.
#include <limits>

#include "train/lasso_iterate.hpp"

namespace thalweg {
namespace {

constexpr int kSteps = 1000;
// A line search ends when the slope has fallen by this factor, or after this many Newton steps.
constexpr double kLineReduction = 1e-6;
constexpr int kLineSteps = 30;

// Dual vectors are held as states of the Hessian.
using Vector = std::vector<double>;

class DualDescent {
 public:
  explicit DualDescent(LassoIterate& iterate)
      : iterate_(iterate),
        hessian_(iterate.hessian),
        model_(iterate.model),
        size_(std::ssize(hessian_.diagonal)),
        dual_(hessian_.state),
        pulls_(products(dual_)) {
    for (Index j = 0; j < size_; ++j) pulls_[j] += model_.slope[j];
  }

  // Ends when the squared gradient, which is twice the duality gap, is at most `enough`.
  Vector run(double enough) {
    Vector direction(dual_.size());
    Vector last(dual_.size());
    double last_square = std::numeric_limits<double>::infinity();
    for (int count = 0; count < kSteps; ++count) {
      Vector residual = negative_gradient();
      const double square = inner(residual, residual);
      if (!(square > enough)) break;
      // Polak and Ribière's rule.
      const double share = std::max((square - inner(residual, last)) / last_square, 0.0);
      for (Index i = 0; i < std::ssize(dual_); ++i) {
        direction[i] = residual[i] + share * direction[i];
      }
      if (!search_line(direction, -inner(residual, direction))) break;
      last = std::move(residual);
      last_square = square;
    }
    Vector values(size_);
    for (Index j = 0; j < size_; ++j) values[j] = weight(j, pulls_[j]);
    return values;
  }

 private:
  [[nodiscard]] double weight(Index j, double pull) const {
    return coordinate_minimum(model_.start[j], pull, model_.l2[j], model_.l1[j]);
  }

  [[nodiscard]] double inner(const Vector& first, const Vector& second) const {
    return hessian_.inner({}, {}, first, second);
  }

  // Aᵀ·vector.
  Vector products(Vector& vector) {
    Vector result(size_);
    std::swap(hessian_.state, vector);
    for (Index j = 0; j < size_; ++j) result[j] = hessian_.product(j);
    std::swap(hessian_.state, vector);
    return result;
  }

  Vector negative_gradient() {
    Vector result(dual_.size());
    std::ranges::transform(dual_, result.begin(), std::negate{});
    std::swap(hessian_.state, result);
    double work = 0;
    for (Index j = 0; j < size_; ++j) {
      const double change = weight(j, pulls_[j]) - model_.start[j];
      if (change != 0) hessian_.move(j, change);
      work += iterate_.cost(j);
    }
    std::swap(hessian_.state, result);
    iterate_.spent += work;
    iterate_.member.spend(static_cast<Index>(work));
    return result;
  }

  // The slope along the line is piecewise linear, and rises from `first`.
  bool search_line(Vector& direction, double first) {
    if (!(first < 0)) return false;
    const Vector along = products(direction);
    const double square = inner(direction, direction);
    double length = 0;
    double low = 0;
    double high = -first / square;
    for (int count = 0; count < kLineSteps; ++count) {
      double slope = first + length * square;
      double curvature = square;
      for (Index j = 0; j < size_; ++j) {
        const double value = weight(j, pulls_[j] + length * along[j]);
        slope -= along[j] * (value - weight(j, pulls_[j]));
        curvature += value != 0 ? along[j] * along[j] / model_.l2[j] : 0;
      }
      if (std::abs(slope) <= -kLineReduction * first) break;
      (slope < 0 ? low : high) = length;
      length -= slope / curvature;
      const bool bracketed = length > low && length <= high;
      if (!bracketed) length = (low + high) / 2;
    }
    const LineKernels& lines = kernel_table().lines;
    lines.add_multiple(dual_.data(), length, direction.data(), std::ssize(dual_));
    lines.add_multiple(pulls_.data(), length, along.data(), size_);
    return length > 0;
  }

  LassoIterate& iterate_;
  Hessian& hessian_;
  const LassoModel& model_;
  Index size_;
  Vector dual_;
  // The model's slopes, with the dual point in place of the Hessian's part.
  Vector pulls_;
};

}  // namespace

bool solve_by_dual(LassoIterate& iterate, Coordinates all, double gap) {
  const Vector values = DualDescent(iterate).run(2 * gap);
  return iterate.attempt(all, [&] {
    for (const Index j : all) iterate.set(j, values[j], iterate.slope(j));
  });
}

}  // namespace thalweg
