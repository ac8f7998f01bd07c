// A CSR matrix in float64, whose entries may be unsorted or repeated.
#pragma once

#include <cstdint>

#include "core/views.hpp"

namespace thalweg {

struct SparseRows {
  const double* values;
  const std::int32_t* indices;
  const std::int64_t* starts;
  Index count;
  Index columns;
};

}  // namespace thalweg
