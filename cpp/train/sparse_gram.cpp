#include "train/sparse_gram.hpp"

#include <algorithm>

#include "train/entries.hpp"

namespace thalweg {
namespace {

// Rows that are looked at to choose a method, and to find the columns that most rows store.
constexpr Index kCostRows = 1024;
constexpr Index kCentringRows = 32;
// The correction may cancel all but this share of a diagonal entry.
constexpr double kLeastKept = 1.0 / 32;
// Nanoseconds, as in the Python package's table of costs.
constexpr double kSparseSquare = 0.2;
constexpr double kSparsePadding = 6;
constexpr double kFloatSquare = 0.003;
constexpr double kDensePadding = 16;

bool precedes(const Entry& a, const Entry& b) { return a.column < b.column; }

// Calls `body(row)` on up to `most` evenly spaced rows, and returns their number.
template <class Body>
Index for_sampled_rows(const Dataset& data, Index most, const Body& body) {
  const Index count = std::min(most, data.rows);
  for (Index i = 0; i < count; ++i) {
    body(data.row_at(i * data.rows / count));
  }
  return count;
}

}  // namespace

void append_row(const Features& x, Index row, const Shifts& shifts, std::vector<Entry>& entries) {
  const Index first = std::ssize(entries);
  auto shift = shifts.begin();
  Index last = -1;
  bool ordered = true;
  for_each_entry(x, row, [&](Index column, double value) {
    for (; shift != shifts.end() && shift->column < column; ++shift) entries.push_back(*shift);
    if (shift != shifts.end() && shift->column == column) value += (shift++)->value;
    Entry& entry = entries.emplace_back();
    entry.column = column;
    entry.value = value;
    ordered &= column > last;
    last = column;
  });
  for (; shift != shifts.end(); ++shift) entries.push_back(*shift);
  if (!ordered) {
    std::sort(entries.begin() + first, entries.end(), precedes);
    Index kept = first;
    for (Index i = first + 1; i < std::ssize(entries); ++i) {
      if (entries[i].column == entries[kept].column) {
        entries[kept].value += entries[i].value;
      } else {
        entries[++kept] = entries[i];
      }
    }
    entries.resize(kept + 1);
  }
  Entry& intercept = entries.emplace_back();
  intercept.column = x.columns;
  intercept.value = 1;
}

bool sparse_gram_is_faster(const Dataset& data, bool single) {
  const Features& x = data.x;
  double squares = 0;
  const Index rows = for_sampled_rows(data, kCostRows, [&](Index row) {
    const Index stored =
        position_at(x.starts, x.wide_indices, row + 1) - position_at(x.starts, x.wide_indices, row);
    const double padded = static_cast<double>(stored) + kSparsePadding;
    squares += padded * padded;
  });
  const double side = static_cast<double>(x.columns) + kDensePadding;
  const double dense = (single && !x.is_double() ? 1 : 2) * kFloatSquare * side * side;
  return kSparseSquare * squares < dense * static_cast<double>(rows);
}

Centring::Centring(const Dataset& data, const double* centre) {
  if (centre == nullptr) return;
  remaining_.assign(centre, centre + data.x.columns);
  remaining_.push_back(0);
  std::vector<Index> stored(data.x.columns);
  const Index rows = for_sampled_rows(data, kCentringRows, [&](Index row) {
    for_each_entry(data.x, row, [&](Index column, double /*value*/) { ++stored[column]; });
  });
  for (Index j = 0; j < data.x.columns; ++j) {
    if (4 * stored[j] > 3 * rows) shift(j);
  }
}

void Centring::shift(Index column) {
  shifts_.push_back({column, -std::exchange(remaining_[column], 0)});
}

bool Centring::correct(double* blocks, Index count) {
  const Index side = std::ssize(remaining_);
  const std::size_t shifted = shifts_.size();
  const std::vector<double> centre = remaining_;
  std::vector<double> half(side);
  for (Index block = 0; side > 0 && block < count; ++block, blocks += side * side) {
    // With s the columns' sums and t their total weight, the correction is c·hᵀ + h·cᵀ.
    const double* sums = blocks + (side - 1) * side;
    for (Index j = 0; j < side; ++j) half[j] = sums[j] - 0.5 * centre[j] * sums[side - 1];
    for (Index i = 0; i < side; ++i) {
      double* line = blocks + i * side;
      const double before = line[i];
      for (Index j = 0; j < side; ++j) line[j] -= centre[i] * half[j] + half[i] * centre[j];
      if (line[i] < kLeastKept * before && remaining_[i] != 0) shift(i);
    }
  }
  std::ranges::sort(shifts_, precedes);
  return shifts_.size() == shifted;
}

void SparseGramStages::load(const Selection& rows) {
  SparseStages::load(rows);
  entries_.clear();
  ends_.clear();
  for (Index row = 0; row < rows.count; ++row) {
    append_row(data_.x, rows.ids[row], shifts_, entries_);
    ends_.push_back(std::ssize(entries_));
  }
}

void SparseGramStages::add_gram(const double* curvature, double* gram, Index step, Index part,
                                Index parts, Member& member) const {
  const Entry* first = entries_.data();
  for (Index row = 0; row < tile_.rows; ++row) {
    const Entry* end = entries_.data() + ends_[row];
    for (const Entry* a = first; curvature[row] != 0 && a < end; ++a) {
      if (parts > 1 && a->column % parts != part) continue;
      double* line = gram + a->column * step;
      const double factor = curvature[row] * a->value;
      for (const Entry* b = first; b <= a; ++b) line[b->column] += factor * b->value;
    }
    member.spend((end - first) * (end - first));
    first = end;
  }
}

}  // namespace thalweg
