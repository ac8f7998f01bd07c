// The loops of `partial_fit`.
#include <memory>
#include <optional>
#include <utility>

#include "bindings/dataset.hpp"
#include "train/damping.hpp"
#include "train/entries.hpp"
#include "train/row_stream.hpp"
#include "train/wide_chunk.hpp"

namespace thalweg {
namespace {

// Raises `sums` to `least`, and damps the rows for AdaGrad's next steps; see `damp_rows`. `scales`
// and `sums` have the shape of a model, and `curvatures` a value for each output.
py::tuple damped(const BoundDataset& bound, py::handle centre, py::handle scales, py::handle sums,
                 double least, py::handle curvatures, double rate) {
  const Dataset& data = bound.view;
  const Index outputs = as_array(curvatures).size();
  const Index side = data.x.columns + 1;
  const auto* shifts = read_optional<double>(centre, data.x.columns);
  const auto* scale = read<double>(scales, outputs * side);
  auto* sum = write<double>(sums, outputs * side);
  const auto* curvature = read<double>(curvatures, outputs);
  std::vector<double> rates(side);
  for (Index k = 0; k < outputs; ++k, scale += side, sum += side) {
    const double factor = rate * curvature[k];
    for (Index j = 0; j < side; ++j) {
      rates[j] = std::max(rates[j], factor * raise_sum(sum[j], least, scale[j]));
    }
  }
  py::array_t<double> weights(data.x.rows);
  double* to = weights.mutable_data();
  double kept = 1;
  {
    const ReleaseInterpreter release;
    kept = damp_rows(data, shifts, rates.data(), to);
  }
  if (kept == 1) return py::make_tuple(py::none(), kept);
  BoundDataset result{data, py::make_tuple(bound.owners, weights)};
  result.view.y.weights = to;
  return py::make_tuple(result, kept);
}

// `source` is a `WideModel`; see _streams/wide.py.
std::pair<WideRecords, WideSettings> wide_model_of(const py::tuple& source) {
  const py::array fields = as_array(source[0]);
  const Index outputs = as_array(source[3]).size();
  require(outputs > 0 && fields.ndim() == 2 && fields.shape(0) > 1, "the records are malformed");
  const Index columns = fields.shape(0) - 1;
  return {{write<double>(fields, (columns + 1) * WideRecords::width(outputs)), columns, outputs},
          {.rate = source[1].cast<double>(),
           .least_sum = source[2].cast<double>(),
           .l2 = read<double>(source[3], outputs),
           .l1 = read_optional<double>(source[4], outputs),
           .weight_unit = read<double>(source[5], outputs),
           .intercept_shift = read<double>(source[6], outputs),
           .strength = source[7].cast<double>(),
           .accrued = source[8].cast<double>()}};
}

py::array wide_weights(const py::tuple& model, py::handle chosen) {
  const auto [records, settings] = wide_model_of(model);
  std::vector<Index> columns;
  if (!chosen.is_none()) {
    const py::array indices = as_array(chosen);
    const Index size = indices.size();
    const auto assign = [&](const auto* from) { columns.assign(from, from + size); };
    holds<std::int32_t>(indices) ? assign(read<std::int32_t>(indices, size))
                                 : assign(read<std::int64_t>(indices, size));
    const auto within = [end = records.columns](Index j) { return j >= 0 && j < end; };
    require(std::ranges::all_of(columns, within), kIndexOutOfRange);
  }
  const Index count = chosen.is_none() ? records.columns : std::ssize(columns);
  py::array_t<double> lines({records.outputs, count});
  double* to = lines.mutable_data();
  {
    const ReleaseInterpreter release;
    read_wide_weights(records, settings, chosen.is_none() ? nullptr : columns.data(), count, to);
  }
  return lines;
}

class WideLearner {
 public:
  // `source` is a `WidePass`; see _streams/wide.py.
  std::pair<int, double> learn(const BoundDataset& bound, const py::tuple& loss,
                               const py::tuple& model, const py::tuple& source) {
    // The workspace of a chunk with more entries than this is too large to keep.
    constexpr Index kMostKept = 1 << 22;
    const Dataset& data = bound.view;
    const Task task = task_of(loss, data, true);
    const auto [records, settings] = wide_model_of(model);
    require(data.sparse() && data.x.columns == records.columns && task.outputs == records.outputs &&
                task.centre == nullptr,
            "the chunk does not match the stream");
    require(std::in_range<std::int32_t>(records.columns),
            "a stream takes up to 2,147,483,647 columns");
    const auto seed = source[2].cast<std::optional<std::uint64_t>>();
    const Shuffle shuffle = make_shuffle(data.rows, seed.value_or(0));
    const WidePass pass{.batch = source[0].cast<Index>(),
                        .gain = source[1].cast<double>(),
                        .shuffle = seed ? &shuffle : nullptr,
                        .era = source[3].cast<double>(),
                        .distances = read_optional<double>(source[4], task.outputs),
                        .most_unit = source[5].cast<double>(),
                        .curvature = source[6].cast<double>(),
                        .first_square = source[7].cast<double>(),
                        .least_square = source[8].cast<double>(),
                        .largest_scores = read_optional<double>(source[9], task.outputs),
                        .heavy_tail = source[10].cast<double>(),
                        .surprise = source[11].cast<double>()};
    require(pass.batch > 0 && pass.batch <= data.rows, "the batch is out of range");
    // Taken while the interpreter is locked, so that no two threads share it.
    std::unique_ptr<WideWorkspace> workspace = std::move(spare_);
    if (workspace == nullptr) workspace = std::make_unique<WideWorkspace>();
    WideResult result{};
    {
      const ReleaseInterpreter release;
      result = learn_wide_chunk(data, task, records, settings, pass, *workspace, check_signals);
    }
    if (data.x.entries <= kMostKept) spare_ = std::move(workspace);
    return {static_cast<int>(result.failure), result.loss};
  }

 private:
  std::unique_ptr<WideWorkspace> spare_;
};

}  // namespace

void bind_streams(py::module_& module) {
  using namespace py::literals;
  module.attr("SAFE_VALUE") = kSafeValue;
  module.def("wide_record_width", &WideRecords::width, "outputs"_a);
  module.def("damped", &damped, "data"_a, "centre"_a, "scales"_a, "sums"_a, "least"_a,
             "curvatures"_a, "rate"_a);
  module.def("wide_weights", &wide_weights, "model"_a, "columns"_a);
  py::class_<WideLearner>(module, "WideLearner")
      .def(py::init<>())
      .def("learn", &WideLearner::learn, "data"_a, "loss"_a, "model"_a, "steps"_a);
}

}  // namespace thalweg
