// Epochs of stochastic steps.
#include <optional>

#include "bindings/dataset.hpp"
#include "bindings/rule.hpp"
#include "train/epoch.hpp"
#include "train/local_sgd.hpp"
#include "train/row_stream.hpp"

namespace thalweg {
namespace {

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

py::array permutation(RowId rows, std::uint64_t seed) {
  py::array_t<RowId> order(rows);
  RowId* ids = order.mutable_data();
  std::iota(ids, ids + rows, 0);
  kernel_table().shuffle(make_shuffle(rows, seed), ids, rows);
  return order;
}

}  // namespace

void bind_epochs(py::module_& module) {
  using namespace py::literals;
  module.def("epoch", &epoch, "data"_a, "loss"_a, "update"_a, "iterate"_a, "batches"_a,
             "threads"_a);
  module.def("local_sgd", &local_sgd, "data"_a, "loss"_a, "columns"_a, "rounds"_a, "curvatures"_a,
             "seed"_a, "scratch"_a, "model"_a, "threads"_a);
  module.def("permutation", &permutation, "rows"_a, "seed"_a);
}

}  // namespace thalweg
