#pragma once

#include "bindings/arrays.hpp"
#include "train/problem.hpp"

namespace thalweg {

// A dataset together with the Python objects that own its memory.
struct BoundDataset {
  Dataset view;
  py::object owners;
};

// `source` is a `RowLoss`; see _data/rows.py.
Task task_of(const py::tuple& source, const Dataset& data, bool with_gradient);
inline bool allows_single(const py::tuple& source) { return source[6].cast<bool>(); }

}  // namespace thalweg
