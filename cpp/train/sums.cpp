#include "train/sums.hpp"

#include "train/column_sums.hpp"
#include "train/hessians.hpp"

namespace thalweg {
namespace {

// A model in the layout of the stages, which for one sparse output is the caller's own.
template <class Stages>
class LaidModel {
  using T = typename Stages::Number;  // NOLINT(readability-redundant-typename): Clang 14

 public:
  LaidModel(const ModelShape& shape, const double* model, int threads) {
    if constexpr (std::is_base_of_v<SparseStages, Stages>) {
      if (shape.outputs == 1) data_ = model;
    }
    if (data_ != nullptr) return;
    copy_ = shape.import<T>(model, threads);
    data_ = copy_.data();
  }

  [[nodiscard]] const T* data() const { return data_; }

  // `settings` go to the constructor of the stages.
  [[nodiscard]] Stages stages(const Dataset& data, const Task& task,
                              const auto&... settings) const {
    Stages made(data, task, data.rows, settings...);
    made.prepare(data_);
    return made;
  }

 private:
  Buffer<T> copy_;
  const T* data_ = nullptr;
};

template <class Stages>
void sum_without_hessian(const Dataset& data, const Task& task, const double* outer_model,
                         int threads, const Sums& sums) {
  const ModelShape shape = Stages::shape_of(data, task);
  const LaidModel<Stages> model(shape, outer_model, threads);
  const PassSize size{Stages::row_cost(data, task), task.with_gradient ? shape.size : 0,
                      task.outputs};
  auto found = sum_gradient(
      data, size, threads, [&] { return model.stages(data, task); },
      [&](Stages& stages, Index /*position*/, double* losses) {
        stages.score(model.data());
        stages.add_loss(losses);
      });
  for (Index k = 0; k < task.outputs; ++k) sums.loss[k] = sums.factor * found.totals[k];
  if (!task.with_gradient) return;
  write_gradient<Stages>(data, task, found.by_column, sums.factor, threads, sums.gradient);
}

template <class Stages>
void sum_with_hessian(const Dataset& data, const Task& task, const double* outer_model,
                      Curvature curvature, int threads, const Sums& sums, const auto&... settings) {
  using T = typename Stages::Number;  // NOLINT(readability-redundant-typename): Clang 14
  const ModelShape shape = Stages::shape_of(data, task);
  const LaidModel<Stages> model(shape, outer_model, threads);
  const Hessians<T> hessians(data, task, curvature);
  const Index row_cost = Stages::row_cost(data, task);
  const Index gradient_size = task.with_gradient ? shape.size : 0;
  const Index gram_cost =
      std::is_base_of_v<SparseStages, Stages>
          ? curvature_blocks(curvature, task.outputs) * SparseGramStages::gram_cost(data)
          : hessians.size() * Index{sizeof(T)} / 256;
  const Chunks chunks(data, row_cost + gram_cost, gradient_size + hessians.size());
  const Index worth = data.rows * gram_cost / Chunks::kLeastCycles;
  const Index parts =
      std::clamp<Index>(std::min<Index>(threads, worth) / chunks.count(), 1, hessians.most_jobs());
  const Index loss_step = whole_lines<double>(task.outputs);
  const Buffer<double> losses(chunks.count() * parts * loss_step);
  std::vector<Buffer<T>> gradients(chunks.count());
  std::vector<Buffer<T>> curvatures(chunks.count());
  for (Buffer<T>& buffer : curvatures) buffer = Buffer<T>(parts > 1 ? hessians.size() : 0);

  PerThread<Stages> workspaces(threads);
  parallel_for(chunks.count() * parts, threads, [&](Index job, Member& member) {
    const Index chunk = job % chunks.count();
    const Index part = job / chunks.count();
    Stages& stages = workspaces.get(member, [&] { return model.stages(data, task, settings...); });
    const bool with_gradient = gradient_size > 0 && part == 0;
    if (with_gradient) gradients[chunk] = Buffer<T>(gradient_size);
    if (parts == 1) curvatures[chunk] = Buffer<T>(hessians.size());
    for_each_tile(stages, data, chunks.start(chunk), chunks.start(chunk + 1), row_cost, member,
                  [&](Index /*position*/) {
                    stages.score(model.data());
                    stages.add_loss(losses.data() + job * loss_step);
                    if (with_gradient && sums.of_curvature) hessians.replace_slopes(stages.tile());
                    if (with_gradient) stages.gradient(gradients[chunk].data(), true);
                    hessians.add(stages, curvatures[chunk].data(), part, parts, member);
                  });
  });

  for (Index chunk = 0; chunk < chunks.count(); ++chunk) {
    for (Index k = 0; k < task.outputs; ++k)
      sums.loss[k] += sums.factor * losses[chunk * loss_step + k];
  }
  if (gradient_size > 0) {
    write_gradient<Stages>(data, task, gradients, sums.factor, threads, sums.gradient);
  }
  hessians.write(curvatures, sums.factor, threads, sums.hessian);
}

void sum_sparse(const Dataset& data, const Task& task, const double* model, Curvature curvature,
                int threads, const Sums& sums) {
  const Index blocks = curvature_blocks(curvature, task.outputs);
  Centring centring(data, task.centre);
  while (true) {
    sum_with_hessian<SparseGramStages>(data, task, model, curvature, threads, sums,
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
      sum_without_hessian<Stages>(data, task, model, threads, sums);
    });
  } else if (data.sparse() && sparse_gram_is_faster(data, single)) {
    sum_sparse(data, task, model, curvature, threads, sums);
  } else if (single && fits_float(data.x)) {
    sum_with_hessian<DenseStages<float>>(data, task, model, curvature, threads, sums,
                                         Packing::kDeep);
  } else {
    sum_with_hessian<DenseStages<double>>(data, task, model, curvature, threads, sums,
                                          Packing::kDeep);
  }
}

}  // namespace thalweg
