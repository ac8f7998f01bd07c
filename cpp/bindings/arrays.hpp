// Checked access to NumPy arrays. Nothing here converts or copies: py::array_t would do so silently
// on a mismatch, and an in-place update would be lost.
#pragma once

#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <algorithm>
#include <stdexcept>
#include <vector>

#include "core/views.hpp"

namespace thalweg {

namespace py = pybind11;

void bind_dataset(py::module_& module);
void bind_piecewise(py::module_& module);
void bind_one_hot(py::module_& module);
void bind_training(py::module_& module);
void bind_epochs(py::module_& module);
void bind_linalg(py::module_& module);
void bind_lasso(py::module_& module);
void bind_optimizer(py::module_& module);
void bind_streams(py::module_& module);

inline void require(bool condition, const char* message) {
  if (!condition) throw std::invalid_argument(message);
}

inline bool is_aligned(const py::array& array) {
  return (array.flags() & py::detail::npy_api::NPY_ARRAY_ALIGNED_) != 0;
}

// True for aligned numbers of type T in this machine's byte order.
template <class T>
bool holds(const py::array& array) {
  const py::dtype type = array.dtype();
  return type.normalized_num() == py::dtype::num_of<T>() && type.byteorder() != '>' &&
         is_aligned(array);
}

inline py::array as_array(py::handle object) {
  require(py::isinstance<py::array>(object), "expected a NumPy array");
  return py::reinterpret_borrow<py::array>(object);
}

template <class T>
const T* read(py::handle object, Index size) {
  const py::array array = as_array(object);
  require(holds<T>(array) && (array.flags() & py::array::c_style) != 0 && array.size() == size,
          "an array has the wrong type, order or size");
  return static_cast<const T*>(array.data());
}

template <class T>
const T* read_optional(py::handle object, Index size) {
  return object.is_none() ? nullptr : read<T>(object, size);
}

template <class T>
T* write(py::handle object, Index size) {
  read<T>(object, size);
  return static_cast<T*>(as_array(object).mutable_data());
}

inline py::array_t<double> zeros(const std::vector<py::ssize_t>& shape) {
  py::array_t<double> array(shape);
  std::fill_n(array.mutable_data(), array.size(), 0.0);
  return array;
}

// Lets other Python threads run, and lets Ctrl-C in through `check_signals`.
class ReleaseInterpreter {
 public:
  ReleaseInterpreter();
  ~ReleaseInterpreter();
  ReleaseInterpreter(const ReleaseInterpreter&) = delete;
  ReleaseInterpreter& operator=(const ReleaseInterpreter&) = delete;

 private:
  PyThreadState* outer_;
};

void check_signals();

}  // namespace thalweg
