#include "runtime/projection.hpp"

#include <algorithm>
#include <numeric>
#include <vector>

namespace thalweg {

void Projection::add(Index tasks, int threads, const std::function<void(Index, Member&)>& body) {
  std::vector<double> busy(threads);
  run_together(1, [&](Member& member) {
    for (Index task = 0; task < tasks; ++task) {
      const Stopwatch::time_point start = Stopwatch::now();
      body(task, member);
      *std::ranges::min_element(busy) +=
          std::chrono::duration<double>(Stopwatch::now() - start).count();
    }
  });
  const double total = std::accumulate(busy.begin(), busy.end(), 0.0);
  alone += total;
  shared += *std::ranges::max_element(busy);
  weighted_tasks += total * static_cast<double>(tasks);
}

}  // namespace thalweg
