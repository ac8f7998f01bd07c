// What a wide stream keeps for each column, and the penalty that a column pays when it is read.
#pragma once

#include <vector>

#include "core/prefetch.hpp"
#include "runtime/target.hpp"
#include "train/problem.hpp"

namespace thalweg {

// A record for each column, and a last one for the intercept. See `WideState` in _streams/wide.py.
struct WideRecords {
  enum Field : std::uint8_t { kStamp, kEra, kCount, kSquares, kUnit, kApplied, kWeights };

  // The weights are followed by their sums of squared gradients. With one output, a record is
  // one cache line.
  static constexpr Index width(Index outputs) { return (kWeights + 2 * outputs + 7) / 8 * 8; }

  [[nodiscard]] double* intercepts() const { return fields + columns * width(outputs); }

  double* fields;
  Index columns;
  Index outputs;
};

// Values within this factor of one can be squared and multiplied safely.
inline constexpr double kSafeValue = 1e100;

// A column that never had a non-zero has no unit yet. Its weight came from outside, and stays.
inline double scale_of(double unit) { return unit > 0 ? 1 / std::max(unit, 1 / kSafeValue) : 0; }

// The size of a weight's steps, in a column with `count` non-zeros. A weight that has outgrown its
// column's scale has further to go than that suggests, as under a robust loss on a heavy tail, so
// its steps grow with it.
inline double step_scale(double column_scale, double count, double weight) {
  // A weight sets the size once it is two in its column's units, which is rare in text.
  constexpr double kShareOfWeight = 0.5;
  // The penalty speeds up with the steps, and must not wipe out a large weight that came from
  // outside. So growth needs about a batch of non-zeros for each unit, and has a limit.
  constexpr double kGrowthPerValue = 1.0 / 32;
  constexpr double kMostGrowth = 8;
  const double own = kShareOfWeight * std::abs(weight);
  if (own <= column_scale) return column_scale;
  return std::min(own, column_scale * std::min(1 + kGrowthPerValue * count, kMostGrowth));
}

template <class T>
void prefetch_range(const T* first, Index size) {
  for (Index i = 0; i < size; i += kCacheLine / Index{sizeof(T)}) prefetch(first + i);
}

// The arrays have a value for each output.
struct WideSettings {
  double rate;
  double least_sum;
  // Shares of `strength`. `l1` may be null.
  const double* l2;
  const double* l1;
  // Records hold weights in the user's units, which are those of a step times this.
  const double* weight_unit;
  const double* intercept_shift;
  double strength;  // of the penalty in one step
  double accrued;   // the sum of the strengths of all steps so far
};

// Some columns' weights, with the outputs of a column side by side.
struct WeightSpan {
  double* weights;
  double* sums;
  double* scales;
  Index size;
};

// AdaGrad with the stream's penalty. Works in blocks, which share short arrays of strengths.
class WideRule {
 public:
  // No span will have more than `most_columns`.
  WideRule(const WideSettings& settings, Index outputs, Index most_columns);

  // Applies the penalty of as many steps as each weight has `missed`.
  void catch_up(const WeightSpan& span, const double* missed) const;
  void update(const WeightSpan& span, const double* gradient, double gain);
  void update_intercepts(const WeightSpan& span, const double* gradient, double gain);

  // Fills `span` from the records `record_at(i)`, with the penalty paid up to `now`, and calls
  // `visit(i, record)` on each. `Outputs` is the number of outputs, or zero for any.
  template <Index Outputs, class RecordAt, class Visit>
  void load(const RecordAt& record_at, double now, const WeightSpan& span, const Visit& visit) {
    // Enough records on their way from memory to hide its latency.
    constexpr Index kAhead = 24;
    const Index outputs = Outputs != 0 ? Outputs : std::ssize(per_unit_);
    const Index count = span.size / outputs;
    const double least_sum = least_sum_;
    const double per_strength = per_strength_;
    const double* per_unit = per_unit_.data();
    double* missed = missed_.data();
    in_blocks(span, [&](const WeightSpan block, Index offset) {
      for (Index at = 0, i = offset / outputs; at < block.size; at += outputs, ++i) {
        prefetch_range(record_at(std::min(i + kAhead, count - 1)), WideRecords::width(outputs));
        const double* record = record_at(i);
        const double scale = scale_of(record[WideRecords::kUnit]);
        // Another thread may be storing a later chunk.
        const double owed = std::max(now - record[WideRecords::kApplied], 0.0);
        for (Index k = 0; k < outputs; ++k) {
          block.weights[at + k] = record[WideRecords::kWeights + k] * per_unit[k];
          block.sums[at + k] = std::max(record[WideRecords::kWeights + outputs + k], least_sum);
          block.scales[at + k] =
              step_scale(scale, record[WideRecords::kCount], block.weights[at + k]);
          missed[at + k] = owed * per_strength;
        }
        visit(i, record);
      }
      catch_up(block, missed);
    });
  }

 private:
  template <class Body>
  void in_blocks(const WeightSpan& span, const Body& body) const {
    const Index block = std::ssize(missed_);
    for (Index at = 0; at < span.size; at += block) {
      body({span.weights + at, span.sums + at, span.scales + at, std::min(block, span.size - at)},
           at);
    }
  }

  [[nodiscard]] Penalty<double> penalty(const WeightSpan& block) const {
    return {l2_.data(), l1_.empty() ? nullptr : l1_.data(), block.scales, true};
  }

  const RuleKernel<double>& kernel_ = kernels<double>().rules[find_rule("adagrad")];
  Step<double> step_{};
  double least_sum_;
  double per_strength_;  // zero if there is no penalty
  std::vector<double> per_unit_;
  std::vector<double> missed_;
  std::vector<double> l2_;
  std::vector<double> l1_;
};

// Writes the present weights of these columns, or of the first `count` if `columns` is null, as a
// line for each output.
void read_wide_weights(const WideRecords& records, const WideSettings& settings,
                       const Index* columns, Index count, double* lines);

}  // namespace thalweg
