// The state that the methods of lasso_step.cpp share.
#pragma once

#include <utility>

#include "train/lasso_step.hpp"

namespace thalweg {

// The problem, and the point that all levels of the descent move.
class LassoIterate {
 public:
  LassoIterate(Hessian& hessian, const LassoModel& model, double* point, Member& member)
      : hessian(hessian), model(model), point(point), member(member) {}

  [[nodiscard]] double curvature(Index j) const { return hessian.diagonal[j] + model.l2[j]; }
  [[nodiscard]] double cost(Index j) const { return hessian.move_costs[j] + kVisitCost; }
  [[nodiscard]] bool at_kink(Index j) const { return point[j] == 0 && model.l1[j] > 0; }

  // Without the Hessian's part.
  [[nodiscard]] double own_slope(Index j) const {
    return model.slope[j] + model.l2[j] * (point[j] - model.start[j]);
  }

  double slope(Index j) {
    const double work = cost(j);
    spent += work;
    member.spend(static_cast<Index>(work));
    return own_slope(j) + hessian.product(j);
  }

  // Sets a coordinate whose slope is known.
  void set(Index j, double value, double slope) {
    const double old = point[j];
    const double change = value - old;
    hessian.move(j, change);
    point[j] = value;
    decrease -= change * (slope + 0.5 * curvature(j) * change) +
                model.l1[j] * (std::abs(value) - std::abs(old));
  }

  [[nodiscard]] std::vector<double> values_of(Coordinates some) const {
    std::vector<double> values(some.size());
    for (Index i = 0; i < std::ssize(some); ++i) values[i] = point[some[i]];
    return values;
  }

  void measure_reach() {
    reach = 0;
    for (Index j = 0; j < std::ssize(hessian.diagonal); ++j) {
      reach += curvature(j) * (point[j] - model.start[j]) * (point[j] - model.start[j]);
    }
  }

  // Calls `change`, which moves some coordinates, and undoes that if it raised the model.
  template <class Change>
  bool attempt(Coordinates some, const Change& change) {
    const std::vector<double> old = values_of(some);
    saved_ = hessian.state;
    const double earlier = std::exchange(decrease, 0);
    change();
    const bool lower = decrease >= 0;
    decrease = lower ? earlier + decrease : earlier;
    if (lower) return true;
    std::swap(hessian.state, saved_);
    for (Index i = 0; i < std::ssize(some); ++i) point[some[i]] = old[i];
    return false;
  }

  Hessian& hessian;
  const LassoModel& model;
  double* point;
  Member& member;
  double decrease = 0;
  double spent = 0;
  // The step's sum of curvature times squares, which sets the rounding of the state.
  double reach = 0;

 private:
  // The cost of a coordinate beyond that of its column.
  static constexpr double kVisitCost = 150;

  std::vector<double> saved_;
};

// Steps towards the minimum for the present signs of these coordinates. Each one that reaches zero
// on the way stays there. Tells if the point is then the minimum over those that remain.
bool solve_with_signs(LassoIterate& iterate, std::vector<Index> support, int threads);

// Moves to within `gap` of the minimum by way of the dual, and tells if that lowered the model.
// Every coordinate must have an L2 term, and the Hessian's `inner` must need only the states.
bool solve_by_dual(LassoIterate& iterate, Coordinates all, double gap);

}  // namespace thalweg
