#include "train/lasso_step.hpp"

#include <limits>
#include <numeric>

#include "train/lasso_subspace.hpp"

namespace thalweg {
namespace {

constexpr int kSweeps = 1000;
// A relaxed Hessian is not sure to converge, so it gets only this many of them.
constexpr int kRelaxedSweeps = 50;
// Coordinates at zero are visited in one sweep of this many.
constexpr int kWholeSweep = 4;
// The rate of convergence is taken over this many sweeps.
constexpr Index kRateSweeps = 4;
// A decrease below this share of the whole is rounding.
constexpr double kRounding = 1e-15;
// Costs of the square and the cube of a factored matrix's side.
constexpr double kSquareCost = 40;
constexpr double kCubeCost = 0.03;
// Sweeps must have cost this share of a factorisation before one is made. Each of them removes
// coordinates more cheaply than the active-set method would.
constexpr double kSpentShare = 0.3;
// The focus is the coordinates whose violation for their cost is above this multiple of the mean.
constexpr double kFocusLevel = 0.5;
// It gets sweeps of its own if it has the first share of the violation at the second of the cost.
constexpr double kFocusViolation = 0.8;
constexpr double kFocusCost = 0.25;
// Those end at this reduction, or when they have cost one sweep of all.
constexpr double kFocusReduction = 0.1;
// With more free coordinates than the Hessian's rank, the dual is solved once this many sweeps have
// been made and as many are still to come. It takes about that many itself.
constexpr Index kDualSweeps = 20;

// Cyclic coordinate descent on some of the coordinates. Only the `outermost` has them all.
class Descent {
 public:
  Descent(LassoIterate& iterate, Coordinates some, const LassoLimits& limits, bool outermost)
      : iterate_(iterate),
        some_(some),
        limits_(limits),
        outermost_(outermost),
        tries_dual_(outermost),
        subspace_(iterate, some),
        violations_(some.size()),
        factored_at_(iterate.spent) {}

  // Tells if it ended at the minimum, and not at the limit of its sweeps or of `iterate.spent`.
  bool run(double budget) {  // NOLINT(misc-no-recursion): each level has a quarter of the cost
    bool whole = true;
    bool solved = false;
    bool accelerates = false;
    double earlier = 0;
    for (int count = 0; count < kSweeps && iterate_.spent < budget; ++count) {
      whole = whole || count % kWholeSweep == 0;
      if (accelerates) subspace_.begin();
      const double before = iterate_.spent;
      const Sweep found = sweep(whole);
      if (count == 0) enough_ = limits_.reduction * limits_.reduction * found.violation;
      if (settles(found)) {
        if (whole || !limits_.confirm) return true;
        whole = true;
        continue;
      }
      const bool stalled = iterate_.decrease - earlier <= kRounding * iterate_.decrease;
      if (solved && (!found.changed_sign || stalled)) return true;
      earlier = iterate_.decrease;
      if (outermost_) iterate_.measure_reach();
      focus(found);
      accelerates ? subspace_.minimise() : subspace_.forget();
      accelerates = subspace_.cost() < found.cost;
      if (outermost_) count == kRelaxedSweeps ? end_relaxation() : iterate_.hessian.tighten();
      history_.push_back(found.violation);
      solved = factor_if_faster(found, iterate_.spent - before);
      whole = solved || dual_if_faster(found);
    }
    return false;
  }

 private:
  struct Sweep {
    double violation = 0;
    double cost = 0;
    Index free = 0;
    bool changed_sign = false;
  };

  Sweep sweep(bool whole) {
    Sweep found{.cost = -iterate_.spent};
    for (Index i = 0; i < std::ssize(some_); ++i) {
      const Index j = some_[i];
      violations_[i] = 0;
      if (!whole && iterate_.at_kink(j)) continue;
      const double old = iterate_.point[j];
      const double slope = iterate_.slope(j);
      const double curvature = iterate_.curvature(j);
      const double value = coordinate_minimum(old, slope, curvature, iterate_.model.l1[j]);
      found.free += static_cast<Index>(value != 0);
      if (value == old) continue;
      found.changed_sign = found.changed_sign || (old * value <= 0 && iterate_.model.l1[j] > 0);
      found.violation += violations_[i] = curvature * (value - old) * (value - old);
      iterate_.set(j, value, slope);
    }
    found.cost += iterate_.spent;
    return found;
  }

  bool settles(const Sweep& found) {
    const double lag = outermost_ ? iterate_.hessian.lag() : 0;
    if (found.violation + lag > enough_) return false;
    subspace_.forget();
    if (lag > 0) {
      // What is left of the lag lies along the stiff direction, where one sweep removes it.
      end_relaxation();
      sweep(false);
    }
    return true;
  }

  void end_relaxation() {
    if (outermost_) iterate_.hessian.make_exact();
    subspace_.forget();
  }

  // Rare columns are cheap to visit, and small groups of them are often nearly dependent.
  void focus(const Sweep& found) {  // NOLINT(misc-no-recursion)
    const double level = kFocusLevel * found.violation / found.cost;
    few_.resize(some_.size());
    Index count = 0;
    double violation = 0;
    double cost = 0;
    for (Index i = 0; i < std::ssize(some_); ++i) {
      // No branch, as it could not be predicted.
      const auto chosen = static_cast<Index>(violations_[i] > level * iterate_.cost(some_[i]));
      few_[count] = some_[i];
      count += chosen;
      violation += static_cast<double>(chosen) * violations_[i];
      cost += static_cast<double>(chosen) * iterate_.cost(some_[i]);
    }
    if (count < 2 || violation < kFocusViolation * found.violation) return;
    if (cost > kFocusCost * found.cost) return;
    const LassoLimits limits{kFocusReduction, false, limits_.side, limits_.threads};
    Descent(iterate_, Coordinates(few_).first(count), limits, false)
        .run(iterate_.spent + found.cost);
  }

  // At the present rate.
  [[nodiscard]] double sweeps_left() const {
    const Index back = std::min(kRateSweeps, std::ssize(history_) - 1);
    if (back == 0) return 0;
    const double fall = std::log(history_.end()[-1 - back] / history_.back());
    if (!(fall > 0)) return kSweeps;
    return std::log(history_.back() / enough_) / fall * static_cast<double>(back);
  }

  // Tells if the point has moved.
  bool dual_if_faster(const Sweep& found) {
    const Index rank = iterate_.hessian.most_rank;
    if (!tries_dual_ || found.free <= rank || std::ssize(history_) < kDualSweeps) return false;
    if (sweeps_left() < kDualSweeps) return false;
    if (std::ranges::any_of(some_, [&](Index j) { return iterate_.model.l2[j] == 0; }))
      return false;
    end_relaxation();
    history_.clear();
    // A sweep's violation is about the gap times the free coordinates for each row.
    const double gap = enough_ * static_cast<double>(rank) / static_cast<double>(2 * found.free);
    return tries_dual_ = solve_by_dual(iterate_, some_, gap);
  }

  // Tells if the point is then the minimum for its signs.
  bool factor_if_faster(const Sweep& found, double sweep_cost) {
    const double affordable =
        std::min((iterate_.spent - factored_at_) / kSpentShare, sweeps_left() * sweep_cost);
    const auto side = static_cast<double>(found.free);
    double cost = side * side * (kSquareCost + kCubeCost * side);
    if (cost >= affordable) return false;
    std::vector<Index> support;
    for (const Index j : some_) {
      if (!iterate_.at_kink(j) && iterate_.curvature(j) > 0) support.push_back(j);
    }
    cost += iterate_.hessian.fill_cost(support);
    if (cost > affordable || std::ssize(support) > limits_.side) return false;
    end_relaxation();
    const bool solved = solve_with_signs(iterate_, std::move(support), limits_.threads);
    factored_at_ = iterate_.spent += cost;
    history_.clear();
    return solved;
  }

  LassoIterate& iterate_;
  Coordinates some_;
  LassoLimits limits_;
  bool outermost_;
  bool tries_dual_;
  Subspace subspace_;
  std::vector<double> violations_;  // of the last sweep, by coordinate
  std::vector<double> history_;     // of the sweeps since the last factorisation
  std::vector<Index> few_;
  double enough_ = 0;
  double factored_at_;
};

}  // namespace

StoredHessian::StoredHessian(const double* matrix, Index size) : matrix_(matrix) {
  for (Index j = 0; j < size; ++j) diagonal.push_back(matrix[j * size + j]);
  state.resize(size);
  move_costs.assign(size, static_cast<double>(size));
  most_rank = size + 1;
}

void StoredHessian::move(Index j, double change) {
  const Index size = std::ssize(state);
  kernel_table().lines.add_multiple(state.data(), change, matrix_ + j * size, size);
}

double StoredHessian::inner(Coordinates some, Line step, Line /*own*/, Line other) const {
  double sum = 0;
  for (Index i = 0; i < std::ssize(some); ++i) sum += step[i] * other[some[i]];
  return sum;
}

void StoredHessian::fill(Coordinates some, Triangle& block, Member& /*member*/) const {
  for (Index i = 0; i < block.size(); ++i) {
    const double* line = matrix_ + some[i] * std::ssize(state);
    for (Index l = i; l < block.size(); ++l) block.row(i)[l] = line[some[l]];
  }
}

bool minimise_lasso(Hessian& hessian, const LassoModel& model, const LassoLimits& limits,
                    double* point, Member& member) {
  std::vector<Index> all(hessian.diagonal.size());
  std::iota(all.begin(), all.end(), 0);
  std::copy_n(model.start, all.size(), point);
  LassoIterate iterate(hessian, model, point, member);
  return Descent(iterate, all, limits, true).run(std::numeric_limits<double>::infinity());
}

}  // namespace thalweg
