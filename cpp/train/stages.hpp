// One thread's tile, and the stages that it goes through. DenseStages packs rows, sparse ones too;
// SparseStages reads CSR in place. Passes and epochs are written once over either.
#pragma once

#include <algorithm>
#include <type_traits>
#include <utility>
#include <vector>

#include "runtime/target.hpp"
#include "runtime/threads.hpp"
#include "train/chunks.hpp"
#include "train/problem.hpp"
#include "train/row_stream.hpp"

namespace thalweg {

template <class T>
class TileStages {
 public:
  using Number = T;

  [[nodiscard]] const Tile<T>& tile() const { return tile_; }
  [[nodiscard]] Index capacity() const { return capacity_; }
  void add_loss(double* sums) const { loss_(tile_, task_.parameters, sums); }

  // Two lines for each output, for the caller's own use.
  [[nodiscard]] T* spare_lines() {
    if (spare_.data() == nullptr) spare_ = Buffer<T>(2 * tile_.outputs * tile_.pitch);
    return spare_.data();
  }

 protected:
  TileStages(const Dataset& data, const Task& task, Index capacity, Index stride)
      : data_(data), task_(task), capacity_(capacity) {
    const Index pitch = whole_lines<T>(capacity);
    // The score kernels read whole groups of rows.
    const Index x_rows = capacity < kernels_.lanes ? round_up(capacity, 4) : pitch;
    const Index lines = task.outputs * pitch;
    const Index scratch = std::max(kScratchPerRow * pitch, whole_lines<T>(task.outputs));
    memory_ = Buffer<T>(x_rows * stride + scratch + 4 * lines + pitch);
    T* next = memory_.data();
    const auto carve = [&](Index size) { return std::exchange(next, next + size); };
    tile_ = {.rows = 0,
             .columns = data.x.columns,
             .outputs = task.outputs,
             .stride = stride,
             .pitch = pitch,
             .labelled = data.y.type == TargetType::kLabel8 || data.y.type == TargetType::kLabel32,
             .has_intercept = true,
             .list = nullptr,
             .x = stride > 0 ? carve(x_rows * stride) : nullptr,
             .scratch = carve(scratch),
             .target = carve(lines),
             .weight = carve(pitch),
             .score = carve(lines),
             .slope = carve(lines),
             .curvature = carve(lines)};
  }

  void load_targets(const Selection& rows) {
    tile_.rows = rows.count;
    kernels_.pack_targets(data_.y, rows, task_.target_shift, task_.target_gain, tile_);
  }

  const Kernels<T>& kernels_ = kernels<T>();
  const Dataset& data_;
  const Task& task_;
  decltype(LossKernel<T>::on_tile) loss_ = task_.with_barrier
                                               ? kernels_.losses[task_.loss].with_barrier
                                               : kernels_.losses[task_.loss].on_tile;
  Index capacity_;
  Buffer<T> memory_;
  Buffer<T> spare_;
  Tile<T> tile_{};
};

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
           task.outputs > 3;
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
    if (task.outputs > 3) rows = std::clamp<Index>((1 << 22) / bytes, 4, 4 * kPerLine);
    if (packing == Packing::kDeep) rows = bytes < 512 ? 64 : kMostTileRows;
    return static_cast<Index>(std::bit_floor(static_cast<std::uint64_t>(rows)));
  }

  Index step_;
  Buffer<T> centre_;
  Buffer<RowList<T>> list_;
};

// Centring is folded into the intercept and the gradient, so that rows stay sparse.
class SparseStages : public TileStages<double> {
 public:
  static ModelShape shape_of(const Dataset& data, const Task& task) {
    return ModelShape::sparse(task.outputs, data.x.columns);
  }

  static Index row_cost(const Dataset& data, const Task& task) {
    return data.entries_per_row() * (4 + task.outputs / 2) + 6 * task.outputs + 20;
  }

  SparseStages(const Dataset& data, const Task& task, Index most)
      : TileStages(data, task, std::min(most, kTileRows), 0), intercepts_(task.outputs) {}

  // For `part`, which has some of the entries of `whole`.
  SparseStages(const Dataset& part, const SparseStages& whole, bool has_intercept)
      : SparseStages(part, whole.task_, whole.capacity_) {
    tile_.has_intercept = has_intercept;
  }

  static constexpr Index kTileRows = 32;
  static Index ahead() { return 16; }

  void load(const Selection& rows) {
    rows_ = rows;
    load_targets(rows);
  }

  // Call after each change of the model.
  void prepare(const double* model) {
    for (Index k = 0; k < tile_.outputs; ++k) {
      double intercept = model[tile_.columns * tile_.outputs + k];
      for_centred([&](Index j) { intercept -= task_.centre[j] * model[j * tile_.outputs + k]; });
      intercepts_[k] = intercept;
    }
  }

  // Finds the few centred columns, for an epoch that visits them at every step.
  const std::vector<Index>& list_centred() {
    for_centred([&](Index j) {
      if (task_.centre[j] != 0) centred_.push_back(j);
    });
    listed_ = true;
    return centred_;
  }

  void score(const double* model, double gain = 1) const {
    sparse_.scores(data_.x, rows_, model, tile_);
    for (Index k = 0; k < tile_.outputs; ++k) {
      double* line = tile_.score + k * tile_.pitch;
      for (Index row = 0; row < tile_.rows; ++row) line[row] = gain * line[row] + intercepts_[k];
    }
  }

  // Scores a model that has a line of weights for each output.
  void score_lines(const double* weights, const double* intercepts) const {
    Tile<double> one = tile_;
    one.outputs = 1;
    for (Index k = 0; k < tile_.outputs; ++k, one.score += tile_.pitch) {
      sparse_.scores(data_.x, rows_, weights + k * tile_.columns, one);
      for (Index row = 0; row < tile_.rows; ++row) one.score[row] += intercepts[k];
    }
  }

  void gradient(double* sums, bool add) const {
    double* intercepts = sums + tile_.columns * tile_.outputs;
    if (!add) std::fill(sums, intercepts + tile_.outputs, 0.0);
    scatter(sums);
    for (Index k = 0; tile_.has_intercept && k < tile_.outputs; ++k) {
      const double* line = tile_.slope + k * tile_.pitch;
      intercepts[k] += std::accumulate(line, line + tile_.rows, 0.0);
    }
  }

  void scatter(double* sums) const { sparse_.scatter(data_.x, rows_, tile_, sums); }
  void moments(double* pairs) const { sparse_.moments(data_.x, rows_, tile_.slope, pairs); }

  void finish(double* gradient) const {
    for (Index k = 0; k < tile_.outputs; ++k) {
      const double total = gradient[tile_.columns * tile_.outputs + k];
      for_centred([&](Index j) { gradient[j * tile_.outputs + k] -= task_.centre[j] * total; });
    }
  }

 private:
  template <class Body>
  void for_centred(const Body& body) const {
    if (listed_) {
      for (const Index j : centred_) body(j);
    } else if (task_.centre != nullptr) {
      for (Index j = 0; j < tile_.columns; ++j) body(j);
    }
  }

  const SparseKernels& sparse_ = kernel_table().sparse;
  Selection rows_{};
  std::vector<double> intercepts_;
  std::vector<Index> centred_;
  bool listed_ = false;
};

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
