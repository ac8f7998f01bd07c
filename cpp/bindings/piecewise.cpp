// The products and sweeps of the solvers for piecewise losses.
#include <array>
#include <memory>

#include "bindings/dataset.hpp"
#include "runtime/target.hpp"
#include "train/dual_ascent.hpp"
#include "train/elimination.hpp"
#include "train/products.hpp"
#include "train/sums.hpp"

namespace thalweg {
namespace {

using Multiply = void (*)(const Dataset&, const double*, const double*, int, double*);

template <Multiply Function, bool ByRow>
py::array product(const BoundDataset& bound, py::handle centre, py::handle vector, int threads) {
  const Dataset& data = bound.view;
  const auto* shift = read_optional<double>(centre, data.x.columns);
  const auto* factors = read<double>(vector, ByRow ? data.x.columns : data.rows);
  py::array_t<double> result(ByRow ? data.rows : data.x.columns);
  double* to = result.mutable_data();
  {
    const ReleaseInterpreter release;
    Function(data, shift, factors, threads, to);
  }
  return result;
}

// The Hessian of squared error under these weights. Its last line is that of a column of ones.
py::array weighted_gram(const BoundDataset& bound, py::handle weights, int threads) {
  Dataset data = bound.view;
  const auto* factors = read<double>(weights, data.x.rows);
  data.y = {.values = factors, .type = TargetType::kDouble, .weights = factors};
  const Index side = data.x.columns + 1;
  const Buffer<double> nothing(side);
  const Task task{.loss = find_loss("squared_error"),
                  .parameters = nothing.data(),
                  .target_shift = nothing.data(),
                  .target_gain = nothing.data()};
  auto gram = zeros({side, side});
  double loss = 0;
  const Sums results{1, &loss, nullptr, gram.mutable_data()};
  {
    const ReleaseInterpreter release;
    sum_rows(data, task, nothing.data(), Curvature::kSeparate, false, threads, results);
  }
  return gram;
}

// `source` is (values, indices, starts, columns), from a matrix that a Dataset has checked.
SparseRows rows_of(const py::tuple& source) {
  const Index entries = as_array(source[0]).size();
  const Index count = as_array(source[2]).size() - 1;
  return {read<double>(source[0], entries), read<std::int32_t>(source[1], entries),
          read<std::int64_t>(source[2], count + 1), count, source[3].cast<Index>()};
}

py::array sparse_squares(const py::tuple& source) {
  const SparseRows rows = rows_of(source);
  py::array_t<double> squares(rows.count);
  double* to = squares.mutable_data();
  {
    const ReleaseInterpreter release;
    squared_norms(rows, to);
  }
  return squares;
}

// `source` is (lines, carry, kink lines, kink slopes, anchor, weights).
Block block_of(const py::tuple& source, Index count) {
  const Index width = as_array(source[1]).size();
  const Index kinks = as_array(source[3]).size();
  return {width,
          read<double>(source[0], count * width),
          read<double>(source[1], width),
          kinks,
          read<double>(source[2], kinks * width),
          write<double>(source[3], kinks),
          write<double>(source[4], width),
          write<double>(source[5], width)};
}

// `terms` is (target, lower, upper, gamma), and `strengths` is (l2, l1).
Index ascend(const py::tuple& source, py::handle squares, const py::tuple& terms,
             const std::array<double, 2>& strengths, py::handle active, py::handle slopes,
             py::handle sums, const py::tuple& block, double gap, Index budget,
             std::uint64_t seed) {
  const SparseRows rows = rows_of(source);
  const Index size = as_array(slopes).size();
  const DualProblem problem{rows,
                            read<double>(squares, rows.count),
                            read<double>(terms[0], size),
                            read<double>(terms[1], size),
                            read<double>(terms[2], size),
                            read_optional<double>(terms[3], size),
                            strengths[0],
                            strengths[1]};
  const Index count = as_array(active).size();
  const auto* chosen = read<std::int64_t>(active, count);
  require(std::all_of(chosen, chosen + count, [=](Index i) { return i >= 0 && i < size; }),
          "an active term is out of range");
  DualPoint point{write<double>(slopes, size), write<double>(sums, rows.columns),
                  block_of(block, count)};
  const ReleaseInterpreter release;
  return ascend_dual(problem, chosen, count, gap, budget, seed, point);
}

SparseRows square_matrix(const py::tuple& source, Index side) {
  const SparseRows rows = rows_of(source);
  require(rows.count == side && rows.columns == side, "the matrix has the wrong shape");
  return rows;
}

std::unique_ptr<Elimination> analyse(const py::tuple& pattern) {
  const SparseRows rows = square_matrix(pattern, pattern[3].cast<Index>());
  std::unique_ptr<Elimination> made;
  const ReleaseInterpreter release;
  run_together(1, [&](Member& member) { made = std::make_unique<Elimination>(rows, member); });
  return made;
}

bool eliminate(Elimination& self, const py::tuple& matrix, py::handle diagonal, py::handle rest) {
  const SparseRows rows = square_matrix(matrix, self.size());
  const auto* added = read<double>(diagonal, self.size());
  auto* to = write<double>(rest, self.left() * self.left());
  bool definite = false;
  const ReleaseInterpreter release;
  run_together(1, [&](Member& member) { definite = self.factor(rows, added, to, member); });
  return definite;
}

template <auto Method>
py::array substitute(const Elimination& self, py::handle vector) {
  py::array_t<double> result(self.size());
  (self.*Method)(write<double>(vector, self.size()), result.mutable_data());
  return result;
}

}  // namespace

void bind_piecewise(py::module_& module) {
  using namespace py::literals;
  module.def("row_products", &product<row_products, true>, "data"_a, "centre"_a, "weights"_a,
             "threads"_a);
  module.def("column_products", &product<column_products, false>, "data"_a, "centre"_a, "slopes"_a,
             "threads"_a);
  module.def("row_squares", &product<row_squares, true>, "data"_a, "centre"_a, "scale"_a,
             "threads"_a);
  module.def("weighted_gram", &weighted_gram, "data"_a, "weights"_a, "threads"_a);
  module.def("sparse_squares", &sparse_squares, "rows"_a);
  module.def("ascend_dual", &ascend, "rows"_a, "squares"_a, "terms"_a, "strengths"_a, "active"_a,
             "slopes"_a, "sums"_a, "block"_a, "gap"_a, "budget"_a, "seed"_a);
  py::class_<Elimination>(module, "Elimination")
      .def(py::init(&analyse), "pattern"_a)
      .def_property_readonly("left", &Elimination::left)
      .def("factor", &eliminate, "matrix"_a, "diagonal"_a, "rest"_a)
      .def("forward", &substitute<&Elimination::forward>, "vector"_a)
      .def("backward", &substitute<&Elimination::backward>, "ordered"_a);
}

}  // namespace thalweg
