// A small pool whose threads spin briefly and then sleep. OpenMP would hang after fork.
#pragma once

#include <chrono>
#include <functional>

#include "core/views.hpp"
#include "runtime/processor.hpp"

namespace thalweg {

inline constexpr int kMaxThreads = 64;

using Stopwatch = std::chrono::steady_clock;

// Runs on the calling thread every few hundredths of a second of a job, and throws to stop it.
void set_interrupt_check(void (*check)());

// Runs that check if it is due. Jobs do so themselves, unless they are too short to poll.
void check_interrupt();

struct Job;

// One thread's part in a job. Index 0 is the caller.
class Member {
 public:
  Member(Job& job, int index, int team) : job_(job), index_(index), team_(team) {}

  [[nodiscard]] int index() const { return index_; }
  [[nodiscard]] int team() const { return team_; }

  // Throws if the job was interrupted or another member failed.
  void poll();

  // Polls now and then; `work` is roughly the number of multiplications just done.
  void spend(Index work) {
    unpolled_ += work;
    if (unpolled_ > Index{1} << 20) poll();
  }

  // Returns the time lost beyond a short spin, which tells that a partner has no core.
  template <class Condition>
  Stopwatch::duration wait_until(const Condition& ready) {
    for (int spin = 0; spin < kShortSpin; ++spin) {
      if (ready()) return {};
      relax();
    }
    return wait_slowly(std::cref(ready));
  }

 private:
  static constexpr int kShortSpin = 2000;
  Stopwatch::duration wait_slowly(const std::function<bool()>& ready);

  Job& job_;
  int index_;
  int team_;
  Index unpolled_ = 0;
};

// Runs `body` on up to `threads` threads at once, so that they may wait for each other. The caller
// works alone if the pool is in use. Denormal results are flushed to zero.
void run_together(int threads, const std::function<void(Member&)>& body);

// Runs each task once. A thread starts with its own share, which keeps that share in its cache from
// one call to the next, and then helps the others. Nobody waits for a thread that is still asleep.
void parallel_for(Index tasks, int threads, const std::function<void(Index, Member&)>& body);

}  // namespace thalweg
