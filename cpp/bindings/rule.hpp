#pragma once

#include "bindings/arrays.hpp"
#include "core/settings.hpp"

namespace thalweg {

struct BoundRule {
  Index index;
  int slots;
  Hyper hyper;
};

// Python keeps a Clock as a plain array of doubles.
inline Clock* clock_of(py::handle array, Index count = 1) {
  return reinterpret_cast<Clock*>(
      write<double>(array, count * Index{sizeof(Clock) / sizeof(double)}));
}

}  // namespace thalweg
