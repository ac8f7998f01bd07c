// One pass of AdaGrad over a chunk of a wide stream, at a cost in proportion to its non-zeros.
#pragma once

#include <functional>
#include <vector>

#include "train/wide_slots.hpp"

namespace thalweg {

struct WidePass {
  Index batch;
  double gain;  // on a batch's summed gradient
  const Shuffle* shuffle;
  double era;  // sums of squared gradients from another era start again
  // If not null: by output, how far the chunk's targets reach, in the user's units.
  const double* distances;
  // A column's unit is at most this many times the root mean square of its non-zeros.
  double most_unit;
  // If positive, rows are damped as for a loss of this curvature; see `damp_rows`.
  double curvature;
  // Then a weight's sum of squared gradients is at least the first, and the second for each
  // non-zero.
  double first_square;
  double least_square;
  // If not null: by output, the most that one value of a heavy-tailed column may add to a score.
  const double* largest_scores;
  // A column is heavy-tailed if its unit's square is this many times its mean square.
  double heavy_tail;
  // A weight shrinks when its column's unit grows by more than this factor.
  double surprise;
};

// Memory that chunks reuse.
struct WideWorkspace {
  WideSlots slots;
  // By row.
  std::vector<RowId> order;
  std::vector<double> row_weights;
  // By slot.
  std::vector<Index> changed;
  std::vector<double> rates;
  // By weight: the slots', the intercepts', and then room for those that a batch revisits.
  std::vector<double> weights;
  std::vector<double> sums;
  std::vector<double> scales;
  std::vector<double> gradient;
  std::vector<double> missed;
};

enum class WideFailure : std::uint8_t { kNone, kValues, kOverflow };

struct WideResult {
  WideFailure failure;
  double loss;  // the mean, each batch's before its step
};

// The chunk's columns are copied out of the records and trained on, and copied back only if all
// went well. `last_chance` is called just before that, and may throw.
WideResult learn_wide_chunk(const Dataset& data, const Task& task, const WideRecords& records,
                            const WideSettings& settings, const WidePass& pass,
                            WideWorkspace& workspace, const std::function<void()>& last_chance);

}  // namespace thalweg
