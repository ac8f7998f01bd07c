#include "train/predict.hpp"

#include <atomic>
#include <cmath>
#include <numeric>

#include "train/stages.hpp"

namespace thalweg {
namespace {

template <class T>
bool finite_scores(const Tile<T>& tile) {
  int bad = 0;
  for (Index k = 0; k < tile.outputs; ++k) {
    const T* line = tile.score + k * tile.pitch;
    for (Index row = 0; row < tile.rows; ++row) bad |= static_cast<int>(line[row] * 0 != 0);
  }
  return bad == 0;
}

template <class T>
void write_lines(const T* lines, const Tile<T>& tile, double* out) {
  if (tile.outputs == 1) {
    std::copy_n(lines, tile.rows, out);
    return;
  }
  for (Index row = 0; row < tile.rows; ++row) {
    for (Index k = 0; k < tile.outputs; ++k) *out++ = lines[k * tile.pitch + row];
  }
}

// Single-precision probabilities sum to one only within 3e-7, which samplers refuse.
void normalise_rows(double* probabilities, Index rows, Index classes) {
  for (Index row = 0; row < rows; ++row, probabilities += classes) {
    const double share = 1 / std::reduce(probabilities, probabilities + classes);
    for (Index k = 0; k < classes; ++k) probabilities[k] *= share;
  }
}

template <class T>
void write_classes(const Tile<T>& tile, std::int64_t* out) {
  if (tile.outputs == 1) {
    for (Index row = 0; row < tile.rows; ++row) out[row] = tile.score[row] > 0 ? 1 : 0;
    return;
  }
  kernels<T>().argmax(tile);
  for (Index row = 0; row < tile.rows; ++row) out[row] = static_cast<std::int64_t>(tile.slope[row]);
}

template <class T>
void write_answer(Tile<T> tile, Answer answer, Index position, void* out) {
  if (answer == Answer::kClasses) {
    write_classes(tile, static_cast<std::int64_t*>(out) + position);
  } else if (answer == Answer::kScores) {
    write_lines(tile.score, tile, static_cast<double*>(out) + position * tile.outputs);
  } else {
    if (tile.outputs == 1) {
      // Two classes are a softmax of (0, score).
      std::fill_n(tile.scratch, tile.pitch, T(0));
      std::copy_n(tile.score, tile.pitch, tile.scratch + tile.pitch);
      tile.outputs = 2;
      tile.score = tile.scratch;
      tile.curvature = tile.scratch + 2 * tile.pitch;
    }
    kernels<T>().softmax(tile);
    double* probabilities = static_cast<double*>(out) + position * tile.outputs;
    write_lines(tile.curvature, tile, probabilities);
    if (std::is_same_v<T, float>) normalise_rows(probabilities, tile.rows, tile.outputs);
  }
}

template <class T>
Buffer<T> lay_out(const LinearModel& model, const ModelShape& shape, const double* centre) {
  Buffer<T> laid(shape.size);
  for (Index k = 0; k < shape.outputs; ++k) {
    const double* weights = model.weights + k * shape.columns;
    double intercept = model.intercepts[k];
    for (Index j = 0; j < shape.columns; ++j) laid[shape.at(k, j)] = static_cast<T>(weights[j]);
    for (Index j = 0; centre != nullptr && j < shape.columns; ++j) {
      intercept += weights[j] * static_cast<T>(centre[j]);
    }
    laid[shape.at(k, shape.columns)] = static_cast<T>(intercept);
  }
  return laid;
}

}  // namespace

bool predict(const Features& x, const LinearModel& model, Answer answer, int threads, void* out) {
  const Dataset data{.x = x, .y = {}, .subset = nullptr, .rows = x.rows};
  std::atomic<bool> finite{true};
  const auto answer_tile = [&](const auto& tile, Index position) {
    if (!finite_scores(tile)) finite = false;
    write_answer(tile, answer, position, out);
  };
  Task task{.outputs = model.outputs};
  // A few sparse rows do not repay rearranging a wide model.
  if (data.sparse() && (model.outputs == 1 || x.entries < x.columns)) {
    for_all_rows<SparseStages>(data, task, threads, [&](SparseStages& stages, Index position) {
      stages.score_lines(model.weights, model.intercepts);
      answer_tile(stages.tile(), position);
    });
    return finite;
  }
  with_stages(data, model.centre != nullptr, [&]<class Stages>(std::type_identity<Stages> /*tag*/) {
    using T = typename Stages::Number;  // NOLINT(readability-redundant-typename): Clang 14
    if (std::is_same_v<T, float>) task.centre = model.centre;
    const Buffer<T> laid = lay_out<T>(model, Stages::shape_of(data, task), task.centre);
    for_all_rows<Stages>(data, task, threads, [&](Stages& stages, Index position) {
      stages.prepare(laid.data());
      stages.score(laid.data());
      answer_tile(stages.tile(), position);
    });
  });
  return finite;
}

}  // namespace thalweg
