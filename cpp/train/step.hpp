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
  Clock* clock;  // its own, since a step may skip an array
};

// Below this many weights, handing work to another thread costs more than it saves.
inline constexpr Index kLeastThreadedStep = 32'768;

// The Euclidean norm of all the gradients together. The thread count cannot change it.
double gradient_norm(std::span<const StepArrays> arrays, int threads);

// Multiplies each gradient by `gain` as it is read. Never interrupted, since half a step could not
// be undone.
void step_arrays(Index rule, const Hyper& hyper, double lr, double gain,
                 std::span<const StepArrays> arrays, int threads);

}  // namespace thalweg
