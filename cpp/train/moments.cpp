#include "train/moments.hpp"

#include <cmath>

#include "train/column_sums.hpp"

namespace thalweg {
namespace {

// The only total is that of the rows' weights.
template <class Stages, class Back>
ChunkSums<double> sum_weighted(Dataset data, const Task& task, Index sums, int threads,
                               const Back& back) {
  data.y.type = TargetType::kNone;
  const auto weigh = [&](Stages& stages, Index /*position*/, double* weight) {
    const Tile<double>& tile = stages.tile();
    std::copy_n(tile.weight, tile.rows, tile.slope);
    *weight += data.y.weights == nullptr ? static_cast<double>(tile.rows)
                                         : std::reduce(tile.weight, tile.weight + tile.rows);
  };
  return sum_by_column(
      data, {Stages::row_cost(data, task), sums, 1}, threads,
      [&] { return Stages(data, task, data.rows); }, weigh, back);
}

}  // namespace

// Distances are taken from the first row, since E[x²] - mean² fails for a large mean.
void measure_columns(const Dataset& source, int threads, double* lines) {
  using Stages = DenseStages<double>;
  const Dataset data{source.x, {}, source.subset, source.rows};
  const Index columns = data.x.columns;
  const Index step = whole_lines<double>(columns);
  Task task;
  Stages origin(data, task, 1, Packing::kAlways);
  origin.load(RowStream(data, nullptr, Runs::between(0, 1), 1).take(1));
  task.centre = origin.tile().x;
  auto found = sum_weighted<Stages>(
      source, task, 3 * step, threads,
      [&](Stages& stages, double* sums) { kernels<double>().moments(stages.tile(), sums, step); });

  double* reach = lines + 2 * columns;
  for (const Buffer<double>& partial : found.by_column) {
    for (Index j = 0; j < columns; ++j) reach[j] = std::max(reach[j], partial[2 * step + j]);
  }
  const Buffer<double> total = add_chunks(found.by_column, 2 * step, threads);
  for (Index j = 0; j < columns; ++j) {
    const double offset = total[j] / found.totals[0];
    const double square = total[step + j] / found.totals[0];
    lines[j] = task.centre[j] + offset;
    lines[columns + j] = std::max(square - offset * offset, 1e-16 * square);
  }
}

void measure_entries(const Dataset& source, int threads, double* lines) {
  const Index columns = source.x.columns;
  auto found = sum_weighted<SparseStages>(
      source, Task{}, 2 * columns, threads,
      [](SparseStages& stages, double* pairs) { stages.moments(pairs); });
  const Buffer<double> pairs = add_chunks(found.by_column, 2 * columns, threads);
  in_spans(columns, 8, threads, [&, weight = found.totals[0]](Index first, Index end) {
    for (Index j = first; j < end; ++j) {
      const double mean = lines[j] = pairs[2 * j] / weight;
      const double square = pairs[2 * j + 1] / weight;
      lines[columns + j] = square - mean * mean;
      lines[2 * columns + j] = std::sqrt(square);
    }
  });
}

void count_entries(const Dataset& data, int threads, double* counts) {
  const Features& x = data.x;
  const Chunks chunks(data, 2 * data.entries_per_row(), x.columns / 2);
  std::vector<Buffer<std::uint32_t>> partials(chunks.count());
  parallel_for(chunks.count(), threads, [&](Index chunk, Member& member) {
    partials[chunk] = Buffer<std::uint32_t>(x.columns);
    std::uint32_t* own = partials[chunk].data();
    for (Index position = chunks.start(chunk), end = chunks.start(chunk + 1); position < end;
         ++position) {
      for_each_entry(x, data.row_at(position), [=](Index j, double /*value*/) { ++own[j]; });
      member.spend(data.entries_per_row());
    }
  });
  std::copy_n(add_chunks(partials, x.columns, threads).data(), x.columns, counts);
}

}  // namespace thalweg
