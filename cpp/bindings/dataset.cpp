// X, y and weights as the core sees them, and the passes that need no loss.
#include "bindings/dataset.hpp"

#include <array>
#include <bit>
#include <optional>
#include <utility>

#include "train/entries.hpp"
#include "train/labels.hpp"
#include "train/moments.hpp"
#include "train/predict.hpp"
#include "train/row_order.hpp"

namespace thalweg {
namespace {

bool is_double(const py::array& values) {
  require(holds<double>(values) || holds<float>(values), "values must be float32 or float64");
  return values.itemsize() == sizeof(double);
}

ValueType dense_type(const py::array& values) {
  const py::dtype type = values.dtype();
  require(type.byteorder() != '>' && is_aligned(values), "X must be aligned and in native order");
  using enum ValueType;
  static constexpr std::pair<char, std::array<std::optional<ValueType>, 4>> kByKindAndSize[] = {
      {'f', {std::nullopt, kHalf, kFloat, kDouble}},
      {'i', {kInt8, kInt16, kInt32, kInt64}},
      {'u', {kUint8, kUint16, kUint32, kUint64}},
      {'b', {kFlag}}};
  const auto size =
      static_cast<std::size_t>(std::countr_zero(static_cast<std::size_t>(type.itemsize())));
  for (const auto& [kind, types] : kByKindAndSize) {
    if (kind != type.kind() || size >= types.size()) continue;
    if (const std::optional<ValueType> found = types[size]) return *found;
  }
  throw std::invalid_argument("X must hold floats, integers or booleans");
}

// `source` is a 2-D array, or the (data, indices, indptr, columns) of a CSR matrix.
Features features_of(py::handle source, int threads) {
  Features x;
  if (py::isinstance<py::tuple>(source)) {
    const auto parts = py::reinterpret_borrow<py::tuple>(source);
    const py::array values = as_array(parts[0]);
    const py::array starts = as_array(parts[2]);
    x.type = is_double(values) ? ValueType::kDouble : ValueType::kFloat;
    x.entries = values.size();
    x.rows = starts.size() - 1;
    x.columns = parts[3].cast<Index>();
    x.values = values.data();
    require((values.flags() & py::array::c_style) != 0, "sparse values must be contiguous");
    x.wide_indices = holds<std::int64_t>(starts);
    const auto positions = [&](py::handle array, Index size) -> const void* {
      if (x.wide_indices) return read<std::int64_t>(array, size);
      return read<std::int32_t>(array, size);
    };
    x.indices = positions(parts[1], x.entries);
    x.starts = positions(starts, x.rows + 1);
  } else {
    const py::array values = as_array(source);
    require(values.ndim() == 2, "X must have two dimensions");
    x.type = dense_type(values);
    x.values = values.data();
    x.rows = values.shape(0);
    x.columns = values.shape(1);
    x.entries = values.size();
    x.row_step = values.strides(0) / values.itemsize();
    x.column_step = x.columns == 1 ? 1 : values.strides(1) / values.itemsize();
  }
  require(x.rows > 0 && x.columns > 0, "X is empty");
  require(std::in_range<RowId>(x.rows), "X has more than 4,294,967,295 rows");
  if (x.starts != nullptr) {
    const ReleaseInterpreter release;
    check_sparse_bounds(x, threads);
  }
  return x;
}

Targets targets_of(py::handle source, Index rows) {
  if (source.is_none()) return {};
  const py::array y = as_array(source);
  if (holds<std::uint8_t>(y)) return {read<std::uint8_t>(y, rows), TargetType::kLabel8};
  if (holds<std::int32_t>(y)) return {read<std::int32_t>(y, rows), TargetType::kLabel32};
  const Index columns = y.size() / rows;
  if (is_double(y)) return {read<double>(y, rows * columns), TargetType::kDouble, columns};
  return {read<float>(y, rows * columns), TargetType::kFloat, columns};
}

BoundDataset make_dataset(const py::object& x, const py::object& y, int threads) {
  Dataset view{.x = features_of(x, threads), .y = {}};
  view.rows = view.x.rows;
  view.y = targets_of(y, view.rows);
  return {view, py::make_tuple(x, y)};
}

BoundDataset select_rows(const BoundDataset& data, const py::object& rows,
                         const py::object& weights) {
  Dataset view = data.view;
  view.y.weights = read_optional<double>(weights, view.x.rows);
  view.rows = rows.is_none() ? view.x.rows : as_array(rows).size();
  view.subset = read_optional<RowId>(rows, view.rows);
  require(view.rows > 0, "no rows were selected");
  require(view.subset == nullptr ||
              std::cmp_less(*std::max_element(view.subset, view.subset + view.rows), view.x.rows),
          "a selected row is out of range");
  return {view, py::make_tuple(data.owners, rows, weights)};
}

py::array moments(const BoundDataset& data, int threads) {
  auto lines = zeros({3, data.view.x.columns});
  double* to = lines.mutable_data();
  {
    const ReleaseInterpreter release;
    measure_columns(data.view, threads, to);
  }
  return lines;
}

py::array entry_moments(const BoundDataset& data, int threads) {
  require(data.view.sparse(), "X must be sparse");
  py::array_t<double> lines({Index{3}, data.view.x.columns});
  double* to = lines.mutable_data();
  {
    const ReleaseInterpreter release;
    measure_entries(data.view, threads, to);
  }
  return lines;
}

py::array entry_counts(const BoundDataset& data, int threads) {
  require(data.view.sparse(), "X must be sparse");
  py::array_t<double> counts(data.view.x.columns);
  double* to = counts.mutable_data();
  {
    const ReleaseInterpreter release;
    count_entries(data.view, threads, to);
  }
  return counts;
}

py::array row_hashes(const BoundDataset& data, std::uint64_t seed, int threads) {
  py::array_t<std::uint64_t> hashes(data.view.x.rows);
  std::uint64_t* to = hashes.mutable_data();
  {
    const ReleaseInterpreter release;
    hash_rows(data.view.x, seed, threads, to);
  }
  return hashes;
}

py::array in_row_order(const py::array& source, int threads) {
  const Features x = features_of(source, threads);
  py::array copy(source.dtype(), std::vector<py::ssize_t>{x.rows, x.columns});
  void* to = copy.mutable_data();
  {
    const ReleaseInterpreter release;
    copy_rows(x, threads, to);
  }
  return copy;
}

py::object predict_rows(py::handle source, py::handle weights, py::handle intercepts,
                        py::handle centre, int kind, int threads) {
  const Features x = features_of(source, threads);
  const Index outputs = as_array(intercepts).size();
  require(outputs > 0 && kind >= 0 && kind <= static_cast<int>(Answer::kClasses), "bad request");
  const LinearModel model{outputs, read<double>(weights, outputs * x.columns),
                          read<double>(intercepts, outputs),
                          read_optional<double>(centre, x.columns)};
  const auto answer = static_cast<Answer>(kind);
  const Index width = answer == Answer::kScores ? outputs : std::max<Index>(outputs, 2);
  py::array out = answer == Answer::kClasses ? py::array(py::array_t<std::int64_t>(x.rows))
                                             : py::array(py::array_t<double>({x.rows, width}));
  void* to = out.mutable_data();
  bool finite = false;
  {
    const ReleaseInterpreter release;
    finite = predict(x, model, answer, threads, to);
  }
  return finite ? py::object(out) : py::none();
}

py::tuple small_labels(const py::array& labels, int threads) {
  const Index rows = labels.size();
  py::array_t<std::uint8_t> codes(rows);
  std::uint8_t* to = codes.mutable_data();
  std::vector<int> classes;
  const auto attempt = [&]<class Label>(Label /*tag*/) {
    if (!holds<Label>(labels)) return;
    const auto* from = read<Label>(labels, rows);
    const ReleaseInterpreter release;
    classes = encode_small_labels(from, rows, threads, to);
  };
  attempt(std::int64_t{});
  attempt(std::int32_t{});
  attempt(std::int8_t{});
  attempt(0.0);
  attempt(0.0F);
  return py::make_tuple(classes, codes);
}

}  // namespace

void bind_dataset(py::module_& module) {
  using namespace py::literals;
  py::class_<BoundDataset>(module, "Dataset")
      .def(py::init(&make_dataset), "x"_a, "y"_a, "threads"_a)
      .def("select", &select_rows, "rows"_a, "weights"_a)
      .def("moments", &moments, "threads"_a)
      .def("entry_moments", &entry_moments, "threads"_a)
      .def("entry_counts", &entry_counts, "threads"_a)
      .def("row_hashes", &row_hashes, "seed"_a, "threads"_a);
  module.def("in_row_order", &in_row_order, "x"_a, "threads"_a);
  module.def("small_labels", &small_labels, "labels"_a, "threads"_a);
  module.def("predict", &predict_rows, "x"_a, "weights"_a, "intercepts"_a, "centre"_a, "kind"_a,
             "threads"_a);
}

}  // namespace thalweg
