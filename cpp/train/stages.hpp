// Walks over tiles. Passes and epochs are written once, over dense or sparse stages.
#pragma once

#include <type_traits>

#include "train/chunks.hpp"
#include "train/dense_stages.hpp"
#include "train/row_stream.hpp"
#include "train/sparse_stages.hpp"

namespace thalweg {

// Loads each tile of the rows at positions [first, end), and calls `body(position)` on it.
template <class Stages, class Body>
void for_each_tile(Stages& stages, const Dataset& data, Index first, Index end, Index row_cost,
                   Member& member, const Body& body) {
  RowStream stream(data, nullptr, Runs::between(first, end), stages.ahead());
  for (Index position = first; position < end; position += stages.capacity()) {
    stages.load(stream.take(std::min(stages.capacity(), end - position)));
    body(position);
    member.spend(stages.capacity() * row_cost);
  }
}

// Sends every row through `body(stages, position)`.
template <class Stages, class Body, class... Options>
void for_all_rows(const Dataset& data, const Task& task, int threads, const Body& body,
                  Options... options) {
  const Index row_cost = Stages::row_cost(data, task);
  const Chunks chunks(data, row_cost, 0);
  PerThread<Stages> workspaces(threads);
  parallel_for(chunks.count(), threads, [&](Index chunk, Member& member) {
    Stages& stages =
        workspaces.get(member, [&] { return Stages(data, task, data.rows, options...); });
    for_each_tile(stages, data, chunks.start(chunk), chunks.start(chunk + 1), row_cost, member,
                  [&](Index position) { body(stages, position); });
  });
}

// Calls `body(std::type_identity<Stages>)` with the stages that suit the data.
template <class Body>
auto with_stages(const Dataset& data, bool single, const Body& body) {
  if (data.sparse()) return body(std::type_identity<SparseStages>{});
  if (single && fits_float(data.x)) return body(std::type_identity<DenseStages<float>>{});
  return body(std::type_identity<DenseStages<double>>{});
}

}  // namespace thalweg
