#include "train/one_hot.hpp"

#include "train/chunks.hpp"
#include "train/sparse_gram.hpp"

namespace thalweg {
namespace {

// Calls `body(row, entries)` on each row of a chunk. The last entry is the intercept's.
template <class Body>
void for_each_row(const Dataset& data, const Chunks& chunks, Index chunk, const Shifts& shifts,
                  Member& member, const Body& body) {
  std::vector<Entry> entries;
  const Index end = chunks.start(chunk + 1);
  for (Index position = chunks.start(chunk); position < end; ++position) {
    const Index row = data.row_at(position);
    entries.clear();
    append_row(data.x, row, shifts, entries);
    body(row, entries);
    member.spend(std::ssize(entries) * std::ssize(entries));
  }
}

void add_row(const std::vector<Entry>& entries, double weight, ColumnRange block, Index step,
             double* sums) {
  for (const Entry& a : entries) {
    double* line = sums + a.column * step;
    const double factor = weight * a.value;
    const bool inside = a.column >= block.first && a.column < block.end;
    if (inside) line[step - 1] += factor * a.value;
    for (const Entry& b : entries) {
      if (!inside && b.column > a.column) break;
      if (b.column < block.first) line[b.column] += factor * b.value;
      if (b.column >= block.end) line[b.column - block.size()] += factor * b.value;
    }
  }
}

}  // namespace

ColumnRange widest_one_hot_block(const Dataset& data, int threads) {
  const Index columns = data.x.columns;
  const Chunks chunks(data, SparseStages::row_cost(data, {}), columns);
  // For each column, one more than the nearest column before it in any row.
  std::vector<Buffer<Index>> starts(chunks.count());
  parallel_for(chunks.count(), threads, [&](Index chunk, Member& member) {
    starts[chunk] = Buffer<Index>(columns);
    Index* start = starts[chunk].data();
    for_each_row(data, chunks, chunk, {}, member, [&](Index /*row*/, const auto& entries) {
      for (Index i = 1; i + 1 < std::ssize(entries); ++i) {
        start[entries[i].column] = std::max(start[entries[i].column], entries[i - 1].column + 1);
      }
    });
  });
  ColumnRange widest{0, 0};
  for (ColumnRange run{0, 1}; run.end <= columns; ++run.end) {
    for (const Buffer<Index>& start : starts) run.first = std::max(run.first, start[run.end - 1]);
    if (run.size() > widest.size()) widest = run;
  }
  return widest;
}

void sum_one_hot_gram(const Dataset& data, ColumnRange block, const double* centre, int threads,
                      double* gram) {
  Shifts shifts;
  for (Index j = 0; j < data.x.columns; ++j) {
    if (centre[j] != 0) shifts.push_back({j, -centre[j]});
  }
  const Index step = data.x.columns - block.size() + 2;
  const Index size = (data.x.columns + 1) * step;
  const Chunks chunks(data, SparseGramStages::gram_cost(data), size);
  std::vector<Buffer<double>> others(chunks.count() - 1);
  parallel_for(chunks.count(), threads, [&](Index chunk, Member& member) {
    if (chunk > 0) others[chunk - 1] = Buffer<double>(size);
    double* sums = chunk > 0 ? others[chunk - 1].data() : gram;
    for_each_row(data, chunks, chunk, shifts, member, [&](Index row, const auto& entries) {
      add_row(entries, data.y.weights == nullptr ? 1 : data.y.weights[row], block, step, sums);
    });
  });
  for (const Buffer<double>& other : others) {
    for (Index i = 0; i < size; ++i) gram[i] += other[i];
  }
}

}  // namespace thalweg
