// Passes that write something for every row.
#pragma once

#include "train/problem.hpp"

namespace thalweg {

enum class Answer : std::uint8_t {
  kScores,         // doubles (rows, outputs)
  kProbabilities,  // doubles (rows, classes), where one output means two classes
  kClasses,        // int64 (rows)
};

struct LinearModel {
  Index outputs;
  const double* weights;  // (outputs, columns)
  const double* intercepts;
  const double* centre;  // if set, float32 rows may be scored in float32 around it
};

// Returns false if a score is not finite.
bool predict(const Features& x, const LinearModel& model, Answer answer, int threads, void* out);

}  // namespace thalweg
