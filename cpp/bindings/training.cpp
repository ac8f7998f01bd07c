// Losses, and their sums over rows.
#include <atomic>

#include "bindings/dataset.hpp"
#include "runtime/projection.hpp"
#include "runtime/target.hpp"
#include "train/dual_sums.hpp"
#include "train/sums.hpp"

namespace thalweg {

// `source` is (loss, parameters, centre, target shift, target gain, fits intercept, single,
// barrier).
Task task_of(const py::tuple& source, const Dataset& data, bool with_gradient) {
  const Index outputs = as_array(source[1]).size();
  require(outputs > 0 && (data.y.columns == 1 || data.y.columns == outputs),
          "y does not match the model");
  return {.loss = find_loss(source[0].cast<std::string_view>()),
          .outputs = outputs,
          .parameters = read<double>(source[1], outputs),
          .centre = read_optional<double>(source[2], data.x.columns),
          .target_shift = read<double>(source[3], outputs),
          .target_gain = read<double>(source[4], outputs),
          .fits_intercept = source[5].cast<bool>(),
          .with_gradient = with_gradient,
          .with_barrier = source[7].cast<bool>()};
}

namespace {

py::tuple sums(const BoundDataset& bound, const py::tuple& description, py::handle model,
               bool with_gradient, int kind, double factor, int threads, bool of_curvature) {
  const Dataset& data = bound.view;
  const Task task = task_of(description, data, with_gradient);
  const Index side = data.x.columns + 1;
  const auto* weights = read<double>(model, task.outputs * side);
  require(kind >= 0 && kind <= static_cast<int>(Curvature::kPairs), "unknown curvature");
  const auto curvature = static_cast<Curvature>(kind);
  auto loss = zeros({task.outputs});
  py::array_t<double> gradient({with_gradient ? task.outputs : 0, side});
  auto hessian = zeros({curvature_blocks(curvature, task.outputs), side, side});
  const Sums results{factor, loss.mutable_data(), with_gradient ? gradient.mutable_data() : nullptr,
                     hessian.mutable_data(), of_curvature};
  const bool single = allows_single(description);
  {
    const ReleaseInterpreter release;
    sum_rows(data, task, weights, curvature, single, threads, results);
  }
  return py::make_tuple(loss, gradient, hessian);
}

py::tuple correction_sums(const BoundDataset& bound, const py::tuple& description, py::handle model,
                          py::handle anchor, py::handle step, double factor, int threads) {
  const Dataset& data = bound.view;
  const Task task = task_of(description, data, true);
  const Index size = task.outputs * (data.x.columns + 1);
  const SlopeCorrection correction{read<double>(model, size), read_optional<double>(anchor, size),
                                   read<double>(step, size)};
  auto excess = zeros({task.outputs});
  py::array_t<double> product({task.outputs, data.x.columns + 1});
  double* excess_sums = excess.mutable_data();
  double* product_sums = product.mutable_data();
  {
    const ReleaseInterpreter release;
    sum_correction(data, task, correction, factor, threads, excess_sums, product_sums);
  }
  return py::make_tuple(excess, product);
}

py::tuple intercept_sums(const BoundDataset& bound, const py::tuple& description, py::handle model,
                         double factor, int threads) {
  const Dataset& data = bound.view;
  const Task task = task_of(description, data, false);
  const auto* weights = read<double>(model, task.outputs * (data.x.columns + 1));
  auto hessian = zeros({task.outputs, task.outputs});
  py::array_t<double> gradient(task.outputs);
  double* slopes = gradient.mutable_data();
  double* to = hessian.mutable_data();
  {
    const ReleaseInterpreter release;
    sum_intercepts(data, task, weights, factor, threads, slopes, to);
  }
  return py::make_tuple(gradient, hessian);
}

// Returns the fields of a `Projection` of all that `work` does.
py::tuple project(const py::function& work) {
  Projection projection;
  const std::unique_ptr<Projection, void (*)(Projection*)> scope(
      current_projection = &projection,
      [](Projection* /*unused*/) { current_projection = nullptr; });
  work();
  return py::make_tuple(projection.alone, projection.shared, projection.weighted_tasks);
}

template <class T>
py::object evaluate_loss_as(Index loss, const py::array& target, const py::array& score,
                            double parameter, bool slope, int threads) {
  const auto kernel = kernels<T>().losses[loss].on_arrays;
  require(kernel != nullptr, "this loss couples its outputs");
  const Index size = score.size();
  const T* y = read<T>(target, size);
  const T* s = read<T>(score, size);
  py::array_t<T> result(size);
  T* to = result.mutable_data();
  std::atomic<bool> finite{true};
  {
    constexpr Index kSpan = 1 << 15;
    const ReleaseInterpreter release;
    parallel_for(divide_up(size, kSpan), threads, [&](Index span, Member& member) {
      const Index first = span * kSpan;
      const Index count = std::min(kSpan, size - first);
      if (!kernel(y + first, s + first, parameter, count, slope, to + first)) finite = false;
      member.spend(count);
    });
  }
  return finite ? py::object(result) : py::none();
}

py::object evaluate_loss(std::string_view name, const py::array& target, const py::array& score,
                         double parameter, bool slope, int threads) {
  const auto evaluate = holds<float>(score) ? evaluate_loss_as<float> : evaluate_loss_as<double>;
  return evaluate(find_loss(name), target, score, parameter, slope, threads);
}

}  // namespace

void bind_training(py::module_& module) {
  using namespace py::literals;
  module.def("sums", &sums, "data"_a, "loss"_a, "model"_a, "with_gradient"_a, "curvature"_a,
             "factor"_a, "threads"_a, "of_curvature"_a = false);
  module.def("correction_sums", &correction_sums, "data"_a, "loss"_a, "model"_a, "anchor"_a,
             "step"_a, "factor"_a, "threads"_a);
  module.def("intercept_sums", &intercept_sums, "data"_a, "loss"_a, "model"_a, "factor"_a,
             "threads"_a);
  module.def("project", &project, "work"_a);
  module.def("evaluate_loss", &evaluate_loss, "name"_a, "target"_a, "score"_a, "parameter"_a,
             "slope"_a, "threads"_a);
}

}  // namespace thalweg
