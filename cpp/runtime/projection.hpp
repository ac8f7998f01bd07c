// Lets a benchmark see how its work would divide among more cores than the machine has.
#pragma once

#include <functional>

#include "runtime/threads.hpp"

namespace thalweg {

// Totals over the calls of `parallel_for` that had several tasks and threads. Times are in seconds.
struct Projection {
  double alone = 0;
  double shared = 0;          // with a core for each thread that was asked for
  double weighted_tasks = 0;  // each call's tasks, times its seconds alone

  // Runs the tasks on the caller, and times each.
  void add(Index tasks, int threads, const std::function<void(Index, Member&)>& body);
};

// While this is set, `parallel_for` on the same thread goes through it.
inline thread_local Projection* current_projection = nullptr;

}  // namespace thalweg
