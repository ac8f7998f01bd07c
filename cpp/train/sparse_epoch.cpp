// Epochs whose steps cost time in proportion to the batch's non-zeros.
#include <cmath>
#include <limits>

#include "train/entries.hpp"
#include "train/epoch.hpp"
#include "train/stages.hpp"

namespace thalweg {
namespace {

// The L2 strength that all weights share, or NaN if they differ. Intercepts have none.
double shared_l2(const Penalty<double>& penalty, Index outputs, Index columns) {
  int differs = 0;
  for (Index k = 0; k < outputs; ++k) {
    const double* line = penalty.l2 + k * (columns + 1);
    for (Index j = 0; j < columns; ++j) differs |= static_cast<int>(line[j] != penalty.l2[0]);
  }
  return differs != 0 ? std::numeric_limits<double>::quiet_NaN() : penalty.l2[0];
}

class SparseEpoch {
 public:
  SparseEpoch(const Dataset& data, const Task& task, const Descent& descent,
              const Progress& progress, Member& member)
      : data_(data), task_(task), descent_(descent), progress_(progress), member_(member) {}

  // Plain SGD under one L2 strength: the decay of all weights is one number, kept aside.
  void run_with_shared_decay(double l2) {
    double* model = replica_.model.data();
    const Index weights = shape_.at(0, shape_.columns);
    const Tile<double>& tile = stages_.tile();
    double decay = 1;
    const auto settle = [&] {
      for (Index i = 0; i < weights; ++i) model[i] *= decay;
      decay = 1;
      member_.spend(weights);
    };
    for (Index step = 0; step < steps_; ++step) {
      const Index rows = descent_.rows_in(step, data_.rows);
      const double lr = descent_.rate(step, steps_);
      stages_.load(stream_.take(rows));
      stages_.prepare(model);
      stages_.score(model, decay);
      stages_.add_loss(progress_.loss);
      decay *= 1 - lr * l2;
      if (std::abs(decay) < 1e-60) settle();
      const double gain = -lr * descent_.gradient_gain(rows);
      const double undecayed = gain / decay;
      for (Index k = 0; k < tile.outputs; ++k) {
        double* slope = tile.slope + k * tile.pitch;
        if (task_.fits_intercept)
          model[weights + k] += gain * std::accumulate(slope, slope + rows, 0.0);
        for (Index row = 0; row < rows; ++row) slope[row] *= undecayed;
      }
      stages_.scatter(model);
      member_.spend(rows * row_cost_);
    }
    settle();
    replica_.clock.steps += static_cast<double>(steps_);
    replica_.write(progress_);
  }

  // Gathers the weights that a batch touches, and runs the ordinary kernels on that short copy.
  // A weight pays the penalty of the steps that it sat out when it is next needed.
  void run_on_touched(bool penalised) {
    penalised_ = penalised;
    const PenaltyCopy<double> penalty(shape_, descent_.penalty);
    const Buffer<double> gradient(shape_.size);
    const std::vector<Index>& centred = stages_.list_centred();
    RowStream preview(data_, descent_.shuffle, Runs::between(0, data_.rows), 0);
    penalty_ = penalty.view;
    updated_to_.assign(shape_.columns + 1, 0);
    for (Index step = 0; step < steps_; ++step) {
      const double lr = descent_.rate(step, steps_);
      if (step > 0 && lr != descent_.rate(step - 1, steps_)) catch_up_all(step);
      scalars_ = descent_.advance(rule_, replica_.clock, step, data_.rows);
      const Index rows = descent_.rows_in(step, data_.rows);

      touched_.clear();
      behind_.clear();
      for (Index row = 0; row < rows; ++row) {
        for_each_entry(data_.x, preview.take(1).ids[0],
                       [&](Index j, double /*x*/) { touch(j, step); });
      }
      for (const Index j : centred) touch(j, step);
      if (task_.fits_intercept) touch(shape_.columns, step);
      const Penalty<double> strengths = gather_penalty();
      const Parameters<double> copy = gather_parameters();
      if (penalised_) {
        rule_.catch_up(copy, behind_.data(), strengths, scalars_);
        scatter(copy.weights, replica_.model.data());
      }

      stages_.prepare(replica_.model.data());
      for (Index done = 0; done < rows; done += stages_.capacity()) {
        stages_.load(stream_.take(std::min(stages_.capacity(), rows - done)));
        stages_.score(replica_.model.data());
        stages_.add_loss(progress_.loss);
        stages_.gradient(gradient.data(), true);
        member_.spend(8 * stages_.capacity() * row_cost_);
      }
      stages_.finish(gradient.data());
      rule_.penalised_update(copy, gather(gradient.data(), kGradient), strengths, scalars_);
      for (const Index i : touched_) gradient[i] = 0;
      scatter(copy.weights, replica_.model.data());
      for (int s = 0; s < rule_.slots; ++s) scatter(copy.state[s], replica_.state[s].data());
    }
    catch_up_all(steps_);
    replica_.write(progress_);
  }

 private:
  enum Copy : std::uint8_t { kWeights, kGradient, kL2, kL1, kScale, kState };

  void touch(Index column, Index step) {
    const Index behind = step - std::exchange(updated_to_[column], step + 1);
    if (behind < 0) return;
    for (Index k = 0; k < shape_.outputs; ++k) {
      touched_.push_back(shape_.at(k, column));
      behind_.push_back(static_cast<double>(behind));
    }
  }

  double* gather(const double* from, int which) {
    if (from == nullptr) return nullptr;
    std::vector<double>& to = copies_[which];
    if (to.size() < touched_.size()) to.resize(2 * touched_.size());
    for (std::size_t i = 0; i < touched_.size(); ++i) to[i] = from[touched_[i]];
    return to.data();
  }

  void scatter(const double* from, double* to) const {
    for (std::size_t i = 0; i < touched_.size(); ++i) to[touched_[i]] = from[i];
  }

  Penalty<double> gather_penalty() {
    return {gather(penalty_.l2, kL2), gather(penalty_.l1, kL1), gather(penalty_.scale, kScale),
            penalty_.proximal};
  }

  Parameters<double> gather_parameters() {
    Parameters<double> copy{gather(replica_.model.data(), kWeights), {}, std::ssize(touched_)};
    for (int s = 0; s < rule_.slots; ++s)
      copy.state[s] = gather(replica_.state[s].data(), kState + s);
    return copy;
  }

  void catch_up_all(Index step) {
    if (!penalised_) return;
    behind_.assign(shape_.size, 0);
    for (Index j = 0; j <= shape_.columns; ++j) {
      const auto behind = static_cast<double>(step - std::exchange(updated_to_[j], step));
      std::fill_n(&behind_[shape_.at(0, j)], shape_.outputs, behind);
    }
    rule_.catch_up(replica_.parameters(), behind_.data(), penalty_, scalars_);
    member_.spend(8 * shape_.size);
  }

  const Dataset& data_;
  const Task& task_;
  const Descent& descent_;
  const Progress& progress_;
  Member& member_;
  const RuleKernel<double>& rule_ = kernels<double>().rules[descent_.rule];
  ModelShape shape_ = SparseStages::shape_of(data_, task_);
  Replica<double> replica_{shape_, rule_, progress_};
  SparseStages stages_{data_, task_, descent_.batch};
  RowStream stream_{data_, descent_.shuffle, Runs::between(0, data_.rows), SparseStages::ahead()};
  Index steps_ = divide_up(data_.rows, descent_.batch);
  Index row_cost_ = SparseStages::row_cost(data_, task_);
  bool penalised_ = false;
  Penalty<double> penalty_;
  Step<double> scalars_{};
  std::vector<Index> updated_to_;
  std::vector<Index> touched_;
  std::vector<double> behind_;
  std::array<std::vector<double>, kState + kMaxSlots> copies_;
};

}  // namespace

bool run_sparse_epoch(const Dataset& data, const Task& task, const Descent& descent,
                      const Progress& progress) {
  const RuleKernel<double>& rule = kernels<double>().rules[descent.rule];
  const Penalty<double>& penalty = descent.penalty;
  const double l2 = shared_l2(penalty, task.outputs, data.x.columns);
  const bool shared_decay = rule.slots == 0 && !std::isnan(l2) && !penalty.proximal &&
                            penalty.l1 == nullptr && penalty.scale == nullptr &&
                            task.centre == nullptr && descent.batch <= SparseStages::kTileRows;
  const bool state_ignores_penalty = rule.slots == 0 || penalty.proximal || l2 == 0;
  const bool exact = rule.rests && state_ignores_penalty && descent.hyper.lr_decay == 0;
  constexpr Index kGatherCost = 12;  // a gathered weight against one in a sweep
  const bool few = kGatherCost * descent.batch * data.entries_per_row() < data.x.columns;
  if (!shared_decay && !descent.lazy && !(exact && few)) return false;
  run_together(1, [&](Member& member) {
    SparseEpoch epoch(data, task, descent, progress, member);
    if (shared_decay) {
      epoch.run_with_shared_decay(l2);
    } else {
      epoch.run_on_touched(penalty.l1 != nullptr || l2 != 0);
    }
  });
  return true;
}

}  // namespace thalweg
