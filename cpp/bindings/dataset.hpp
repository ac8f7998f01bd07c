#pragma once

#include "bindings/arrays.hpp"
#include "train/problem.hpp"

namespace thalweg {

// A dataset together with the Python objects that own its memory.
struct BoundDataset {
  Dataset view;
  py::object owners;
};

}  // namespace thalweg
