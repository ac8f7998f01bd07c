// The columns that a batch is the first to meet lie side by side, so only those that it revisits
// must be gathered for the kernels.
#include "train/wide_chunk.hpp"

#include <cmath>

#include "train/damping.hpp"
#include "train/stages.hpp"

namespace thalweg {
namespace {

// `Outputs` is the number of outputs, or zero for any.
template <Index Outputs>
class WideChunk {
 public:
  WideChunk(const Dataset& data, const Task& task, const WideRecords& records,
            const WideSettings& settings, const WidePass& pass, WideWorkspace& work, Member& member)
      : data_(data),
        task_(task),
        records_(records),
        settings_(settings),
        pass_(pass),
        work_(work),
        member_(member) {}

  WideResult run(const std::function<void()>& last_chance) {
    order_rows();
    compact_ = work_.slots.assign(compact_, pass_.batch, records_, member_);
    count_ = compact_.x.columns;
    load_intercepts();
    if (!rescale(load())) return {WideFailure::kValues, 0};
    const double kept = pass_.curvature > 0 ? damp() : 1;
    limit_scores();
    const double loss = descend() / (kept * static_cast<double>(data_.rows));
    limit_scores();
    if (!std::isfinite(loss) || !all_finite()) return {WideFailure::kOverflow, loss};
    last_chance();
    store();
    return {WideFailure::kNone, loss};
  }

 private:
  [[nodiscard]] Index outputs() const { return Outputs != 0 ? Outputs : task_.outputs; }

  [[nodiscard]] double time_of(Index step) const {
    return settings_.accrued + static_cast<double>(step) * settings_.strength;
  }

  [[nodiscard]] Index first_row(Index step) const {
    return std::min(step * pass_.batch, data_.rows);
  }

  [[nodiscard]] WeightSpan span(Index first_slot, Index count) const {
    const Index at = first_slot * outputs();
    return {work_.weights.data() + at, work_.sums.data() + at, work_.scales.data() + at,
            count * outputs()};
  }

  // A function from a slot, counted from `first`, to its column's record.
  [[nodiscard]] auto records_from(Index first) const {
    return [fields = records_.fields, tallies = work_.slots.tallies.data() + first,
            width = WideRecords::width(outputs())](Index i) {
      return fields + tallies[i].column * (Outputs != 0 ? WideRecords::width(Outputs) : width);
    };
  }

  void order_rows() {
    RowId* order = with_room(work_.order, data_.rows);
    RowStream stream(data_, pass_.shuffle, Runs::between(0, data_.rows), 0);
    for (Index done = 0; done < data_.rows; done += RowStream::kMostAtOnce) {
      const Selection rows = stream.take(std::min(RowStream::kMostAtOnce, data_.rows - done));
      std::copy_n(rows.ids, rows.count, order + done);
    }
    compact_.subset = order;
  }

  void load_intercepts() {
    for (auto* values :
         {&work_.weights, &work_.sums, &work_.scales, &work_.gradient, &work_.missed}) {
      with_room(*values, (2 * count_ + 1) * outputs());
    }
    const WeightSpan intercepts = span(count_, 1);
    const double* record = records_.intercepts();
    const double* weights = record + WideRecords::kWeights;
    for (Index k = 0; k < outputs(); ++k) {
      const double sum = record[WideRecords::kEra] == pass_.era ? weights[outputs() + k] : 0;
      intercepts.weights[k] =
          (weights[k] - settings_.intercept_shift[k]) / settings_.weight_unit[k];
      intercepts.sums[k] = std::max(sum, settings_.least_sum);
      intercepts.scales[k] = task_.fits_intercept ? 1 : 0;
    }
    const auto rows = static_cast<double>(data_.rows);
    with_room(work_.slots.tallies, count_ + 1)[count_] = {
        record[WideRecords::kCount] + rows, record[WideRecords::kSquares] + rows, 1,
        static_cast<std::uint32_t>(steps_), static_cast<std::uint32_t>(records_.columns)};
  }

  // False for NaN too.
  static bool within(const Tally& tally, double most_square) {
    return tally.peak * tally.peak * tally.count <= most_square * tally.squares;
  }

  // Each column pays its penalty up to the first batch that has it, and its record joins its tally.
  // Lists the slots whose unit or era must change, and returns their number.
  [[gnu::noinline]] Index load() {
    Index* changed = with_room(work_.changed, count_ + 1);
    Index listed = 0;
    for (Index step = 0; step < steps_; ++step) {
      const Index first = work_.slots.first_slots[step];
      const Index count = work_.slots.first_slots[step + 1] - first;
      const auto visit = [=, &listed, tallies = work_.slots.tallies.data(), era = pass_.era,
                          most = pass_.most_unit * pass_.most_unit](Index i, const double* record) {
        Tally& tally = tallies[first + i];
        tally.count += record[WideRecords::kCount];
        tally.squares += record[WideRecords::kSquares];
        const bool grown = tally.peak > record[WideRecords::kUnit];
        tally.peak = std::max(tally.peak, record[WideRecords::kUnit]);
        changed[listed] = first + i;
        listed += static_cast<Index>(grown) | static_cast<Index>(!within(tally, most)) |
                  static_cast<Index>(record[WideRecords::kEra] != era);
      };
      rule_.load<Outputs>(records_from(first), time_of(step), span(first, count), visit);
      member_.spend(8 * count * outputs());
    }
    return listed;
  }

  // Leaves each column's new unit as its tally's peak. Returns false if a value is NaN or too
  // large.
  bool rescale(Index listed) {
    const WeightSpan all = span(0, count_);
    const auto record_at = records_from(0);
    const double most_square = pass_.most_unit * pass_.most_unit;
    for (Index i = 0; i < listed; ++i) {
      const Index slot = work_.changed[i];
      Tally& tally = work_.slots.tallies[slot];
      if (tally.peak >= kSafeValue || std::isnan(tally.squares)) return false;
      // The squares of tiny values vanish.
      if (!within(tally, most_square) && tally.peak > 1 / kSafeValue) {
        tally.peak = std::sqrt(most_square * tally.squares / tally.count);
      }
      const double scale = scale_of(tally.peak);
      const double* record = record_at(slot);
      const double allowed = pass_.surprise * record[WideRecords::kUnit];
      for (Index k = 0; k < outputs(); ++k) {
        const Index at = slot * outputs() + k;
        if (allowed > 0 && tally.peak > allowed) {
          // A weight learnt over a narrow range may be noise that a far wider range would magnify.
          // It stays as far as the targets show effects of its size.
          const double size = std::abs(all.weights[at]);
          const double distance = pass_.distances != nullptr ? pass_.distances[k] : 0;
          const double shown = std::min(size, distance / settings_.weight_unit[k] * scale);
          all.weights[at] =
              std::copysign(std::max(size * (allowed / tally.peak), shown), all.weights[at]);
        }
        if (record[WideRecords::kEra] != pass_.era) all.sums[at] = settings_.least_sum;
        all.scales[at] = step_scale(scale, tally.count, all.weights[at]);
      }
    }
    return true;
  }

  // Returns the share of the rows' weight that is kept.
  double damp() {
    const WeightSpan all = span(0, count_ + 1);
    double* rates = with_room(work_.rates, count_ + 1);
    const double factor = settings_.rate * pass_.gain * pass_.curvature;
    for (Index slot = 0; slot <= count_; ++slot) {
      const double seen = work_.slots.tallies[slot].count;
      const double least = pass_.first_square + pass_.least_square * seen;
      double rate = 0;
      for (Index at = slot * outputs(); at < (slot + 1) * outputs(); ++at) {
        rate = std::max(rate, raise_sum(all.sums[at], least, all.scales[at]));
      }
      rates[slot] = factor * rate;
    }
    double* weights = with_room(work_.row_weights, data_.x.rows);
    const double kept = damp_rows(compact_, nullptr, rates, weights);
    compact_.y.weights = weights;
    return kept;
  }

  void limit_scores() {
    for (Index slot = 0; pass_.largest_scores != nullptr && slot < count_; ++slot) {
      const Tally& tally = work_.slots.tallies[slot];
      if (within(tally, pass_.heavy_tail)) continue;
      for (Index k = 0; k < outputs(); ++k) {
        const double limit = pass_.largest_scores[k] / tally.peak;
        double& weight = work_.weights[slot * outputs() + k];
        weight = std::clamp(weight, -limit, limit);
      }
    }
  }

  // Returns the summed loss.
  double descend() {
    SparseStages stages(compact_, task_, pass_.batch);
    RowStream stream(compact_, nullptr, Runs::between(0, data_.rows), SparseStages::ahead());
    const Index row_cost = SparseStages::row_cost(compact_, task_);
    std::vector<double> losses(outputs());
    double* model = work_.weights.data();
    double* gradient = work_.gradient.data();
    double* intercept_gradient = gradient + count_ * outputs();
    for (Index step = 0; step < steps_; ++step) {
      const Index first = work_.slots.first_slots[step];
      const WeightSpan fresh = span(first, work_.slots.first_slots[step + 1] - first);
      const WeightSpan old = gather_revisited(step);
      std::fill_n(gradient + first * outputs(), fresh.size, 0.0);
      std::fill_n(intercept_gradient, outputs(), 0.0);
      stages.prepare(model);
      for (Index left = first_row(step + 1) - first_row(step); left > 0;) {
        stages.load(stream.take(std::min(stages.capacity(), left)));
        stages.score(model);
        stages.add_loss(losses.data());
        stages.gradient(gradient, true);
        left -= stages.capacity();
        member_.spend(4 * stages.capacity() * row_cost);
      }
      rule_.update(fresh, gradient + first * outputs(), pass_.gain);
      if (task_.fits_intercept) {
        rule_.update_intercepts(span(count_, 1), intercept_gradient, pass_.gain);
      }
      update_revisited(step, old);
    }
    return std::reduce(losses.begin(), losses.end());
  }

  // Calls `body(revisit, its weight's place, the copy's place)` for each weight of a batch's
  // revisits.
  template <class Body>
  void for_revisited(Index step, const Body& body) const {
    const Revisit* revisits = work_.slots.revisits.data() + work_.slots.first_revisits[step];
    for (Index i = 0, count = revisit_count(step); i < count; ++i) {
      for (Index k = 0; k < outputs(); ++k) {
        body(revisits[i], revisits[i].slot * outputs() + k, i * outputs() + k);
      }
    }
  }

  [[nodiscard]] Index revisit_count(Index step) const {
    return work_.slots.first_revisits[step + 1] - work_.slots.first_revisits[step];
  }

  // Copies the revisited weights, and has them pay the penalty of the steps since their last.
  WeightSpan gather_revisited(Index step) {
    const WeightSpan all = span(0, count_);
    const WeightSpan copy = span(count_ + 1, revisit_count(step));
    double* missed = work_.missed.data();
    double* gradient = work_.gradient.data();
    for_revisited(step, [&](Revisit revisit, Index from, Index to) {
      copy.weights[to] = all.weights[from];
      copy.sums[to] = all.sums[from];
      copy.scales[to] = all.scales[from];
      missed[to] = static_cast<double>(step - revisit.met);
      gradient[from] = 0;
    });
    rule_.catch_up(copy, missed);
    for_revisited(step, [&](Revisit /*unused*/, Index to, Index from) {
      all.weights[to] = copy.weights[from];
    });
    return copy;
  }

  void update_revisited(Index step, const WeightSpan& copy) {
    const WeightSpan all = span(0, count_);
    double* gradient = work_.gradient.data();
    double* gathered = gradient + (count_ + 1) * outputs();
    for_revisited(step,
                  [&](Revisit /*unused*/, Index from, Index to) { gathered[to] = gradient[from]; });
    rule_.update(copy, gathered, pass_.gain);
    for_revisited(step, [&](Revisit /*unused*/, Index to, Index from) {
      all.weights[to] = copy.weights[from];
      all.sums[to] = copy.sums[from];
    });
  }

  [[nodiscard]] bool all_finite() const {
    const WeightSpan all = span(0, count_ + 1);
    // An infinite sum or weight leaves the product infinite or NaN.
    return std::isfinite(kernel_table().lines.dot(all.weights, all.sums, all.size));
  }

  [[gnu::noinline]] void store() const {
    // The records are in a cache by now, so a shorter distance than that of loading will do.
    constexpr Index kAhead = 16;
    const WeightSpan all = span(0, count_ + 1);
    const auto record_at = records_from(0);
    for (Index slot = 0; slot <= count_; ++slot) {
      prefetch_range(record_at(std::min(slot + kAhead, count_)), WideRecords::width(outputs()));
      const Tally tally = work_.slots.tallies[slot];
      double* record = record_at(slot);
      record[WideRecords::kEra] = pass_.era;
      record[WideRecords::kCount] = tally.count;
      record[WideRecords::kSquares] = tally.squares;
      record[WideRecords::kUnit] = tally.peak;
      record[WideRecords::kApplied] = time_of(tally.met);
      double* weights = record + WideRecords::kWeights;
      for (Index k = 0; k < outputs(); ++k) {
        weights[k] = all.weights[slot * outputs() + k] * settings_.weight_unit[k];
        weights[outputs() + k] = all.sums[slot * outputs() + k];
      }
    }
    double* intercepts = records_.intercepts() + WideRecords::kWeights;
    for (Index k = 0; k < outputs(); ++k) intercepts[k] += settings_.intercept_shift[k];
  }

  const Dataset& data_;
  const Task& task_;
  const WideRecords& records_;
  const WideSettings& settings_;
  const WidePass& pass_;
  WideWorkspace& work_;
  Member& member_;
  Index steps_ = divide_up(data_.rows, pass_.batch);
  WideRule rule_{settings_, task_.outputs, data_.x.entries};
  // The rows in their shuffled order, with slots in place of columns.
  Dataset compact_ = data_;
  Index count_ = 0;
};

}  // namespace

WideResult learn_wide_chunk(const Dataset& data, const Task& task, const WideRecords& records,
                            const WideSettings& settings, const WidePass& pass,
                            WideWorkspace& workspace, const std::function<void()>& last_chance) {
  WideResult result{};
  const auto ask = [&, callers_mode = float_mode()] {
    const ScopedFloatMode mode(callers_mode);
    last_chance();
  };
  run_together(1, [&](Member& member) {
    result = task.outputs == 1
                 ? WideChunk<1>(data, task, records, settings, pass, workspace, member).run(ask)
                 : WideChunk<0>(data, task, records, settings, pass, workspace, member).run(ask);
  });
  return result;
}

}  // namespace thalweg
