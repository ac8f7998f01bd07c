#include "train/local_sgd.hpp"

#include <cmath>

#include "train/stages.hpp"

namespace thalweg {
namespace {

struct Centred {
  std::vector<Index> columns;
  // The centre, if it is so far out that the rows' leverage must allow for it.
  const double* far = nullptr;
};

// A copy of the model has a record for each column: its outputs' weights, and then its step.
class Worker : TileStages<double> {
 public:
  Worker(const Dataset& data, const Task& task, const Centred& centred, double curvature,
         double* records)
      : TileStages(data, task, kBatch, 0),
        centred_(centred),
        curvature_(curvature),
        records_(records) {}

  void run(const Shuffle* shuffle, Index first, Index end, Member& member, double* loss) {
    RowStream stream(data_, shuffle, Runs::between(first, end), kAhead);
    const Index cost = kBatch * SparseStages::row_cost(data_, task_);
    for (Index position = first; position < end; position += kBatch) {
      const Selection rows = stream.take(std::min(kBatch, end - position));
      load_targets(rows);
      score(rows);
      add_loss(loss);
      step(rows);
      member.spend(cost);
    }
  }

 private:
  // One vector of rows for the loss. Sparse rows share too little for that to cost accuracy.
  static constexpr Index kBatch = 8;
  static constexpr Index kAhead = 64;
  // A row's step may move its score by at most this many Newton steps. Past two it would diverge.
  static constexpr double kLongestMove = 1.5;

  [[nodiscard]] double* record(Index column) const {
    return records_ + column * (tile_.outputs + 1);
  }

  void score(const Selection& rows) {
    sparse_.record_scores(data_.x, rows, records_, centred_.far, tile_, leverage_.data());
    for (Index k = 0; k < tile_.outputs; ++k) {
      double intercept = record(tile_.columns)[k];
      for (const Index j : centred_.columns) intercept -= task_.centre[j] * record(j)[k];
      for (Index row = 0; row < kBatch; ++row) tile_.score[k * tile_.pitch + row] += intercept;
    }
  }

  void step(const Selection& rows) {
    const Index outputs = tile_.outputs;
    double* intercept = record(tile_.columns);
    std::array<double, kBatch> factors{};
    for (Index row = 0; row < rows.count; ++row) {
      const double move = curvature_ * tile_.weight[row] * (leverage_[row] + intercept[outputs]);
      factors[row] = -kLongestMove / std::max(move, kLongestMove);
    }
    for (Index k = 0; k < outputs; ++k) {
      double* slope = tile_.slope + k * tile_.pitch;
      double total = 0;
      for (Index row = 0; row < rows.count; ++row) total += slope[row] *= factors[row];
      intercept[k] += intercept[outputs] * total;
      for (const Index j : centred_.columns)
        record(j)[k] -= record(j)[outputs] * task_.centre[j] * total;
    }
    sparse_.record_step(data_.x, rows, tile_, records_);
  }

  const SparseKernels& sparse_ = kernel_table().sparse;
  const Centred& centred_;
  double curvature_;
  double* records_;
  std::array<double, kBatch> leverage_{};
};

double shrunk(double weight, double amount) {
  return weight - std::min(std::max(weight, -amount), amount);
}

class LocalEpoch {
 public:
  LocalEpoch(const Dataset& data, const Task& task, const LocalSgd& sgd, double* scratch,
             double* model)
      : data_(data), task_(task), sgd_(sgd), scratch_(scratch), model_(model) {
    for (Index j = 0; task.centre != nullptr && j < data.x.columns; ++j) {
      if (task.centre[j] == 0) continue;
      centred_.columns.push_back(j);
      if (task.centre[j] * task.centre[j] > kFarSquare * sgd.spread[j]) centred_.far = task.centre;
    }
  }

  void run(int threads, double* loss) const {
    const Index step = whole_lines<double>(outputs_) + kCacheLine;
    const Buffer<double> losses(sgd_.workers * step);
    const Index shares = std::ssize(sgd_.rounds) * sgd_.workers;
    sweep(nullptr, sgd_.rounds.data(), threads);
    for (Index round = 0; round < std::ssize(sgd_.rounds); ++round) {
      parallel_for(sgd_.workers, threads, [&](Index worker, Member& member) {
        const Index share = round * sgd_.workers + worker;
        Worker(data_, task_, centred_, sgd_.curvature, record(worker, 0))
            .run(sgd_.shuffle, data_.rows * share / shares, data_.rows * (share + 1) / shares,
                 member, losses.data() + worker * step);
      });
      const Round* ended = &sgd_.rounds[round];
      sweep(ended, round + 1 < std::ssize(sgd_.rounds) ? ended + 1 : nullptr, threads);
      check_interrupt();
    }
    for (Index worker = 0; worker < sgd_.workers; ++worker) {
      for (Index k = 0; k < outputs_; ++k) loss[k] += losses[worker * step + k];
    }
  }

 private:
  // The records of this many weights stay in the cache from merging to dealing.
  static constexpr Index kSpan = 1 << 11;
  // Centred columns are common and have short steps, so their leverage may be this far off.
  static constexpr double kFarSquare = 25;

  [[nodiscard]] double* record(Index worker, Index column) const {
    return scratch_ + (worker * side_ + column) * (outputs_ + 1);
  }

  // Ends one round and begins the next, in one visit to each column. Either may be null.
  void sweep(const Round* ended, const Round* next, int threads) const {
    const Index columns = divide_up(kSpan, outputs_);
    const Index spans = divide_up(side_ - 1, columns);
    const Index step = whole_lines<double>(outputs_);
    const Buffer<double> shifts(spans * step);
    parallel_for(spans, threads, [&](Index span, Member& member) {
      const Index first = span * columns;
      const Index end = std::min(first + columns, side_ - 1);
      if (ended != nullptr) merge(first, end, shifts.data() + span * step);
      if (next != nullptr) deal(first, end, *next);
      member.spend(kSpan * sgd_.workers);
    });
    // The mean score settles in every copy, so the merged model gets the average of theirs.
    for (Index k = 0; ended != nullptr && task_.fits_intercept && k < outputs_; ++k) {
      double intercept = 0;
      for (Index worker = 0; worker < sgd_.workers; ++worker) {
        intercept += share_ * record(worker, side_ - 1)[k];
      }
      for (Index span = 0; span < spans; ++span) intercept += shifts[span * step + k];
      model_[k * side_ + side_ - 1] = intercept;
    }
    if (next != nullptr) deal(side_ - 1, side_, *next);
  }

  // Workers start from the weights that half of the round's penalty leaves.
  [[nodiscard]] double start(Index at, double decayed, double half_step) const {
    return sgd_.l1 == nullptr ? decayed : shrunk(decayed, half_step * sgd_.l1[at]);
  }

  // Calls `body` with a count that the compiler knows in the usual case.
  template <class Body>
  void with_workers(const Body& body) const {
    if (sgd_.workers == 2) return body(std::integral_constant<Index, 2>{});
    body(sgd_.workers);
  }

  void deal(Index first, Index end, const Round round) const {
    with_workers([&, round](auto workers) {
      for (Index k = 0; k < outputs_; ++k) {
        for (Index j = first; j < end; ++j) {
          const double inverse = sgd_.l2[j] * round.seen + round.settling * sgd_.spread[j] +
                                 round.caution * sgd_.damping[j];
          const double local_step = inflation_ / (inverse > 0 ? inverse : HUGE_VAL);
          const double half_step = half_rows_ * local_step;
          const Index at = k * side_ + j;
          const double weight = start(at, model_[at] * (1 - half_step * sgd_.l2[j]), half_step);
          for (Index worker = 0; worker < workers; ++worker) {
            record(worker, j)[k] = weight;
            record(worker, j)[outputs_] = local_step;
          }
        }
      }
    });
  }

  // Writes what the mean scores have moved from the copies' average to `shifts`.
  void merge(Index first, Index end, double* shifts) const {
    with_workers([&](auto workers) {
      for (Index k = 0; k < outputs_; ++k) {
        double shift = 0;
        for (Index j = first; j < end; ++j) {
          const Index at = k * side_ + j;
          const double half_step = half_rows_ * record(0, j)[outputs_];
          const double decayed = model_[at] * (1 - half_step * sgd_.l2[j]);
          const double begun = start(at, decayed, half_step);
          double change = 0;
          for (Index worker = 0; worker < workers; ++worker) change += record(worker, j)[k] - begun;
          change *= share_;
          // Changes add up where each worker has gone a small part of the way, as for a rare
          // column. They are averaged where each has arrived.
          const double way = half_step * sgd_.typical_curvature * sgd_.spread[j];
          double weight = decayed + change * (workers == 1 ? 1 : (2 + way) / (1 + way));
          if (sgd_.l1 != nullptr) weight = shrunk(weight, 2 * half_step * sgd_.l1[at]);
          model_[at] = weight /= 1 + half_step * sgd_.l2[j];
          shift += sgd_.mean[j] * (begun + change - weight);
        }
        shifts[k] = shift;
      }
    });
  }

  const Dataset& data_;
  const Task& task_;
  const LocalSgd& sgd_;
  double* scratch_;
  double* model_;
  Index outputs_ = task_.outputs;
  Index side_ = data_.x.columns + 1;
  double share_ = 1 / static_cast<double>(sgd_.workers);
  // Twice the average change is the most that is stable, so more workers take longer steps.
  double inflation_ = std::max(static_cast<double>(sgd_.workers) / 2, 1.0);
  // Turns a worker's step into that of half a round.
  double half_rows_ =
      static_cast<double>(data_.rows) / static_cast<double>(sgd_.rounds.size()) / 2 / inflation_;
  Centred centred_;
};

}  // namespace

void run_local_sgd(const Dataset& data, const Task& task, const LocalSgd& sgd, int threads,
                   double* scratch, double* model, double* loss) {
  LocalEpoch(data, task, sgd, scratch, model).run(threads, loss);
}

}  // namespace thalweg
