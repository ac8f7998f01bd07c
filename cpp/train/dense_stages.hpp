// The stages of a tile whose rows are dense, or are made so by packing.
#pragma once

#include <bit>
#include <type_traits>

#include "train/tile_stages.hpp"

namespace thalweg {

enum class Packing : std::uint8_t {
  kIfFaster,
  kAlways,
  kAhead,  // long before their use, so no prefetching limits the tile's size
  kDeep,   // many rows for a matrix product, even if they leave the first cache
};

template <class T>
class DenseStages : public TileStages<T> {
 public:
  static ModelShape shape_of(const Dataset& data, const Task& task) {
    return ModelShape::dense<T>(task.outputs, data.x.columns);
  }

  static Index row_bytes(const Dataset& data) {
    return whole_lines<T>(data.x.columns) * Index{sizeof(T)};
  }

  // About how many cycles a row takes.
  static Index row_cost(const Dataset& data, const Task& task) {
    const Index lines = whole_lines<T>(data.x.columns) * Index{sizeof(T)} / kCacheLine;
    return lines * (4 + task.outputs) + 3 * task.outputs + 3;
  }

  // `most` bounds the rows of a tile.
  DenseStages(const Dataset& data, const Task& task, Index most,
              Packing packing = Packing::kIfFaster)
      : TileStages<T>(data, task, std::min(most, tile_rows(data, task, packing)),
                      packs(data, task, packing) ? stride_of(data) : 0),
        step_(shape_of(data, task).output_step),
        centre_(2 * step_),
        list_(1) {
    set_up(0);
  }

  // For `part`, which has the columns of `whole` from `first` on. Its tiles have the same rows.
  DenseStages(const Dataset& part, const DenseStages& whole, Index first)
      : TileStages<T>(part, whole.task_, whole.capacity_,
                      whole.tile_.x != nullptr ? stride_of(part) : 0),
        step_(whole.step_),
        centre_(2 * whole_lines<T>(part.x.columns + 1)),
        list_(1) {
    this->tile_.has_intercept = first + part.x.columns == whole.tile_.columns;
    set_up(first);
  }

  // How many rows ahead to prefetch.
  [[nodiscard]] Index ahead() const {
    if (this->data_.sparse() || this->data_.x.column_step != 1) return 64;
    const Features& x = this->data_.x;
    const Index rows =
        std::min<Index>(4096 / round_up(x.columns * x.value_bytes(), kCacheLine), 48);
    return this->tile_.x == nullptr ? this->capacity_ + rows : std::max<Index>(2 * rows, 2);
  }

  void load(const Selection& rows) {
    this->kernels_.pack(this->data_.x, rows, centre_.data(), this->tile_);
    this->load_targets(rows);
  }

  void prepare(const T* /*model*/) {}
  void score(const T* model) const { this->kernels_.scores(this->tile_, model, step_); }

  void gradient(T* sums, bool add) const {
    this->kernels_.gradient(this->tile_, this->tile_.slope, this->tile_.outputs, sums, step_, add);
  }

  void finish(T* /*gradient*/) const {}

 private:
  void set_up(Index first_column) {
    Tile<T>& tile = this->tile_;
    const double* centre = this->task_.centre;
    if (centre != nullptr) std::copy_n(centre + first_column, tile.columns, centre_.data());
    RowList<T>& list = *(tile.list = list_.data());
    const bool packed = tile.x != nullptr;
    // Packed rows are centred already, so they get the zeros that follow the centre.
    list.centre = centre_.data() + (packed ? whole_lines<T>(tile.columns + 1) : 0);
    list.single_sweep = !this->task_.with_gradient;
    constexpr ValueType kOwn = std::is_same_v<T, double> ? ValueType::kDouble : ValueType::kFloat;
    list.type = packed ? kOwn : this->data_.x.type;
    for (Index row = 0; packed && row < round_up(this->capacity_, 4); ++row) {
      list.now[row] = list.later[row] = tile.x + row * tile.stride;
    }
  }

  // Of a row of a narrow type in X, and of any other as it is worked on.
  static Index stored_bytes(const Dataset& data) {
    if (data.sparse() || data.x.value_bytes() > 2) return row_bytes(data);
    return round_up(data.x.columns * data.x.value_bytes(), kCacheLine);
  }

  static bool packs(const Dataset& data, const Task& task, Packing packing) {
    const bool readable = with_value_type(
        data.x.type, []<class Value>(Value /*tag*/) { return kHasRowKernels<Value>; });
    return packing != Packing::kIfFaster || data.sparse() || data.x.column_step != 1 || !readable ||
           task.outputs > kFewOutputs;
  }

  // An odd number of cache lines, so that a column does not fall into a few cache sets.
  static Index stride_of(const Dataset& data) {
    const Index lines = row_bytes(data) / kCacheLine;
    return (lines < 4 ? lines : lines | 1) * kCacheLine / Index{sizeof(T)};
  }

  static Index tile_rows(const Dataset& data, const Task& task, Packing packing) {
    constexpr Index kPerLine = kCacheLine / sizeof(T);
    const Index bytes = row_bytes(data);
    // Memory idles while a tile is worked on, so one holds only a page of X, in half the first
    // cache.
    const Index by_memory = packing == Packing::kAhead ? 64 : 4096 / stored_bytes(data);
    Index rows = std::clamp<Index>(std::min(by_memory, (24 << 10) / bytes), 4, 64);
    if (data.x.column_step != 1) rows = std::max(rows, std::min(kPerLine, (1 << 22) / bytes));
    if (task.outputs > kFewOutputs) rows = std::clamp<Index>((1 << 22) / bytes, 4, 4 * kPerLine);
    if (packing == Packing::kDeep) rows = bytes < 512 ? 64 : kMostTileRows;
    return static_cast<Index>(std::bit_floor(static_cast<std::uint64_t>(rows)));
  }

  Index step_;
  Buffer<T> centre_;
  Buffer<RowList<T>> list_;
};

}  // namespace thalweg
