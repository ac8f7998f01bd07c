#include "train/sums.hpp"

#include "train/chunks.hpp"
#include "train/sparse_gram.hpp"
#include "train/stages.hpp"

namespace thalweg {
namespace {

// Sums the curvature blocks of each chunk. With few chunks, as for wide data, several threads share
// a chunk and each takes a part of the columns.
template <class T>
class Hessians {
 public:
  Hessians(const Dataset& data, const Task& task, Curvature curvature)
      : curvature_(curvature),
        softmax_(task.loss == find_loss("softmax")),
        side_(data.x.columns + 1),
        step_(whole_lines<T>(side_)),
        blocks_(curvature_blocks(curvature, task.outputs)) {}

  [[nodiscard]] Index size() const { return blocks_ * side_ * step_; }

  template <class Stages>
  void add(const Stages& stages, T* sums, Index part, Index parts, Member& member) const {
    const Tile<T>& tile = stages.tile();
    const auto add_block = [&](const T* line) {
      if constexpr (std::is_same_v<Stages, SparseGramStages>) {
        stages.add_gram(line, sums, step_, part, parts, member);
      } else {
        kernels_.gram(tile, line, sums, step_, part, parts);
        if (part == 0) kernels_.gradient(tile, line, 1, sums + tile.columns * step_, step_, true);
        member.spend(tile.rows * side_ * step_ / 16);
      }
      sums += side_ * step_;
    };
    // The gradient is done with the slopes, so their first line is free.
    T* line = tile.slope;
    const Index rows = whole_lines<T>(tile.rows);
    const auto add_line = [&](const auto& curvature_at) {
      const Index used = tile.rows;
      for (Index i = 0; i < used; ++i) line[i] = curvature_at(i);
      std::fill(line + used, line + rows, T(0));
      add_block(line);
    };
    const auto at = [&](Index k, Index i) { return tile.curvature[k * tile.pitch + i]; };
    // Softmax leaves bare probabilities where the other losses leave weighted curvature.
    const auto own = [&](Index k, Index i) {
      return softmax_ ? tile.weight[i] * at(k, i) * (1 - at(k, i)) : at(k, i);
    };
    if (tile.outputs == 1) {
      add_block(tile.curvature);
    } else if (curvature_ == Curvature::kShared) {
      add_line([&](Index i) {
        T sum = 0;
        for (Index k = 0; k < tile.outputs; ++k) sum += own(k, i);
        return sum / static_cast<T>(tile.outputs);
      });
    } else {
      for (Index k = 0; k < tile.outputs; ++k) {
        if (curvature_ == Curvature::kSeparate) add_line([&](Index i) { return own(k, i); });
        for (Index l = 0; curvature_ == Curvature::kPairs && l < k; ++l) {
          add_line([&](Index i) { return tile.weight[i] * at(k, i) * at(l, i); });
        }
      }
    }
  }

  void write(const std::vector<Buffer<T>>& chunks, double factor, double* to) const {
    for (Index block = 0; block < blocks_; ++block, to += side_ * side_) {
      for (Index i = 0; i < side_; ++i) {
        for (const Buffer<T>& chunk : chunks) {
          const T* from = chunk.data() + (block * side_ + i) * step_;
          for (Index j = 0; j <= i; ++j) to[i * side_ + j] += factor * from[j];
        }
      }
      constexpr Index kSlab = 16;
      for (Index first = 0; first < side_; first += kSlab) {
        for (Index i = first; i < side_; ++i) {
          const Index end = std::min(first + kSlab, i);
          for (Index j = first; j < end; ++j) to[j * side_ + i] = to[i * side_ + j];
        }
      }
    }
  }

 private:
  const Kernels<T>& kernels_ = kernels<T>();
  Curvature curvature_;
  bool softmax_;
  Index side_;
  Index step_;
  Index blocks_;
};

// `settings` go to the constructor of the stages.
template <class Stages, bool WithHessian>
void sum_with(const Dataset& data, const Task& task, const double* outer_model, Curvature curvature,
              int threads, const Sums& sums, const auto&... settings) {
  constexpr bool kSparse = std::is_base_of_v<SparseStages, Stages>;
  using T = typename Stages::Number;  // NOLINT(readability-redundant-typename): Clang 14
  const ModelShape shape = Stages::shape_of(data, task);
  Buffer<T> copy;
  const T* model = nullptr;
  if constexpr (kSparse) model = task.outputs == 1 ? outer_model : nullptr;
  if (model == nullptr) {
    copy = shape.import<T>(outer_model);
    model = copy.data();
  }
  const Hessians<T> hessians(data, task, curvature);
  const Index row_cost = Stages::row_cost(data, task);
  const Index gradient_size = task.with_gradient ? shape.size : 0;
  const Index gram_cost =
      kSparse ? curvature_blocks(curvature, task.outputs) * SparseGramStages::gram_cost(data)
              : hessians.size() * Index{sizeof(T)} / 256;
  const Chunks chunks(data, row_cost + gram_cost, gradient_size + hessians.size());
  const Index parts =
      WithHessian ? std::clamp<Index>(threads / chunks.count(), 1, data.x.columns / 128 + 1) : 1;
  const Index loss_step = whole_lines<double>(task.outputs);
  const Buffer<double> losses(chunks.count() * parts * loss_step);
  std::vector<Buffer<T>> gradients(chunks.count());
  std::vector<Buffer<T>> curvatures(WithHessian ? chunks.count() : 0);
  for (Buffer<T>& buffer : curvatures) buffer = Buffer<T>(hessians.size());

  PerThread<Stages> workspaces(threads);
  parallel_for(chunks.count() * parts, threads, [&](Index job, Member& member) {
    const Index chunk = job % chunks.count();
    const Index part = job / chunks.count();
    Stages& stages = workspaces.get(member, [&] {
      Stages made(data, task, data.rows, settings...);
      made.prepare(model);
      return made;
    });
    const bool with_gradient = gradient_size > 0 && part == 0;
    if (with_gradient) gradients[chunk] = Buffer<T>(gradient_size);
    for_each_tile(stages, data, chunks.start(chunk), chunks.start(chunk + 1), row_cost, member,
                  [&](Index /*position*/) {
                    stages.score(model);
                    stages.add_loss(losses.data() + job * loss_step);
                    if (with_gradient) stages.gradient(gradients[chunk].data(), true);
                    if constexpr (WithHessian) {
                      hessians.add(stages, curvatures[chunk].data(), part, parts, member);
                    }
                  });
  });

  for (Index chunk = 0; chunk < chunks.count(); ++chunk) {
    for (Index k = 0; k < task.outputs; ++k)
      sums.loss[k] += sums.factor * losses[chunk * loss_step + k];
  }
  if (gradient_size > 0) {
    const Buffer<double> total = add_chunks(gradients, shape.size);
    if constexpr (kSparse) SparseStages(data, task, 1).finish(total.data());
    if (!task.fits_intercept) shape.clear_intercepts(total.data());
    shape.write(total.data(), sums.gradient, sums.factor);
  }
  if constexpr (WithHessian) hessians.write(curvatures, sums.factor, sums.hessian);
}

void sum_sparse(const Dataset& data, const Task& task, const double* model, Curvature curvature,
                int threads, const Sums& sums) {
  const Index blocks = curvature_blocks(curvature, task.outputs);
  Centring centring(data, task.centre);
  while (true) {
    sum_with<SparseGramStages, true>(data, task, model, curvature, threads, sums,
                                     centring.shifts());
    if (centring.correct(sums.hessian, blocks)) return;
    std::fill_n(sums.loss, task.outputs, 0.0);
    std::fill_n(sums.hessian, blocks * (data.x.columns + 1) * (data.x.columns + 1), 0.0);
  }
}

}  // namespace

Index curvature_blocks(Curvature curvature, Index outputs) {
  if (curvature == Curvature::kPairs) return outputs * (outputs - 1) / 2;
  if (curvature == Curvature::kSeparate) return outputs;
  return curvature == Curvature::kShared ? 1 : 0;
}

void sum_rows(const Dataset& data, const Task& task, const double* model, Curvature curvature,
              bool single, int threads, const Sums& sums) {
  if (curvature == Curvature::kNone) {
    with_stages(data, single, [&]<class Stages>(std::type_identity<Stages> /*tag*/) {
      sum_with<Stages, false>(data, task, model, curvature, threads, sums);
    });
  } else if (data.sparse() && sparse_gram_is_faster(data, single)) {
    sum_sparse(data, task, model, curvature, threads, sums);
  } else if (single && fits_float(data.x)) {
    sum_with<DenseStages<float>, true>(data, task, model, curvature, threads, sums, Packing::kDeep);
  } else {
    sum_with<DenseStages<double>, true>(data, task, model, curvature, threads, sums,
                                        Packing::kDeep);
  }
}

// Distances are taken from the first row, since E[x²] - mean² fails for a large mean.
void measure_columns(const Dataset& source, int threads, double* lines) {
  using Stages = DenseStages<double>;
  Dataset data = source;
  data.y.type = TargetType::kNone;
  const Index columns = data.x.columns;
  const Index step = whole_lines<double>(columns);
  Task task;
  Stages origin(data, task, 1, Packing::kAlways);
  origin.load(RowStream(data, nullptr, Runs::between(0, 1), 1).take(1));
  task.centre = origin.tile().x;

  const Index row_cost = Stages::row_cost(data, task);
  const Chunks chunks(data, row_cost, 3 * step);
  std::vector<Buffer<double>> partials(chunks.count());
  std::vector<double> weights(chunks.count());
  PerThread<Stages> workspaces(threads);
  parallel_for(chunks.count(), threads, [&](Index chunk, Member& member) {
    Stages& stages = workspaces.get(member, [&] { return Stages(data, task, data.rows); });
    const Tile<double>& tile = stages.tile();
    partials[chunk] = Buffer<double>(3 * step);
    double weight = 0;
    for_each_tile(stages, data, chunks.start(chunk), chunks.start(chunk + 1), row_cost, member,
                  [&](Index /*position*/) {
                    kernels<double>().moments(tile, partials[chunk].data(), step);
                    weight += data.y.weights == nullptr
                                  ? static_cast<double>(tile.rows)
                                  : std::reduce(tile.weight, tile.weight + tile.rows);
                  });
    weights[chunk] = weight;
  });

  double* reach = lines + 2 * columns;
  for (const Buffer<double>& partial : partials) {
    for (Index j = 0; j < columns; ++j) reach[j] = std::max(reach[j], partial[2 * step + j]);
  }
  const double weight = std::accumulate(weights.begin(), weights.end(), 0.0);
  const Buffer<double> total = add_chunks(partials, 2 * step);
  for (Index j = 0; j < columns; ++j) {
    const double offset = total[j] / weight;
    const double square = total[step + j] / weight;
    lines[j] = task.centre[j] + offset;
    lines[columns + j] = std::max(square - offset * offset, 1e-16 * square);
  }
}

void measure_entries(const Dataset& source, int threads, double* lines) {
  Dataset data = source;
  data.y.type = TargetType::kNone;
  const Index columns = data.x.columns;
  const Task task;
  const Index row_cost = SparseStages::row_cost(data, task);
  const Chunks chunks(data, row_cost, 2 * columns);
  std::vector<Buffer<double>> partials(chunks.count());
  parallel_for(chunks.count(), threads, [&](Index chunk, Member& member) {
    SparseStages stages(data, task, data.rows);
    partials[chunk] = Buffer<double>(2 * columns);
    for_each_tile(stages, data, chunks.start(chunk), chunks.start(chunk + 1), row_cost, member,
                  [&](Index /*position*/) { stages.moments(partials[chunk].data()); });
  });
  const Buffer<double> pairs = add_chunks(partials, 2 * columns);
  for (Index j = 0; j < columns; ++j) {
    lines[j] = pairs[2 * j];
    lines[columns + j] = pairs[2 * j + 1];
  }
}

}  // namespace thalweg
