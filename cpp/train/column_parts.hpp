// The columns of X in parts that threads can work on at once.
//
// `divide` prepares some rows. `visit` then loads one part of each of their tiles, and calls
// `body(stages, offset)`, where `offset` leads from a model's start to that part's.
#pragma once

#include <span>

#include "train/entries.hpp"
#include "train/stages.hpp"

namespace thalweg {

template <class Stages>
class ColumnParts;

// Ranges of neighbouring columns, read where they lie.
template <class T>
class ColumnParts<DenseStages<T>> {
 public:
  struct Rows {};

  // With few outputs a pass waits for memory, and in two phases it reads X twice.
  static Index least_count(Index outputs) { return outputs <= kFewOutputs ? 4 : 2; }

  ColumnParts(const Dataset& data, const DenseStages<T>& whole, Index wanted) {
    const Index panels = divide_up(data.x.columns, kPanel);
    // Sparse rows can only be packed whole.
    const Index count = data.sparse() ? 1 : std::min(wanted, panels);
    for (Index part = 0; part < count; ++part) {
      const Index end = std::min(panels * (part + 1) / count * kPanel, data.x.columns);
      parts_.push_back(std::make_unique<Part>(data, whole, panels * part / count * kPanel, end));
    }
  }

  [[nodiscard]] Index count() const { return std::ssize(parts_); }
  void divide(Index /*first*/, Index /*end*/, Rows& /*rows*/) const {}

  template <class Body>
  void visit(Index index, Index first, Index end, const Rows& /*rows*/, Member& member,
             const Body& body) {
    Part& part = *parts_[index];
    for_each_tile(part.stages, part.data, first, end, part.data.x.columns, member,
                  [&](Index /*position*/) { body(part.stages, part.first); });
  }

 private:
  // The product kernel's blocks are at most this wide, so they are the same in a part as in all.
  static constexpr Index kPanel = 4 * kCacheLine / sizeof(T);

  struct Part {
    Part(const Dataset& all, const DenseStages<T>& whole, Index first, Index end)
        : first(first), data(narrowed(all, first, end)), stages(data, whole, first) {}

    Index first;
    Dataset data;
    DenseStages<T> stages;
  };

  static Dataset narrowed(Dataset data, Index first, Index end) {
    Features& x = data.x;
    x.values = static_cast<const char*>(x.values) + first * x.column_step * x.value_bytes();
    x.columns = end - first;
    data.y = {};
    return data;
  }

  std::vector<std::unique_ptr<Part>> parts_;
};

// Groups of columns are dealt to the parts, which evens out common and rare words. A strip's
// entries are copied into a small CSR matrix for each part.
template <>
class ColumnParts<SparseStages> {
 public:
  // A CSR matrix with each part's rows after those of the part before.
  struct Rows {
    std::vector<double> values;
    std::vector<Index> indices;
    std::vector<Index> starts;
  };

  // Dealing an entry out takes about as long as 32 outputs, and using it as long as 8 more than
  // there are.
  static Index least_count(Index outputs) { return 1 + divide_up(32, 8 + outputs); }

  ColumnParts(const Dataset& data, const SparseStages& whole, Index wanted) : data_(data) {
    for (Index part = 0; part < wanted; ++part) {
      parts_.push_back(std::make_unique<Part>(data, whole, part == 0));
    }
  }

  [[nodiscard]] Index count() const { return std::ssize(parts_); }

  void divide(Index first, Index end, Rows& rows) const {
    const auto part_of = [parts = static_cast<std::uint64_t>(count())](Index column) {
      const std::uint32_t hash = static_cast<std::uint32_t>(column / kGroup) * kGoldenRatio;
      return hash * parts >> 32;
    };
    std::array<Index, kMaxThreads + 1> next{};
    for (Index position = first; position < end; ++position) {
      for_each_entry(data_.x, data_.row_at(position),
                     [&](Index column, double /*value*/) { ++next[part_of(column) + 1]; });
    }
    std::partial_sum(next.begin(), next.end(), next.begin());
    rows.values.resize(next.back());
    rows.indices.resize(next.back());
    rows.starts.assign(count() * (end - first) + 1, next.back());
    double* values = rows.values.data();
    Index* indices = rows.indices.data();
    for (Index row = 0; row < end - first; ++row) {
      for (Index part = 0; part < count(); ++part)
        rows.starts[part * (end - first) + row] = next[part];
      for_each_entry(data_.x, data_.row_at(first + row), [&](Index column, double value) {
        const Index place = next[part_of(column)]++;
        values[place] = value;
        indices[place] = column;
      });
    }
  }

  template <class Body>
  void visit(Index index, Index first, Index end, const Rows& rows, Member& member,
             const Body& body) {
    Part& part = *parts_[index];
    part.data.x.values = rows.values.data();
    part.data.x.indices = rows.indices.data();
    part.data.x.entries = std::ssize(rows.values);
    part.data.x.starts = rows.starts.data() + index * (end - first);
    for_each_tile(part.stages, part.data, 0, end - first, data_.entries_per_row(), member,
                  [&](Index /*position*/) { body(part.stages, 0); });
  }

 private:
  // The sums of a group fill whole cache lines.
  static constexpr Index kGroup = kCacheLine / sizeof(double);
  static constexpr std::uint32_t kGoldenRatio = 0x9E3779B1U;

  struct Part {
    Part(const Dataset& all, const SparseStages& whole, bool has_intercept)
        : data{.x = {.columns = all.x.columns, .wide_indices = true}, .y = {}},
          stages(data, whole, has_intercept) {}

    Dataset data;
    SparseStages stages;
  };

  const Dataset& data_;
  std::vector<std::unique_ptr<Part>> parts_;
};

}  // namespace thalweg
