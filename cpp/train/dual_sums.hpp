// The sums over rows that a duality gap needs. All are in double.
#pragma once

#include "train/problem.hpp"

namespace thalweg {

// Models in the caller's layout. Each row's slope at `model` changes by its curvature at `anchor`
// times the move of its score along `step`.
struct SlopeCorrection {
  const double* model;
  const double* anchor;  // null for `model` itself
  const double* step;
};

// Writes the summed Fenchel-Young excess of each output, which must start as zeros, and the change
// of the gradient. That is the product of the Hessian at `anchor` with `step`.
void sum_correction(const Dataset& data, const Task& task, const SlopeCorrection& correction,
                    double factor, int threads, double* excess, double* product);

// Writes the gradient of the intercepts alone, and adds their Hessian to a square matrix.
void sum_intercepts(const Dataset& data, const Task& task, const double* model, double factor,
                    int threads, double* gradient, double* hessian);

}  // namespace thalweg
