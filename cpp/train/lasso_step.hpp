// The inner problem of a Newton step under an L1 penalty.
#pragma once

#include "core/views.hpp"

namespace thalweg {

// Lowers gradient·(x - start) + ½ (x - start)·hessian·(x - start) + l1·|x| by coordinate descent.
// `point` enters as the start and leaves as x; `gradient` is overwritten. Stops after `sweeps`, or
// once a sweep gains less than `tolerance` of the whole gain, and tells if it was the latter.
bool descend_coordinates(const double* hessian, const double* l1, Index size, Index sweeps,
                         double tolerance, double* gradient, double* point);

}  // namespace thalweg
