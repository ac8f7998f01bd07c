// Small batches leave too little work to share, and most of their time goes on fetching rows. So
// threads take turns: while one takes a run of steps, the others copy the rows of the next runs
// into their own caches. The steps are those of one thread, in the same order.
#include <atomic>

#include "core/prefetch.hpp"
#include "train/crowding.hpp"
#include "train/epoch.hpp"
#include "train/stages.hpp"

namespace thalweg {
namespace {

// Batches with more rows, bytes or outputs are faster when threads share each one.
constexpr Index kMostBatchRows = 128;
constexpr Index kMostBatchBytes = 32 << 10;
// The rows of a turn stay in a core's second cache, and repay handing the model over.
constexpr Index kTurnBytes = 192 << 10;
// Fewer rows are in the cache already.
constexpr Index kLeastBytes = 4 << 20;
// Fetching takes up to about three times as long as the steps, so more threads would only wait.
constexpr int kMostThreads = 4;

template <class T>
class RelayEpoch {
  using Stages = DenseStages<T>;

 public:
  RelayEpoch(const Dataset& data, const Task& task, const Descent& descent,
             const Progress& progress)
      : data_(data), task_(task), descent_(descent), progress_(progress) {}

  [[nodiscard]] static bool suits(const Dataset& data, const Task& task, const Descent& descent) {
    const Index bytes = Stages::row_bytes(data);
    return task.outputs <= kFewOutputs && descent.batch <= kMostBatchRows &&
           descent.batch * bytes <= kMostBatchBytes && data.rows * bytes >= kLeastBytes;
  }

  void run(int threads) {
    run_together(WaitTimer::cores_are_crowded() ? 1 : std::min(threads, kMostThreads),
                 [&](Member& member) { take_turns(member); });
    replica_.write(progress_);
    std::copy_n(loss_.data(), task_.outputs, progress_.loss);
  }

 private:
  // One thread's rows: those of its present turn, packed, and the numbers of those of its next.
  struct Turn {
    std::vector<Stages> tiles;
    std::vector<RowId> ids;
  };

  void take_turns(Member& member) {
    const Buffer<T> gradient(shape_.size);
    Turn turn{{}, std::vector<RowId>(2 * turn_rows_ + RowStream::kMostAtOnce)};
    WaitTimer timer;
    Index stride = member.team() * turn_steps_;
    Index first = member.index() * turn_steps_;
    list_rows(first, turn.ids.data() + turn_rows_);
    for (; first < steps_; first += stride) {
      std::copy_n(turn.ids.data() + turn_rows_, turn_rows_, turn.ids.data());
      list_rows(first + stride, turn.ids.data() + turn_rows_);
      const Index end = std::min(first + turn_steps_, steps_);
      load(first, end, turn);
      const Stopwatch::duration stall =
          member.wait_until([&] { return taken_.load(std::memory_order_acquire) == first; });
      descend(first, end, turn, gradient.data());
      // The others each finish the turn that they have begun, and the caller goes on from there.
      const bool leaves = alone_ && member.index() != 0;
      if (alone_ && member.index() == 0 && stride > turn_steps_) {
        stride = turn_steps_;
        list_rows(first + stride, turn.ids.data() + turn_rows_);
      }
      if (member.index() == 0 && timer.faster_alone(stall, member.team())) alone_ = true;
      taken_.store(end, std::memory_order_release);
      if (leaves) return;
      member.spend(kTurnBytes);
    }
  }

  // Of the turn that starts at this step.
  void list_rows(Index step, RowId* ids) const {
    const Index first = std::min(step * descent_.batch, data_.rows);
    const Index count = std::min(turn_rows_, data_.rows - first);
    std::iota(ids, ids + count, static_cast<RowId>(first));
    find_rows(data_, descent_.shuffle, ids, count);
  }

  void load(Index first, Index end, Turn& turn) const {
    const RowId* ids = turn.ids.data();
    std::size_t next = 0;
    for (Index step = first; step < end; ++step) {
      for (Index left = descent_.rows_in(step, data_.rows); left > 0; ++next) {
        if (next == turn.tiles.size()) {
          turn.tiles.emplace_back(data_, task_, descent_.batch, Packing::kAhead);
        }
        Stages& stages = turn.tiles[next];
        const Index count = std::min(stages.capacity(), left);
        stages.load({ids, count, stages.ahead()});
        ids += count;
        left -= count;
      }
    }
  }

  void descend(Index first, Index end, const Turn& turn, T* gradient) {
    const Parameters<T> parameters = replica_.parameters();
    const Stages* stages = turn.tiles.data();
    const RowId* later = turn.ids.data() + turn_rows_;
    for (Index step = first; step < end; ++step) {
      const Step<double> scalars = descent_.advance(rule_, replica_.clock, step, data_.rows);
      const Index rows = descent_.rows_in(step, data_.rows);
      for (Index done = 0; done < rows; ++stages) {
        const Index count = stages->tile().rows;
        request(later, 0, count / 2);
        stages->score(parameters.weights);
        stages->add_loss(loss_.data());
        request(later, count / 2, count);
        stages->gradient(gradient, done > 0);
        later += count;
        done += count;
      }
      if (!task_.fits_intercept) shape_.clear_intercepts(gradient);
      rule_.penalised_update(parameters, gradient, penalty_.view, scalars);
    }
  }

  // Memory would idle during the steps, so they ask for half the rows of the next turn.
  void request(const RowId* ids, Index first, Index end) const {
    const char* values = static_cast<const char*>(data_.x.values);
    for (Index i = first; stored_bytes_ > 0 && i < end; i += 2) {
      const char* row = values + ids[i] * row_step_;
      for (Index byte = 0; byte < stored_bytes_; byte += kCacheLine) prefetch(row + byte);
      prefetch(row + stored_bytes_ - 1);
    }
  }

  static constexpr Index kLeastTileRows = 8;
  const Dataset& data_;
  const Task& task_;
  const Descent& descent_;
  const Progress& progress_;
  const RuleKernel<T>& rule_ = kernels<T>().rules[descent_.rule];
  ModelShape shape_ = Stages::shape_of(data_, task_);
  PenaltyCopy<T> penalty_{shape_, descent_.penalty};
  Index steps_ = divide_up(data_.rows, descent_.batch);
  // A tile has lines for targets and scores too, however few its rows are.
  Index turn_steps_ = std::max<Index>(
      kTurnBytes / ((descent_.batch + kLeastTileRows) * Stages::row_bytes(data_)), 1);
  Index turn_rows_ = turn_steps_ * descent_.batch;
  Index row_step_ = data_.x.row_step * data_.x.value_bytes();
  Index stored_bytes_ = data_.x.column_step == 1 ? data_.x.columns * data_.x.value_bytes() : 0;
  Buffer<double> loss_{task_.outputs};
  // The steps that are done. What follows belongs to the thread whose turn starts there.
  alignas(2 * kCacheLine) std::atomic<Index> taken_{0};
  alignas(2 * kCacheLine) Replica<T> replica_{shape_, rule_, progress_};
  bool alone_ = false;
};

template <class T>
bool run_if_suited(const Dataset& data, const Task& task, const Descent& descent, int threads,
                   const Progress& progress) {
  if (!RelayEpoch<T>::suits(data, task, descent)) return false;
  RelayEpoch<T>(data, task, descent, progress).run(threads);
  return true;
}

}  // namespace

bool run_relay_epoch(const Dataset& data, const Task& task, const Descent& descent, bool single,
                     int threads, const Progress& progress) {
  const auto run = single && fits_float(data.x) ? run_if_suited<float> : run_if_suited<double>;
  return run(data, task, descent, threads, progress);
}

}  // namespace thalweg
