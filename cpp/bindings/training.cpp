// Sums, epochs and the other pieces that the solvers are built from.
#include <atomic>
#include <optional>

#include "bindings/dataset.hpp"
#include "bindings/rule.hpp"
#include "runtime/projection.hpp"
#include "train/cholesky.hpp"
#include "train/dual_sums.hpp"
#include "train/epoch.hpp"
#include "train/local_sgd.hpp"
#include "train/row_stream.hpp"
#include "train/sums.hpp"
#include "train/vectors.hpp"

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

bool allows_single(const py::tuple& source) { return source[6].cast<bool>(); }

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

// `source` is (rule, l2, l1, scale, proximal, lazy).
struct Update {
  Update(const py::tuple& source, Index size)
      : rule(source[0].cast<BoundRule>()),
        penalty{read<double>(source[1], size), read_optional<double>(source[2], size),
                read_optional<double>(source[3], size), source[4].cast<bool>()},
        lazy(source[5].cast<bool>()) {}

  BoundRule rule;
  Penalty<double> penalty;
  bool lazy;
};

// `source` is (model, state, clock).
Progress progress_of(const py::tuple& source, const BoundRule& rule, Index size, double* loss) {
  return {write<double>(source[0], size), write<double>(source[1], rule.slots * size),
          clock_of(source[2]), loss};
}

// `batches` is (size, rates, damp last batch, mean weight, seed).
py::array epoch(const BoundDataset& bound, const py::tuple& description, const py::tuple& rule,
                const py::tuple& iterate, const py::tuple& batches, int threads) {
  const Dataset& data = bound.view;
  const Task task = task_of(description, data, true);
  const Index size = task.outputs * (data.x.columns + 1);
  const Update update(rule, size);
  const auto batch = batches[0].cast<Index>();
  const auto rates = batches[1].cast<std::vector<double>>();
  const auto seed = batches[4].cast<std::optional<std::uint64_t>>();
  require(!rates.empty() && batch > 0 && threads > 0,
          "an epoch needs a rate, a batch and a thread");
  const Shuffle shuffle = make_shuffle(data.rows, seed.value_or(0));
  const Descent descent{.rule = update.rule.index,
                        .hyper = update.rule.hyper,
                        .rates = rates.data(),
                        .stages = std::ssize(rates),
                        .batch = std::min(batch, data.rows),
                        .damp_last_batch = batches[2].cast<bool>(),
                        .mean_weight = batches[3].cast<double>(),
                        .shuffle = seed ? &shuffle : nullptr,
                        .penalty = update.penalty,
                        .lazy = update.lazy};
  auto loss = zeros({task.outputs});
  const Progress progress = progress_of(iterate, update.rule, size, loss.mutable_data());
  const bool single = allows_single(description);
  {
    const ReleaseInterpreter release;
    run_epoch(data, task, descent, single, threads, progress);
  }
  return loss;
}

// `columns` is (l2, l1, mean, spread, damping), and `rounds` has a row for each `Round`.
py::array local_sgd(const BoundDataset& bound, const py::tuple& description,
                    const py::tuple& columns, const std::vector<std::array<double, 3>>& rounds,
                    std::pair<double, double> curvatures, std::optional<std::uint64_t> seed,
                    const py::array& scratch, py::handle model, int threads) {
  const Dataset& data = bound.view;
  const Task task = task_of(description, data, true);
  const Index side = data.x.columns + 1;
  const Index workers = scratch.shape(0);
  require(data.sparse() && !rounds.empty() && workers > 0, "needs sparse rows, rounds and workers");
  std::vector<Round> listed;
  listed.reserve(rounds.size());
  for (const auto& [seen, settling, caution] : rounds) listed.push_back({seen, settling, caution});
  const Shuffle shuffle = make_shuffle(data.rows, seed.value_or(0));
  const LocalSgd sgd{.l2 = read<double>(columns[0], side),
                     .l1 = read_optional<double>(columns[1], task.outputs * side),
                     .mean = read<double>(columns[2], side - 1),
                     .spread = read<double>(columns[3], side),
                     .damping = read<double>(columns[4], side),
                     .rounds = listed,
                     .curvature = curvatures.first,
                     .typical_curvature = curvatures.second,
                     .workers = workers,
                     .shuffle = seed ? &shuffle : nullptr};
  auto* copies = write<double>(scratch, workers * side * (task.outputs + 1));
  auto* weights = write<double>(model, task.outputs * side);
  auto loss = zeros({task.outputs});
  double* losses = loss.mutable_data();
  {
    const ReleaseInterpreter release;
    run_local_sgd(data, task, sgd, threads, copies, weights, losses);
  }
  return loss;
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

py::array permutation(RowId rows, std::uint64_t seed) {
  py::array_t<RowId> order(rows);
  RowId* ids = order.mutable_data();
  std::iota(ids, ids + rows, 0);
  kernel_table().shuffle(make_shuffle(rows, seed), ids, rows);
  return order;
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
  module.def("epoch", &epoch, "data"_a, "loss"_a, "update"_a, "iterate"_a, "batches"_a,
             "threads"_a);
  module.def("local_sgd", &local_sgd, "data"_a, "loss"_a, "columns"_a, "rounds"_a, "curvatures"_a,
             "seed"_a, "scratch"_a, "model"_a, "threads"_a);
  module.def("project", &project, "work"_a);
  module.def("add_and_dot", &fused_dot, "target"_a, "factor"_a, "addend"_a, "other"_a, "threads"_a);
  module.def("permutation", &permutation, "rows"_a, "seed"_a);
  module.def("cholesky", &cholesky, "matrix"_a, "threads"_a);
  module.def("cholesky_solve", &cholesky_solve, "factor"_a, "lines"_a, "threads"_a);
  module.def("evaluate_loss", &evaluate_loss, "name"_a, "target"_a, "score"_a, "parameter"_a,
             "slope"_a, "threads"_a);
}

}  // namespace thalweg
