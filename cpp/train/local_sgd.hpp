// An epoch of SGD on wide sparse rows, at a cost in proportion to their non-zeros.
//
// The epoch has a few rounds. In each, a fixed number of workers step through their own rows with
// their own copies of the model. The copies are then merged, and the round's penalty is applied at
// once. The number of threads cannot change a bit.
#pragma once

#include <span>

#include "train/problem.hpp"

namespace thalweg {

// A column's step in a round is 1 / (l2 * seen + settling * spread + caution * damping).
struct Round {
  double seen;
  double settling;
  double caution;
};

// The arrays have an entry for each column and one for the intercept. `l1` has a line for each
// output, and may be null.
struct LocalSgd {
  const double* l2;
  const double* l1;
  const double* mean;  // less the centre
  const double* spread;
  const double* damping;
  std::span<const Round> rounds;
  double curvature;  // of the loss: its bound, and that of an average row
  double typical_curvature;
  Index workers;
  const Shuffle* shuffle;
};

// `scratch` has (workers, columns + 1, outputs + 1) numbers. `loss` gets each output's summed loss
// along the way, and must start as zeros.
void run_local_sgd(const Dataset& data, const Task& task, const LocalSgd& sgd, int threads,
                   double* scratch, double* model, double* loss);

}  // namespace thalweg
