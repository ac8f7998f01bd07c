// One optimizer step over the caller's own arrays.
#pragma once

#include <span>

#include "core/settings.hpp"

namespace thalweg {

struct StepArrays {
  bool is_double;
  Index size;
  void* weights;
  const void* gradient;
  void* state[kMaxSlots];
};

// Below this many weights, handing work to another thread costs more than it saves.
inline constexpr Index kLeastThreadedStep = 32'768;

// Never interrupted, since half a step could not be undone.
void step_arrays(Index rule, const Hyper& hyper, double lr, Clock& clock,
                 std::span<const StepArrays> arrays, Index total, int threads);

}  // namespace thalweg
