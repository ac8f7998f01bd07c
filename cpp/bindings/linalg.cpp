// Long vectors and Cholesky factors.
#include "bindings/arrays.hpp"
#include "train/cholesky.hpp"
#include "train/vectors.hpp"

namespace thalweg {
namespace {

double fused_dot(py::handle target, double factor, py::handle addend, py::handle other,
                 int threads) {
  const Index size = as_array(target).size();
  const auto* added = read_optional<double>(addend, size);
  auto* to = added != nullptr ? write<double>(target, size)
                              : const_cast<double*>(read<double>(target, size));
  const auto* with = read<double>(other, size);
  const ReleaseInterpreter release;
  return add_and_dot(to, factor, added, with, size, threads);
}

bool cholesky(py::handle matrix, int threads) {
  const Index side = as_array(matrix).shape(0);
  require(side % kCholeskyUnit == 0, "the side must be a multiple of 8");
  auto* values = write<double>(matrix, side * side);
  const ReleaseInterpreter release;
  return factor_cholesky(values, side, threads);
}

void cholesky_solve(const py::array& factor, const py::array& lines, int threads) {
  require(factor.ndim() == 2 && lines.ndim() == 2 && lines.shape(1) <= factor.shape(0),
          "the lines do not match the factor");
  const Index side = factor.shape(0);
  const Index count = lines.shape(0);
  const Index length = lines.shape(1);
  const auto* values = read<double>(factor, side * side);
  auto* to = write<double>(lines, count * length);
  const ReleaseInterpreter release;
  solve_cholesky(values, side, to, count, length, threads);
}

}  // namespace

void bind_linalg(py::module_& module) {
  using namespace py::literals;
  module.def("add_and_dot", &fused_dot, "target"_a, "factor"_a, "addend"_a, "other"_a, "threads"_a);
  module.def("cholesky", &cholesky, "matrix"_a, "threads"_a);
  module.def("cholesky_solve", &cholesky_solve, "factor"_a, "lines"_a, "threads"_a);
}

}  // namespace thalweg
