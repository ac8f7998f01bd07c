// Row weights that keep a gradient step on a squared loss from overshooting any row's target.
#pragma once

#include <cmath>

#include "train/problem.hpp"

namespace thalweg {

// Raises an AdaGrad sum of squares to `least`. Returns the step of its weight per unit of gradient,
// at a learning rate of one.
inline double raise_sum(double& sum, double least, double scale) {
  sum = std::max(sum, least);
  return scale * scale / std::sqrt(sum);
}

// `rates` has the step of each weight per unit of a row's gradient, the intercept's last. A row's
// leverage, its weight times Σ rate·(x − centre)², is the share of its residual that its own
// gradient removes. Writes each row's weight, divided by its leverage where that is above one, at
// the row's place in X. Returns the share of the total weight that is left, which is exactly one if
// no row was damped. `centre` may be null.
double damp_rows(const Dataset& data, const double* centre, const double* rates, double* weights);

}  // namespace thalweg
