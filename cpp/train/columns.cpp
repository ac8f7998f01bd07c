#include "train/columns.hpp"

#include "runtime/threads.hpp"

namespace thalweg {
namespace {

// With entries in more than one row of this many, vector instructions outrun indexed ones.
constexpr Index kDenseShare = 5;
// Two cache lines of each column are filled at a time.
constexpr Index kBlockRows = 16;
// Each share of the rows has a count for every column, which bounds their number.
constexpr int kMostShares = 8;
// Entries below which a second thread costs more than it saves.
constexpr Index kLeastThreaded = 1 << 14;

}  // namespace

ColumnStore::ColumnStore(const Dataset& data, const double* centre)
    : data_(data), centre_(centre), slots_(data.x.columns + 1, -1) {
  slots_.back() = 0;
  columns_.push_back({allocate(data.rows), nullptr, data.rows});
  std::fill_n(columns_[0].values, data.rows, 1.0);
}

void ColumnStore::gather(std::span<const Index> columns, int threads) {
  std::vector<Index> fresh;
  for (const Index j : columns) {
    if (slots_[j] >= 0) continue;
    slots_[j] = static_cast<std::int32_t>(columns_.size());
    columns_.emplace_back();
    fresh.push_back(j);
  }
  if (fresh.empty()) return;
  with_value_type(data_.x.type, [&]<class Value>(Value /*tag*/) {
    if (!data_.sparse()) return gather_dense<Value>(fresh, threads);
    if constexpr (std::is_floating_point_v<Value>) {
      if (data_.x.wide_indices) return gather_sparse<Value, std::int64_t>(fresh, threads);
      gather_sparse<Value, std::int32_t>(fresh, threads);
    }
  });
}

template <class Value>
void ColumnStore::gather_dense(std::span<const Index> fresh, int threads) {
  const Features& x = data_.x;
  const Index pitch = whole_lines<double>(data_.rows);
  double* to = allocate(pitch * std::ssize(fresh));
  for (Index c = 0; c < std::ssize(fresh); ++c) {
    columns_[slots_[fresh[c]]] = {to + c * pitch, nullptr, data_.rows};
  }
  const int team = pitch * std::ssize(fresh) < kLeastThreaded ? 1 : threads;
  parallel_for(divide_up(data_.rows, kBlockRows), team, [&](Index block, Member& member) {
    const Index first = block * kBlockRows;
    const Index count = std::min(kBlockRows, data_.rows - first);
    const Value* rows[kBlockRows];
    for (Index i = 0; i < count; ++i) {
      rows[i] = static_cast<const Value*>(x.values) + data_.row_at(first + i) * x.row_step;
    }
    for (Index c = 0; c < std::ssize(fresh); ++c) {
      const Index offset = fresh[c] * x.column_step;
      const double centre = centre_of(fresh[c]);
      for (Index i = 0; i < count; ++i) {
        to[c * pitch + first + i] = static_cast<double>(rows[i][offset]) - centre;
      }
    }
    member.spend(count * std::ssize(fresh));
  });
}

template <class Value, class Position>
void ColumnStore::gather_sparse(std::span<const Index> fresh, int threads) {
  const Features& x = data_.x;
  const auto* values = static_cast<const Value*>(x.values);
  const auto* starts = static_cast<const Position*>(x.starts);
  const auto* indices = static_cast<const Position*>(x.indices);
  // Calls `body(position, first entry, end)` for each row of a share.
  const auto for_each_row = [&](Index share, Member& member, const auto& body) {
    const Index shares = std::ssize(counts_);
    const Index end = data_.rows * (share + 1) / shares;
    for (Index position = data_.rows * share / shares; position < end; ++position) {
      const Index row = data_.row_at(position);
      body(static_cast<RowId>(position), starts[row], starts[row + 1]);
      member.spend(starts[row + 1] - starts[row]);
    }
  };
  if (counts_.empty()) {
    counts_.resize(x.entries < kLeastThreaded ? 1 : std::clamp(threads, 1, kMostShares));
    parallel_for(std::ssize(counts_), threads, [&](Index share, Member& member) {
      counts_[share].resize(x.columns);
      std::uint32_t* counts = counts_[share].data();
      for_each_row(share, member, [&](RowId /*position*/, Index first, Index end) {
        for (Index entry = first; entry < end; ++entry) ++counts[indices[entry]];
      });
    });
  }

  const Index first_slot = slots_[fresh[0]];
  std::vector<std::vector<Index>> cursors(counts_.size(), std::vector<Index>(fresh.size()));
  std::vector<std::uint8_t> wanted(x.columns);
  Index total = 0;
  for (Index c = 0; c < std::ssize(fresh); ++c) {
    wanted[fresh[c]] = 1;
    for (Index share = 0; share < std::ssize(counts_); ++share) {
      cursors[share][c] = total;
      total += counts_[share][fresh[c]];
    }
  }
  double* to = allocate(total);
  RowId* rows = rows_.emplace_back(total).data();
  for (Index c = 0; c < std::ssize(fresh); ++c) {
    const Index start = cursors[0][c];
    const Index end = c + 1 < std::ssize(fresh) ? cursors[0][c + 1] : total;
    columns_[first_slot + c] = {to + start, rows + start, end - start};
  }
  parallel_for(std::ssize(counts_), threads, [&](Index share, Member& member) {
    Index* cursor = cursors[share].data();
    std::vector<Index> hits;
    for_each_row(share, member, [&](RowId position, Index first, Index end) {
      // The wanted entries are listed with no branch, as it could not be predicted.
      if (std::ssize(hits) < end - first) hits.resize(end - first);
      Index found = 0;
      for (Index entry = first; entry < end; ++entry) {
        hits[found] = entry;
        found += wanted[indices[entry]];
      }
      for (Index hit = 0; hit < found; ++hit) {
        const Index place = cursor[slots_[indices[hits[hit]]] - first_slot]++;
        to[place] = values[hits[hit]];
        rows[place] = position;
      }
    });
  });
  finish_sparse(fresh, total < kLeastThreaded ? 1 : threads);
}

// Adds up repeated entries, and makes the fuller columns dense.
void ColumnStore::finish_sparse(std::span<const Index> fresh, int threads) {
  std::vector<double*> dense(fresh.size());
  for (Index c = 0; c < std::ssize(fresh); ++c) {
    if (kDenseShare * (*this)[fresh[c]].count > data_.rows) dense[c] = allocate(data_.rows);
  }
  parallel_for(std::ssize(fresh), threads, [&](Index c, Member& member) {
    Column& column = columns_[slots_[fresh[c]]];
    member.spend(column.count);
    if (dense[c] != nullptr) {
      for (Index i = 0; i < column.count; ++i) dense[c][column.rows[i]] += column.values[i];
      const double centre = centre_of(fresh[c]);
      for (Index i = 0; i < data_.rows; ++i) dense[c][i] -= centre;
      column = {dense[c], nullptr, data_.rows};
      return;
    }
    RowId* end = column.rows + column.count;
    Index last = std::adjacent_find(column.rows, end) - column.rows;
    if (last == column.count) return;
    for (Index i = last + 1; i < column.count; ++i) {
      if (column.rows[i] == column.rows[last]) {
        column.values[last] += column.values[i];
      } else {
        column.rows[++last] = column.rows[i];
        column.values[last] = column.values[i];
      }
    }
    column.count = last + 1;
  });
}

}  // namespace thalweg
