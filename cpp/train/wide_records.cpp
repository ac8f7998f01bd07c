#include "train/wide_records.hpp"

#include "runtime/threads.hpp"

namespace thalweg {
namespace {

// A block's arrays stay in the first cache.
constexpr Index kBlockWeights = 128;
// A weaker penalty moves no weight, and its reciprocal could overflow.
constexpr double kLeastStrength = 1e-250;

Index block_columns(Index outputs, Index most_columns) {
  return std::max<Index>(std::min(divide_up(kBlockWeights, outputs), most_columns), 1);
}

Parameters<double> parameters_of(const WeightSpan& span) {
  return {span.weights, {span.sums}, span.size};
}

}  // namespace

WideRule::WideRule(const WideSettings& settings, Index outputs, Index most_columns)
    : least_sum_(settings.least_sum),
      per_strength_(settings.strength > kLeastStrength ? 1 / settings.strength : 0),
      per_unit_(outputs),
      missed_(block_columns(outputs, most_columns) * outputs),
      l2_(missed_.size()),
      l1_(settings.l1 != nullptr ? missed_.size() : 0) {
  Clock clock;
  kernel_.advance(Hyper{}, settings.rate, clock, step_);
  for (Index k = 0; k < outputs; ++k) {
    per_unit_[k] = 1 / settings.weight_unit[k];
    for (Index at = k; at < std::ssize(l2_); at += outputs) {
      l2_[at] = settings.l2[k] * settings.strength;
      if (settings.l1 != nullptr) l1_[at] = settings.l1[k] * settings.strength;
    }
  }
}

void WideRule::catch_up(const WeightSpan& span, const double* missed) const {
  if (per_strength_ == 0) return;
  in_blocks(span, [&](const WeightSpan& block, Index at) {
    kernel_.catch_up(parameters_of(block), missed + at, penalty(block), step_);
  });
}

void WideRule::update(const WeightSpan& span, const double* gradient, double gain) {
  step_.gradient_gain = gain;
  in_blocks(span, [&](const WeightSpan& block, Index at) {
    kernel_.penalised_update(parameters_of(block), gradient + at, penalty(block), step_);
  });
}

void WideRule::update_intercepts(const WeightSpan& span, const double* gradient, double gain) {
  step_.gradient_gain = gain;
  kernel_.update(parameters_of(span), gradient, step_);
}

void read_wide_weights(const WideRecords& records, const WideSettings& settings,
                       const Index* columns, Index count, double* lines) {
  const Index outputs = records.outputs;
  const Index width = WideRecords::width(outputs);
  // Several blocks at a time, so that prefetching runs ahead.
  const Index most = std::min(16 * block_columns(outputs, count), count);
  WideRule rule(settings, outputs, most);
  std::vector<double> memory(3 * most * outputs);
  run_together(1, [&](Member& member) {
    for (Index first = 0; first < count; first += most) {
      const Index taken = std::min(most, count - first);
      const Index size = taken * outputs;
      const WeightSpan span{memory.data(), memory.data() + size, memory.data() + 2 * size, size};
      const auto record_at = [&](Index i) {
        return records.fields + (columns != nullptr ? columns[first + i] : first + i) * width;
      };
      rule.load<0>(record_at, settings.accrued, span, [](Index /*i*/, const double* /*record*/) {});
      for (Index k = 0; k < outputs; ++k) {
        double* line = lines + k * count + first;
        const double unit = settings.weight_unit[k];
        for (Index i = 0; i < taken; ++i) line[i] = span.weights[i * outputs + k] * unit;
      }
      member.spend(8 * size);
    }
  });
}

}  // namespace thalweg
