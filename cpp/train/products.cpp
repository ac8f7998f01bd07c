#include "train/products.hpp"

#include "train/column_sums.hpp"

namespace thalweg {
namespace {

Dataset without_targets(const Dataset& data) { return {data.x, {}, data.subset, data.rows}; }

template <class Body>
void with_double_stages(const Dataset& data, const Body& body) {
  if (data.sparse()) return body(std::type_identity<SparseStages>{});
  body(std::type_identity<DenseStages<double>>{});
}

// The stages read whole vectors, and an intercept after the weights.
Buffer<double> padded(const double* values, Index columns) {
  Buffer<double> copy(columns + 1);
  std::copy_n(values, columns, copy.data());
  return copy;
}

}  // namespace

void row_products(const Dataset& source, const double* centre, const double* weights, int threads,
                  double* scores) {
  const Dataset data = without_targets(source);
  const Task task{.centre = centre};
  const Buffer<double> model = padded(weights, data.x.columns);
  with_double_stages(data, [&]<class Stages>(std::type_identity<Stages> /*tag*/) {
    const auto make = [&] {
      Stages made(data, task, data.rows);
      made.prepare(model.data());
      return made;
    };
    sum_gradient(data, {Stages::row_cost(data, task), 0, 0}, threads, make,
                 [&](Stages& stages, Index position, double* /*totals*/) {
                   stages.score(model.data());
                   std::copy_n(stages.tile().score, stages.tile().rows, scores + position);
                 });
  });
}

void column_products(const Dataset& source, const double* centre, const double* slopes, int threads,
                     double* sums) {
  const Dataset data = without_targets(source);
  const Task task{.centre = centre};
  with_double_stages(data, [&]<class Stages>(std::type_identity<Stages> /*tag*/) {
    const auto make = [&] { return Stages(data, task, data.rows); };
    const PassSize size{Stages::row_cost(data, task), Stages::shape_of(data, task).size, 0};
    auto found = sum_gradient(data, size, threads, make,
                              [&](Stages& stages, Index position, double* /*totals*/) {
                                const Tile<double>& tile = stages.tile();
                                double* end = std::copy_n(slopes + position, tile.rows, tile.slope);
                                std::fill(end, tile.slope + tile.pitch, 0.0);
                              });
    const Buffer<double> total = add_chunks(found.by_column, size.sums, threads);
    if (data.sparse()) make().finish(total.data());
    std::copy_n(total.data(), data.x.columns, sums);
  });
}

void row_squares(const Dataset& data, const double* centre, const double* scale, int threads,
                 double* squares) {
  using Stages = DenseStages<double>;
  const Buffer<double> model = padded(scale, data.x.columns);
  const auto square = [&](Stages& stages, Index position) {
    const Tile<double>& tile = stages.tile();
    double* x = tile.x;
    for (Index i = 0, size = tile.rows * tile.stride; i < size; ++i) x[i] *= x[i];
    stages.score(model.data());
    std::copy_n(tile.score, tile.rows, squares + position);
  };
  for_all_rows<Stages>(without_targets(data), Task{.centre = centre}, threads, square,
                       Packing::kAlways);
}

}  // namespace thalweg
