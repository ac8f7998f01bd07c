// One epoch of mini-batch descent.
#pragma once

#include <array>

#include "core/settings.hpp"
#include "runtime/target.hpp"
#include "train/problem.hpp"

namespace thalweg {

struct Descent {
  Index rule = 0;
  Hyper hyper;
  const double* rates = nullptr;  // a learning rate for each of `stages` equal parts of the epoch
  Index stages = 1;
  Index batch = 1;
  bool damp_last_batch = false;  // divide a short last batch by the full size
  double mean_weight = 1;
  const Shuffle* shuffle = nullptr;
  Penalty<double> penalty;
  bool lazy = false;

  [[nodiscard]] double rate(Index step, Index steps) const {
    return stages == 1 ? rates[0] : rates[step * stages / steps];
  }

  [[nodiscard]] Index rows_in(Index step, Index rows) const {
    return std::min(batch, rows - step * batch);
  }

  [[nodiscard]] double gradient_gain(Index rows) const {
    return 1 / (mean_weight * static_cast<double>(damp_last_batch ? batch : rows));
  }

  // Moves the clock on to a step of an epoch of `rows` rows, and returns that step's scalars.
  template <class T>
  Step<double> advance(const RuleKernel<T>& kernel, Clock& clock, Index step, Index rows) const {
    Step<double> scalars{};
    kernel.advance(hyper, stages == 1 ? rates[0] : rate(step, divide_up(rows, batch)), clock,
                   scalars);
    scalars.gradient_gain = gradient_gain(rows_in(step, rows));
    return scalars;
  }
};

// In the caller's layout. Nothing but `loss` is written unless the epoch completes.
struct Progress {
  double* model;
  double* state;  // (slots, outputs, columns + 1)
  Clock* clock;
  double* loss;  // (outputs), each batch's before its step; must start as zeros
};

void run_epoch(const Dataset& data, const Task& task, const Descent& descent, bool single,
               int threads, const Progress& progress);

// Runs the epoch at a cost in proportion to the non-zeros, if that is possible and faster.
bool run_sparse_epoch(const Dataset& data, const Task& task, const Descent& descent,
                      const Progress& progress);

// Runs a dense epoch with threads that take turns, if its batches are small enough for that.
bool run_relay_epoch(const Dataset& data, const Task& task, const Descent& descent, bool single,
                     int threads, const Progress& progress);

// A working copy of the model and the rule's state.
template <class T>
struct Replica {
  Replica(const ModelShape& shape, const RuleKernel<T>& rule, const Progress& progress)
      : shape(shape),
        slots(rule.slots),
        clock(*progress.clock),
        model(shape.import<T>(progress.model)) {
    for (int s = 0; s < slots; ++s) state[s] = shape.import<T>(progress.state + s * outer_size());
  }

  void write(const Progress& progress) const {
    shape.write(model.data(), progress.model);
    for (int s = 0; s < slots; ++s) shape.write(state[s].data(), progress.state + s * outer_size());
    *progress.clock = clock;
  }

  [[nodiscard]] Parameters<T> parameters() const {
    return {model.data(), {state[0].data(), state[1].data(), state[2].data()}, shape.size};
  }

  [[nodiscard]] Index outer_size() const { return shape.outputs * (shape.columns + 1); }

  ModelShape shape;
  int slots;
  Clock clock;
  Buffer<T> model;
  std::array<Buffer<T>, kMaxSlots> state;
};

template <class T>
struct PenaltyCopy {
  PenaltyCopy(const ModelShape& shape, const Penalty<double>& from)
      : l2(shape.import<T>(from.l2)),
        l1(shape.import<T>(from.l1)),
        scale(shape.import<T>(from.scale)),
        view{l2.data(), l1.data(), scale.data(), from.proximal} {}

  Buffer<T> l2;
  Buffer<T> l1;
  Buffer<T> scale;
  Penalty<T> view;
};

}  // namespace thalweg
