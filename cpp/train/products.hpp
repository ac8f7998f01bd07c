// Products of the rows, less an optional centre, with vectors. All are taken in double.
#pragma once

#include "train/problem.hpp"

namespace thalweg {

// X·weights.
void row_products(const Dataset& source, const double* centre, const double* weights, int threads,
                  double* scores);

// Xᵀ·slopes.
void column_products(const Dataset& source, const double* centre, const double* slopes, int threads,
                     double* sums);

// Σ scale·x² for each row of a dense X.
void row_squares(const Dataset& data, const double* centre, const double* scale, int threads,
                 double* squares);

}  // namespace thalweg
