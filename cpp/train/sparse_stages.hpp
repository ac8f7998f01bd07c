// The stages of a tile whose rows are read in place from a CSR matrix.
#pragma once

#include <numeric>
#include <vector>

#include "train/tile_stages.hpp"

namespace thalweg {

// Centring is folded into the intercept and the gradient, so that rows stay sparse.
class SparseStages : public TileStages<double> {
 public:
  static ModelShape shape_of(const Dataset& data, const Task& task) {
    return ModelShape::sparse(task.outputs, data.x.columns);
  }

  static Index row_cost(const Dataset& data, const Task& task) {
    return data.entries_per_row() * (4 + task.outputs / 2) + 6 * task.outputs + 20;
  }

  SparseStages(const Dataset& data, const Task& task, Index most)
      : TileStages(data, task, std::min(most, kTileRows), 0), intercepts_(task.outputs) {}

  // For `part`, which has some of the entries of `whole`.
  SparseStages(const Dataset& part, const SparseStages& whole, bool has_intercept)
      : SparseStages(part, whole.task_, whole.capacity_) {
    tile_.has_intercept = has_intercept;
  }

  static constexpr Index kTileRows = 32;
  static Index ahead() { return 16; }

  void load(const Selection& rows) {
    rows_ = rows;
    load_targets(rows);
  }

  // Call after each change of the model.
  void prepare(const double* model) {
    for (Index k = 0; k < tile_.outputs; ++k) {
      double intercept = model[tile_.columns * tile_.outputs + k];
      for_centred([&](Index j) { intercept -= task_.centre[j] * model[j * tile_.outputs + k]; });
      intercepts_[k] = intercept;
    }
  }

  // Finds the few centred columns, for an epoch that visits them at every step.
  const std::vector<Index>& list_centred() {
    for_centred([&](Index j) {
      if (task_.centre[j] != 0) centred_.push_back(j);
    });
    listed_ = true;
    return centred_;
  }

  void score(const double* model, double gain = 1) const {
    sparse_.scores(data_.x, rows_, model, tile_);
    for (Index k = 0; k < tile_.outputs; ++k) {
      double* line = tile_.score + k * tile_.pitch;
      for (Index row = 0; row < tile_.rows; ++row) line[row] = gain * line[row] + intercepts_[k];
    }
  }

  // Scores a model that has a line of weights for each output.
  void score_lines(const double* weights, const double* intercepts) const {
    Tile<double> one = tile_;
    one.outputs = 1;
    for (Index k = 0; k < tile_.outputs; ++k, one.score += tile_.pitch) {
      sparse_.scores(data_.x, rows_, weights + k * tile_.columns, one);
      for (Index row = 0; row < tile_.rows; ++row) one.score[row] += intercepts[k];
    }
  }

  void gradient(double* sums, bool add) const {
    double* intercepts = sums + tile_.columns * tile_.outputs;
    if (!add) std::fill(sums, intercepts + tile_.outputs, 0.0);
    scatter(sums);
    for (Index k = 0; tile_.has_intercept && k < tile_.outputs; ++k) {
      const double* line = tile_.slope + k * tile_.pitch;
      intercepts[k] += std::accumulate(line, line + tile_.rows, 0.0);
    }
  }

  void scatter(double* sums) const { sparse_.scatter(data_.x, rows_, tile_, sums); }
  void moments(double* pairs) const { sparse_.moments(data_.x, rows_, tile_.slope, pairs); }

  void finish(double* gradient) const {
    for (Index k = 0; k < tile_.outputs; ++k) {
      const double total = gradient[tile_.columns * tile_.outputs + k];
      for_centred([&](Index j) { gradient[j * tile_.outputs + k] -= task_.centre[j] * total; });
    }
  }

 private:
  template <class Body>
  void for_centred(const Body& body) const {
    if (listed_) {
      for (const Index j : centred_) body(j);
    } else if (task_.centre != nullptr) {
      for (Index j = 0; j < tile_.columns; ++j) body(j);
    }
  }

  const SparseKernels& sparse_ = kernel_table().sparse;
  Selection rows_{};
  std::vector<double> intercepts_;
  std::vector<Index> centred_;
  bool listed_ = false;
};

}  // namespace thalweg
