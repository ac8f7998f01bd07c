// A batch is cut into chunks whose number depends on its shape alone. Threads share the chunks,
// synchronise once per step, and then each adds all the chunks' gradients in the same order and
// updates a replica of its own. So any number of threads gives the same bits, and may change
// mid-epoch.
#include "train/epoch.hpp"

#include <atomic>
#include <cmath>

#include "train/crowding.hpp"
#include "train/stages.hpp"

namespace thalweg {
namespace {

template <class Stages>
class Epoch {
  using T = typename Stages::Number;  // NOLINT(readability-redundant-typename): Clang 14

 public:
  Epoch(const Dataset& data, const Task& task, const Descent& descent, const Progress& progress)
      : data_(data), task_(task), descent_(descent), progress_(progress) {}

  void run(int threads) {
    constexpr Index kLeastCycles = 400'000;  // to repay waking a thread
    threads = data_.rows * row_cost_ < kLeastCycles || WaitTimer::cores_are_crowded()
                  ? 1
                  : static_cast<int>(std::min<Index>(threads, chunks_));
    signals_ = std::vector<Signal>(threads);
    std::unique_ptr<Replica<T>> result;
    run_together(threads, [&](Member& member) {
      auto replica = std::make_unique<Replica<T>>(shape_, rule_, progress_);
      Stages stages(data_, task_, chunk_rows_);
      if constexpr (std::is_same_v<Stages, SparseStages>) stages.list_centred();
      const Index reached = descend(member, member.team(), 0, stages, *replica);
      if (member.index() != 0) return;
      if (reached < steps_) {
        for (int other = 1; other < member.team(); ++other) {
          member.wait_until([&] { return signals_[other].left.load(); });
        }
        descend(member, 1, reached, stages, *replica);
      }
      result = std::move(replica);
    });
    result->write(progress_);
    for (Index chunk = 0; chunk < chunks_; ++chunk) {
      for (Index k = 0; k < task_.outputs; ++k)
        progress_.loss[k] += losses_[chunk * loss_step_ + k];
    }
  }

 private:
  struct alignas(2 * kCacheLine) Signal {
    std::atomic<Index> published{0};
    std::atomic<bool> left{false};
  };

  [[nodiscard]] Index count_chunks() const {
    // Each chunk costs a pass over the gradient, and a barrier costs some hundred cycles.
    const Index overhead = shape_.size * Index{sizeof(T)} / 2 + 150;
    const Index worth = descent_.batch * row_cost_ / overhead;
    if (worth < 2 || descent_.batch < 8) return 1;
    const auto chunks = static_cast<std::uint64_t>(std::sqrt(static_cast<double>(worth) / 2));
    return static_cast<Index>(std::bit_floor(std::clamp<std::uint64_t>(chunks, 2, kMaxThreads)));
  }

  // Two sets, since a thread may start a step while another still reads the last one's.
  [[nodiscard]] T* partial(Index step, Index chunk) const {
    return partials_.data() + ((chunks_ == 1 ? 0 : step % 2) * chunks_ + chunk) * partial_step_;
  }

  [[nodiscard]] Index rows_in(Index step, Index chunk) const {
    const Index in_batch = descent_.rows_in(step, data_.rows);
    return std::clamp<Index>(in_batch - chunk * chunk_rows_, 0, chunk_rows_);
  }

  // Returns the step from which the caller goes on alone, or the number of steps.
  Index descend(Member& member, int team, Index first_step, Stages& stages, Replica<T>& replica) {
    const Index first_chunk = chunks_ * member.index() / team;
    const Index end_chunk = chunks_ * (member.index() + 1) / team;
    const Index offset = std::min(first_chunk * chunk_rows_, descent_.batch);
    const Index length = std::min(end_chunk * chunk_rows_, descent_.batch) - offset;
    RowStream stream(data_, descent_.shuffle,
                     {first_step * descent_.batch + offset, length, descent_.batch, data_.rows},
                     stages.ahead());
    const Buffer<T> total(chunks_ > 1 ? shape_.size : 0);
    const Parameters<T> parameters = replica.parameters();
    WaitTimer timer;
    bool timing = team > 1 && member.index() == 0;
    bool loaded = false;

    for (Index step = first_step; step < steps_; ++step) {
      const Step<double> scalars = descent_.advance(rule_, replica.clock, step, data_.rows);
      stages.prepare(parameters.weights);
      for (Index chunk = first_chunk; chunk < end_chunk; ++chunk) {
        const Index rows = rows_in(step, chunk);
        if (rows == 0) std::fill_n(partial(step, chunk), shape_.size, T(0));
        for (Index done = 0; done < rows; done += stages.capacity()) {
          if (!std::exchange(loaded, false)) {
            stages.load(stream.take(std::min(stages.capacity(), rows - done)));
          }
          stages.score(parameters.weights);
          stages.add_loss(losses_.data() + chunk * loss_step_);
          stages.gradient(partial(step, chunk), done > 0);
          member.spend(stages.capacity() * (row_cost_ + 32));
        }
      }
      Stopwatch::duration stall{};
      if (team > 1) {
        signals_[member.index()].published.store(step + 1, std::memory_order_release);
        // Rows do not depend on the model, so loading the next ones hides some of the wait.
        const Index next = std::min(stages.capacity(), rows_in(step + 1, first_chunk));
        loaded = next > 0;
        if (loaded) stages.load(stream.take(next));
        if (timing) timer.before_wait(step);
        stall = barrier(member, team, step);
      }
      T* gradient = add_partials(step, total.data());
      if (timing && timer.faster_alone(stall, team)) {
        last_step_ = step + 1;
        timing = false;
      }
      stages.finish(gradient);
      if (!task_.fits_intercept) shape_.clear_intercepts(gradient);
      rule_.penalised_update(parameters, gradient, penalty_.view, scalars);
      member.spend(shape_.size);
      if (team > 1 && last_step_.load(std::memory_order_relaxed) == step) {
        signals_[member.index()].left = true;
        return step + 1;
      }
    }
    return steps_;
  }

  Stopwatch::duration barrier(Member& member, int team, Index step) const {
    Stopwatch::duration lost{};
    for (int other = 0; other < team; ++other) {
      lost += member.wait_until(
          [&] { return signals_[other].published.load(std::memory_order_acquire) > step; });
    }
    return lost;
  }

  T* add_partials(Index step, T* total) const {
    T* sum = partial(step, 0);
    for (Index chunk = 1; chunk < chunks_; ++chunk) {
      kernels_.add(total, sum, partial(step, chunk), shape_.size);
      sum = total;
    }
    return sum;
  }

  const Dataset& data_;
  const Task& task_;
  const Descent& descent_;
  const Progress& progress_;
  const Kernels<T>& kernels_ = kernels<T>();
  const RuleKernel<T>& rule_ = kernels_.rules[descent_.rule];
  ModelShape shape_ = Stages::shape_of(data_, task_);
  PenaltyCopy<T> penalty_{shape_, descent_.penalty};
  Index row_cost_ = Stages::row_cost(data_, task_);
  Index steps_ = divide_up(data_.rows, descent_.batch);
  Index chunks_ = count_chunks();
  Index chunk_rows_ = divide_up(descent_.batch, chunks_);
  // A page apart, or one core's hardware prefetcher would keep stealing what another is writing.
  static constexpr Index kPage = 4096;
  Index loss_step_ = whole_lines<double>(task_.outputs) + kPage / Index{sizeof(double)};
  Index partial_step_ = shape_.size + (kPage + kCacheLine) / Index{sizeof(T)};
  Buffer<double> losses_{chunks_ * loss_step_};
  Buffer<T> partials_{(chunks_ == 1 ? 1 : 2 * chunks_) * partial_step_};
  std::vector<Signal> signals_;
  // Set by the caller, to go on alone after that step.
  alignas(2 * kCacheLine) std::atomic<Index> last_step_{-1};
};

}  // namespace

void run_epoch(const Dataset& data, const Task& task, const Descent& descent, bool single,
               int threads, const Progress& progress) {
  if (data.sparse() && run_sparse_epoch(data, task, descent, progress)) return;
  if (!data.sparse() && run_relay_epoch(data, task, descent, single, threads, progress)) return;
  with_stages(data, single, [&]<class Stages>(std::type_identity<Stages> /*tag*/) {
    Epoch<Stages>(data, task, descent, progress).run(threads);
  });
}

}  // namespace thalweg
