#include "train/step.hpp"

#include <algorithm>
#include <vector>

#include "runtime/target.hpp"
#include "runtime/threads.hpp"
#include "train/buffer.hpp"

namespace thalweg {
namespace {

template <class T>
void update_range(Index rule, const StepArrays& arrays, Index first, Index end,
                  const Step<double>& step) {
  const RuleKernel<T>& kernel = kernels<T>().rules[rule];
  const auto update = [&](Index from, Index to) {
    Parameters<T> parameters{static_cast<T*>(arrays.weights) + from, {}, to - from};
    for (int s = 0; s < kernel.slots; ++s)
      parameters.state[s] = static_cast<T*>(arrays.state[s]) + from;
    kernel.update(parameters, static_cast<const T*>(arrays.gradient) + from, step);
  };
  // NumPy aligns to 16 bytes only, and a vector across two cache lines costs double.
  const auto address = reinterpret_cast<std::uintptr_t>(static_cast<T*>(arrays.weights) + first);
  const auto head = static_cast<Index>((0 - address) % kCacheLine / sizeof(T));
  if (head > 0 && end - first >= 512) {
    update(first, first + head);
    first += head;
  }
  update(first, end);
}

}  // namespace

void step_arrays(Index rule, const Hyper& hyper, double lr, Clock& clock,
                 std::span<const StepArrays> arrays, Index total, int threads) {
  const FlushDenormals flush;
  const RuleKernel<double>& kernel = kernels<double>().rules[rule];
  Step<double> step{};
  kernel.advance(hyper, lr, clock, step);
  const auto update = [&](const StepArrays& item, Index first, Index end) {
    (item.is_double ? update_range<double> : update_range<float>)(rule, item, first, end, step);
  };
  if (total < kLeastThreadedStep * (kernel.slots == 0 ? 2 : 1)) {
    for (const StepArrays& item : arrays) update(item, 0, item.size);
    return;
  }
  std::vector<Index> starts{0};
  for (const StepArrays& item : arrays) starts.push_back(starts.back() + item.size);
  const Index each = std::max<Index>(4, (total / threads) >> 16);
  const Index span = round_up(divide_up(total, each * threads), 64);
  // Every other step runs backwards, and so starts on what the last one left in cache.
  const bool backwards = static_cast<Index>(clock.steps) % 2 == 0;
  parallel_for(each * threads, threads, [&](Index task, Member& /*member*/) {
    if (backwards) task += each - 1 - 2 * (task % each);
    const Index first = std::min(task * span, total);
    const Index end = std::min(first + span, total);
    auto i = std::ranges::upper_bound(starts, first) - starts.begin() - 1;
    for (; starts[i] < end; ++i) {
      update(arrays[i], std::max(first, starts[i]) - starts[i],
             std::min(end, starts[i + 1]) - starts[i]);
    }
  });
}

}  // namespace thalweg
