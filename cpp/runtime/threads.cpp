#include "runtime/threads.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <system_error>
#include <thread>

#include "runtime/projection.hpp"

#ifndef _WIN32
#include <pthread.h>
#endif

namespace thalweg {

using namespace std::chrono_literals;

struct Job {
  const std::function<void(Member&)>& body;
  FloatMode caller_mode = float_mode();
  int team = 1;
  std::atomic<bool> failed{false};
  std::exception_ptr failure{};

  template <class Action>
  void guard(const Action& action) {
    try {
      action();
    } catch (...) {
      if (!failed.exchange(true)) failure = std::current_exception();
    }
  }

  void run(int index) {
    const ScopedFloatMode mode(caller_mode | kFlushToZero);
    Member member(*this, index, team);
    guard([&] { body(member); });
  }
};

namespace {

constexpr auto kSpinBeforeSleep = 200us;
constexpr auto kCheckInterval = 30ms;

void (*interrupt_check)() = nullptr;

struct Cancelled : std::exception {};

class alignas(2 * kCacheLine) Worker {
 public:
  void offer(Job& job) {
    job_ = &job;
    state_ = kOffered;
    if (asleep_) {
      {
        const std::scoped_lock lock(mutex_);
      }
      wake_.notify_one();
    }
  }

  void retract() {
    int offered = kOffered;
    state_.compare_exchange_strong(offered, kIdle);
  }

  [[nodiscard]] bool idle() const { return state_ == kIdle; }

  [[noreturn]] void serve(int index) {
    while (true) {
      await_offer();
      int offered = kOffered;
      if (!state_.compare_exchange_strong(offered, kBusy)) continue;
      job_->run(index);
      state_ = kIdle;
    }
  }

 private:
  static constexpr int kIdle = 0;
  static constexpr int kOffered = 1;
  static constexpr int kBusy = 2;

  void await_offer() {
    const auto deadline = Stopwatch::now() + kSpinBeforeSleep;
    for (int spin = 1; state_ != kOffered; ++spin) {
      relax();
      if (spin % 64 != 0 || Stopwatch::now() < deadline) continue;
      std::unique_lock lock(mutex_);
      asleep_ = true;
      // Waking without an offer, when it was already taken back, still starts a new spin.
      if (state_ != kOffered) wake_.wait(lock);
      asleep_ = false;
      return;
    }
  }

  std::atomic<int> state_{kIdle};
  std::atomic<bool> asleep_{false};
  Job* job_ = nullptr;
  std::mutex mutex_;
  std::condition_variable wake_;
};

struct Pool {
  std::atomic<bool> in_use{false};
  int started = 0;
  std::array<Worker, kMaxThreads - 1> workers;

  // Returns how many of the wanted workers exist: the system may refuse more threads.
  int grow(int wanted) {
    try {
      for (; started < wanted; ++started) {
        std::thread(&Worker::serve, &workers[started], started + 1).detach();
      }
    } catch (const std::system_error&) {
      return started;
    }
    return wanted;
  }
};

// Never destroyed, as its threads outlive main. A forked child has none of them, and starts anew.
Pool* make_pool();
Pool* pool = make_pool();  // NOLINT(bugprone-throwing-static-initialization)

Pool* make_pool() {
#ifndef _WIN32
  pthread_atfork(nullptr, nullptr, [] { pool = new Pool; });
#endif
  return new Pool;
}

void run(int threads, const std::function<void(Member&)>& body, bool needs_everyone) {
  Job job{body};
  Pool& own = *pool;
  if (threads > 1 && !own.in_use.exchange(true)) {
    job.guard([&] { job.team += own.grow(std::min(threads, kMaxThreads) - 1); });
    for (int i = 0; i < job.team - 1; ++i) own.workers[i].offer(job);
    job.run(0);
    Member caller(job, 0, job.team);
    for (int i = 0; i < job.team - 1; ++i) {
      Worker& worker = own.workers[i];
      if (!needs_everyone) worker.retract();
      job.guard([&] { caller.wait_until([&] { return worker.idle(); }); });
      while (!worker.idle()) std::this_thread::yield();
    }
    own.in_use = false;
  } else {
    job.run(0);
  }
  if (job.failed) std::rethrow_exception(job.failure);
}

}  // namespace

void set_interrupt_check(void (*check)()) { interrupt_check = check; }

void check_interrupt() {
  // The time carries over from job to job, or a run of short ones would never check.
  thread_local Stopwatch::time_point next;
  if (interrupt_check == nullptr || Stopwatch::now() < next) return;
  interrupt_check();
  next = Stopwatch::now() + kCheckInterval;
}

void Member::poll() {
  unpolled_ = 0;
  if (job_.failed) throw Cancelled();
  if (index_ != 0) return;
  const ScopedFloatMode mode(job_.caller_mode);
  check_interrupt();
}

Stopwatch::duration Member::wait_slowly(const std::function<bool()>& ready) {
  const auto start = Stopwatch::now();
  while (!ready()) {
    poll();
    std::this_thread::yield();
  }
  return Stopwatch::now() - start;
}

void run_together(int threads, const std::function<void(Member&)>& body) {
  run(threads, body, true);
}

void parallel_for(Index tasks, int threads, const std::function<void(Index, Member&)>& body) {
  struct alignas(kCacheLine) Cursor {
    std::atomic<Index> taken{0};
  };
  const int shares = static_cast<int>(
      std::clamp<Index>(std::min(threads, kMaxThreads), 1, std::max<Index>(tasks, 1)));
  if (shares > 1 && current_projection != nullptr) {
    current_projection->add(tasks, shares, body);
    return;
  }
  std::array<Cursor, kMaxThreads> cursors;
  const auto work = [&](Member& member) {
    for (int turn = 0; turn < shares; ++turn) {
      const int share = (member.index() + turn) % shares;
      const Index first = tasks * share / shares;
      const Index end = tasks * (share + 1) / shares;
      for (Index task = 0; (task = first + cursors[share].taken++) < end;) body(task, member);
    }
  };
  run(shares, std::cref(work), false);
}

}  // namespace thalweg
