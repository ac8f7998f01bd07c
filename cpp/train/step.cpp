#include "train/step.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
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

Index total_size(std::span<const StepArrays> arrays) {
  Index total = 0;
  for (const StepArrays& item : arrays) total += item.size;
  return total;
}

// Several arrays, numbered as if they lay end to end.
class Concatenation {
 public:
  explicit Concatenation(std::span<const StepArrays> arrays) : arrays_(arrays) {
    for (const StepArrays& item : arrays) starts_.push_back(starts_.back() + item.size);
  }

  // Calls `body(array, first, end)` on each array's share of the span with this number.
  template <class Body>
  void for_each_piece(Index number, Index span, const Body& body) const {
    const Index first = std::min(number * span, starts_.back());
    const Index end = std::min(first + span, starts_.back());
    auto i = std::ranges::upper_bound(starts_, first) - starts_.begin() - 1;
    for (; starts_[i] < end; ++i) {
      body(arrays_[i], std::max(first, starts_[i]) - starts_[i],
           std::min(end, starts_[i + 1]) - starts_[i]);
    }
  }

 private:
  std::span<const StepArrays> arrays_;
  std::vector<Index> starts_{0};
};

template <class T>
double squares_of(const StepArrays& item, Index first, Index end) {
  return kernels<T>().sum_of_squares(static_cast<const T*>(item.gradient) + first, end - first);
}

double sum_of_squares(std::span<const StepArrays> arrays, int threads) {
  const auto squares = [](const StepArrays& item, Index first, Index end) {
    return (item.is_double ? squares_of<double> : squares_of<float>)(item, first, end);
  };
  const Index total = total_size(arrays);
  if (total < kLeastThreadedStep) {
    double sum = 0;
    for (const StepArrays& item : arrays) sum += squares(item, 0, item.size);
    return sum;
  }
  constexpr Index kSpan = kLeastThreadedStep / 2;
  const Concatenation all(arrays);
  std::vector<double> sums(divide_up(total, kSpan));
  parallel_for(std::ssize(sums), threads, [&](Index task, Member& /*member*/) {
    all.for_each_piece(task, kSpan, [&](const StepArrays& item, Index first, Index end) {
      sums[task] += squares(item, first, end);
    });
  });
  return std::accumulate(sums.begin(), sums.end(), 0.0);
}

// The arrays have all taken the same number of steps, so they share the step's scalars.
void step_together(Index rule, const Hyper& hyper, double lr, double gain,
                   std::span<const StepArrays> arrays, int threads) {
  const RuleKernel<double>& kernel = kernels<double>().rules[rule];
  Clock& clock = *arrays.front().clock;
  Step<double> step{};
  kernel.advance(hyper, lr, clock, step);
  step.gradient_gain *= gain;
  for (const StepArrays& item : arrays.subspan(1)) *item.clock = clock;
  const auto update = [&](const StepArrays& item, Index first, Index end) {
    (item.is_double ? update_range<double> : update_range<float>)(rule, item, first, end, step);
  };
  const Index total = total_size(arrays);
  if (total < kLeastThreadedStep * (kernel.slots == 0 ? 2 : 1)) {
    for (const StepArrays& item : arrays) update(item, 0, item.size);
    return;
  }
  const Concatenation all(arrays);
  const Index each = std::max<Index>(4, (total / threads) >> 16);
  const Index span = round_up(divide_up(total, each * threads), 64);
  // Every other step runs backwards, and so starts on what the last one left in cache.
  const bool backwards = static_cast<Index>(clock.steps) % 2 == 0;
  parallel_for(each * threads, threads, [&](Index task, Member& /*member*/) {
    if (backwards) task += each - 1 - 2 * (task % each);
    all.for_each_piece(task, span, update);
  });
}

}  // namespace

double gradient_norm(std::span<const StepArrays> arrays, int threads) {
  const double sum = sum_of_squares(arrays, threads);
  if (!std::isinf(sum)) return std::sqrt(sum);
  // The squares of finite doubles may have overflowed.
  double norm = 0;
  for (const StepArrays& item : arrays) {
    for (Index i = 0; i < item.size; ++i) {
      norm = std::hypot(norm, item.is_double ? static_cast<const double*>(item.gradient)[i]
                                             : static_cast<const float*>(item.gradient)[i]);
    }
  }
  return norm;
}

void step_arrays(Index rule, const Hyper& hyper, double lr, double gain,
                 std::span<const StepArrays> arrays, int threads) {
  const FlushDenormals flush;
  while (!arrays.empty()) {
    std::size_t count = 1;
    while (count < arrays.size() && arrays[count].clock->steps == arrays[0].clock->steps) ++count;
    step_together(rule, hyper, lr, gain, arrays.first(count), threads);
    arrays = arrays.subspan(count);
  }
}

}  // namespace thalweg
