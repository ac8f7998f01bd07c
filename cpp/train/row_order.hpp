// A copy of a dense matrix with its rows contiguous.
#pragma once

#include "core/views.hpp"

namespace thalweg {

// `out` takes values of x's own type.
void copy_rows(const Features& x, int threads, void* out);

}  // namespace thalweg
