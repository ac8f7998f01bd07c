// One thread's tile, and the stages that do not depend on the layout of X.
#pragma once

#include <algorithm>
#include <utility>

#include "runtime/target.hpp"
#include "train/problem.hpp"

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

}  // namespace thalweg
