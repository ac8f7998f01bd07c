// Cholesky factorisation on our own threads. LAPACK's cannot be interrupted, its bits depend on its
// thread count, and its threads go on spinning against ours for the next tenth of a second.
#pragma once

#include "core/views.hpp"

namespace thalweg {

inline constexpr Index kCholeskyUnit = 8;

// Overwrites the upper triangle of a C-ordered matrix, whose side is a multiple of `kCholeskyUnit`,
// with U such that UᵀU is the matrix. Returns false if it is not positive definite.
bool factor_cholesky(double* matrix, Index side, int threads);

// Solves UᵀU x = line in place, for each of `count` lines. They have `length` numbers, and count as
// zero from there to `side`.
void solve_cholesky(const double* factor, Index side, double* lines, Index count, Index length,
                    int threads);

}  // namespace thalweg
