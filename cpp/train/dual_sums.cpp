#include "train/dual_sums.hpp"

#include <numeric>
#include <stdexcept>

#include "train/column_sums.hpp"

namespace thalweg {
namespace {

// Scores a tile with several models in turn. Sparse stages would visit every column to centre each
// model, so the centre goes into the intercepts beforehand.
template <class Stages>
class Models {
 public:
  static constexpr bool kSparse = std::is_same_v<Stages, SparseStages>;

  Models(const Dataset& data, const Task& task)
      : shape(Stages::shape_of(data, task)), task(task), centre_(task.centre) {
    if (kSparse) this->task.centre = nullptr;
  }

  [[nodiscard]] Buffer<double> import(const double* from, int threads) const {
    Buffer<double> model = shape.import<double>(from, threads);
    for (Index k = 0; kSparse && from != nullptr && centre_ != nullptr && k < shape.outputs; ++k) {
      const double* line = from + k * (shape.columns + 1);
      model[shape.at(k, shape.columns)] -=
          std::transform_reduce(line, line + shape.columns, centre_, 0.0);
    }
    return model;
  }

  static void score(Stages& stages, const Buffer<double>& model) {
    stages.prepare(model.data());
    stages.score(model.data());
  }

  ModelShape shape;
  Task task;

 private:
  const double* centre_;
};

template <class Stages>
void correct_with(const Dataset& data, const Task& task, const SlopeCorrection& correction,
                  double factor, int threads, double* excess, double* product) {
  const auto correct = kernels<double>().losses[task.loss].correct;
  if (correct == nullptr) throw std::invalid_argument("this loss has no smooth conjugate");
  const Models<Stages> models(data, task);
  const Buffer<double> model = models.import(correction.model, threads);
  const Buffer<double> anchor = models.import(correction.anchor, threads);
  const Buffer<double> step = models.import(correction.step, threads);
  // The totals are the excess, and then losses that are not needed.
  const auto find_slopes = [&](Stages& stages, Index /*position*/, double* totals) {
    const Tile<double>& tile = stages.tile();
    const Index values = tile.outputs * tile.pitch;
    double* moves = stages.spare_lines();
    double* curvature = moves + values;
    models.score(stages, step);
    std::copy_n(tile.score, values, moves);
    models.score(stages, anchor.data() != nullptr ? anchor : model);
    stages.add_loss(totals + task.outputs);
    std::copy_n(tile.curvature, values, curvature);
    if (anchor.data() != nullptr) models.score(stages, model);
    correct(tile, task.parameters, curvature, moves, totals);
  };
  const PassSize size{2 * Stages::row_cost(data, task), models.shape.size, 2 * task.outputs};
  auto found = sum_gradient(
      data, size, threads, [&] { return Stages(data, models.task, data.rows); }, find_slopes);
  for (Index k = 0; k < task.outputs; ++k) excess[k] = factor * found.totals[k];
  write_gradient<Stages>(data, task, found.by_column, factor, threads, product);
}

// Softmax leaves probabilities in the tile, and its Hessian is the Laplacian of their products.
// This adds the products, to lines that are `step` apart.
void add_class_pairs(const Tile<double>& tile, double* weighted, double* products, Index step) {
  for (Index k = 0; k < tile.outputs; ++k) {
    for (Index row = 0; row < tile.rows; ++row) {
      weighted[row * step + k] = tile.weight[row] * tile.curvature[k * tile.pitch + row];
    }
  }
  const Kernels<double>& own = kernels<double>();
  own.multiply({tile.curvature, tile.pitch, 1, weighted, step, products, step, tile.rows, true},
               tile.outputs, step / own.lanes);
}

template <class Stages>
void intercepts_with(const Dataset& data, const Task& task, const double* outer_model,
                     double factor, int threads, double* gradient, double* hessian) {
  const Models<Stages> models(data, task);
  const Buffer<double> model = models.import(outer_model, threads);
  const Index outputs = task.outputs;
  const bool coupled = task.loss == find_loss("softmax");
  const Index step = whole_lines<double>(outputs);
  // The curvatures, and then the slopes.
  const Index slopes = coupled ? outputs * step : outputs;
  const Index size = slopes + outputs;
  const Index row_cost = Stages::row_cost(data, task) + size / 8;
  const Chunks chunks(data, row_cost, size);
  std::vector<Buffer<double>> sums(chunks.count());
  PerThread<Stages> workspaces(threads);
  parallel_for(chunks.count(), threads, [&](Index chunk, Member& member) {
    Stages& stages = workspaces.get(member, [&] { return Stages(data, models.task, data.rows); });
    const Tile<double>& tile = stages.tile();
    sums[chunk] = Buffer<double>(size);
    const Buffer<double> losses(outputs);
    const Buffer<double> weighted(coupled ? stages.capacity() * step : 0);
    for_each_tile(stages, data, chunks.start(chunk), chunks.start(chunk + 1), row_cost, member,
                  [&](Index /*position*/) {
                    models.score(stages, model);
                    stages.add_loss(losses.data());
                    if (coupled) add_class_pairs(tile, weighted.data(), sums[chunk].data(), step);
                    for (Index k = 0; k < outputs; ++k) {
                      const auto sum = [&](const double* lines) {
                        return std::reduce(lines + k * tile.pitch,
                                           lines + k * tile.pitch + tile.rows);
                      };
                      sums[chunk][slopes + k] += sum(tile.slope);
                      if (!coupled) sums[chunk][k] += sum(tile.curvature);
                    }
                  });
  });
  const Buffer<double> total = add_chunks(sums, size, threads);
  for (Index k = 0; k < outputs; ++k) {
    gradient[k] = factor * total[slopes + k];
    if (!coupled) hessian[k * outputs + k] = factor * total[k];
    for (Index l = 0; coupled && l < k; ++l) {
      const double pair = factor * total[k * step + l];
      hessian[k * outputs + l] = hessian[l * outputs + k] = -pair;
      hessian[k * outputs + k] += pair;
      hessian[l * outputs + l] += pair;
    }
  }
}

}  // namespace

void sum_correction(const Dataset& data, const Task& task, const SlopeCorrection& correction,
                    double factor, int threads, double* excess, double* product) {
  const auto sum = data.sparse() ? correct_with<SparseStages> : correct_with<DenseStages<double>>;
  sum(data, task, correction, factor, threads, excess, product);
}

void sum_intercepts(const Dataset& data, const Task& task, const double* model, double factor,
                    int threads, double* gradient, double* hessian) {
  const auto sum =
      data.sparse() ? intercepts_with<SparseStages> : intercepts_with<DenseStages<double>>;
  sum(data, task, model, factor, threads, gradient, hessian);
}

}  // namespace thalweg
