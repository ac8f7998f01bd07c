// Detects when synchronisation outweighs the speed-up: when threads must take turns on a core, or
// when batches are small and the cores far apart.
#pragma once

#include <algorithm>
#include <atomic>

#include "runtime/threads.hpp"

namespace thalweg {

class WaitTimer {
 public:
  // Short waits are sampled, as reading the clock takes as long as one of them.
  void before_wait(Index step) {
    if (step % kEvery == 0) entered_ = Stopwatch::now();
  }

  // `stall` is the part of the wait beyond a short spin.
  bool faster_alone(Stopwatch::duration stall, int team) {
    using namespace std::chrono_literals;
    const bool sampled = entered_ != Stopwatch::time_point{};
    if (!sampled && stall == 0s) return false;
    const auto now = Stopwatch::now();
    waited_ += stall > 0s ? stall : kEvery * std::min<Stopwatch::duration>(now - entered_, 2us);
    entered_ = {};
    const auto elapsed = now - start_;
    const bool faster = waited_ > 1ms && (elapsed - waited_) * team < elapsed * 0.9;
    if (faster && stall > 0s) crowded_until_ = (now + 20 * waited_).time_since_epoch().count();
    return faster;
  }

  // Finding out costs a time slice, which is too much to pay in every short epoch.
  static bool cores_are_crowded() {
    return Stopwatch::now().time_since_epoch().count() < crowded_until_;
  }

 private:
  static constexpr Index kEvery = 31;
  static inline std::atomic<Stopwatch::rep> crowded_until_{0};
  Stopwatch::time_point start_ = Stopwatch::now();
  Stopwatch::time_point entered_;
  Stopwatch::duration waited_{};
};

}  // namespace thalweg
