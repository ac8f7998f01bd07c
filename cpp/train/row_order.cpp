#include "train/row_order.hpp"

#include "train/stages.hpp"

namespace thalweg {
namespace {

// The kernels transpose floats a square of vectors at a time.
template <class T>
void copy_by_tiles(const Features& x, int threads, T* out) {
  const Dataset data{.x = x, .y = {}, .subset = nullptr, .rows = x.rows};
  const auto copy = [&](DenseStages<T>& stages, Index position) {
    const Tile<T>& tile = stages.tile();
    for (Index row = 0; row < tile.rows; ++row) {
      std::copy_n(tile.x + row * tile.stride, x.columns, out + (position + row) * x.columns);
    }
  };
  for_all_rows<DenseStages<T>>(data, Task{}, threads, copy, Packing::kAlways);
}

template <class Value>
void copy_by_blocks(const Features x, int threads, Value* out) {
  // A block reads whole cache lines of each column, and its rows' current lines stay in the cache.
  constexpr Index kRows = 64;
  const auto* values = static_cast<const Value*>(x.values);
  parallel_for(divide_up(x.rows, kRows), threads, [=](Index block, Member& member) {
    const Index end = std::min(x.rows, (block + 1) * kRows);
    for (Index j = 0; j < x.columns; ++j) {
      for (Index row = block * kRows; row < end; ++row) {
        out[row * x.columns + j] = values[row * x.row_step + j * x.column_step];
      }
      member.spend(kRows);
    }
  });
}

}  // namespace

void copy_rows(const Features& x, int threads, void* out) {
  with_value_type(x.type, [&]<class Value>(Value /*tag*/) {
    if constexpr (std::is_floating_point_v<Value>) {
      copy_by_tiles(x, threads, static_cast<Value*>(out));
    } else {
      copy_by_blocks(x, threads, static_cast<Value*>(out));
    }
  });
}

}  // namespace thalweg
