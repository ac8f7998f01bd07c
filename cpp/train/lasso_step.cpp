#include "train/lasso_step.hpp"

#include <algorithm>
#include <cmath>

#include "runtime/threads.hpp"

namespace thalweg {

bool descend_coordinates(const double* hessian, const double* l1, Index size, Index sweeps,
                         double tolerance, double* gradient, double* point) {
  bool settled = false;
  run_together(1, [&](Member& member) {
    double total = 0;
    for (Index sweep = 0; sweep < sweeps && !settled; ++sweep) {
      double gained = 0;
      for (Index j = 0; j < size; ++j) {
        const double* line = hessian + j * size;
        const double pull = line[j] * point[j] - gradient[j];
        const double next = std::copysign(std::max(std::abs(pull) - l1[j], 0.0), pull) / line[j];
        const double change = next - point[j];
        if (change == 0) continue;
        point[j] = next;
        gained += line[j] * change * change;
        for (Index i = 0; i < size; ++i) gradient[i] += change * line[i];
        member.spend(size);
      }
      total += gained;
      settled = !(gained > tolerance * total);
    }
  });
  return settled;
}

}  // namespace thalweg
