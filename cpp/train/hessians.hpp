// The curvature blocks of a pass.
#pragma once

#include <vector>

#include "train/sparse_gram.hpp"
#include "train/sums.hpp"

namespace thalweg {

// Sums the curvature blocks of each chunk. With few chunks, as for wide data, several threads share
// a chunk and each takes some blocks, or a part of one.
template <class T>
class Hessians {
 public:
  Hessians(const Dataset& data, const Task& task, Curvature curvature)
      : curvature_(curvature),
        softmax_(task.loss == find_loss("softmax")),
        side_(data.x.columns + 1),
        step_(whole_lines<T>(side_)),
        blocks_(curvature_blocks(curvature, task.outputs)) {}

  [[nodiscard]] Index size() const { return blocks_ * side_ * step_; }

  template <class Stages>
  void add(const Stages& stages, T* all_sums, Index job, Index jobs, Member& member) const {
    const Tile<T>& tile = stages.tile();
    // Parts take whole blocks in turn, and share one only if there are too few.
    const Index groups = std::min(jobs, blocks_);
    const Index group = job % groups;
    const Index part = job / groups;
    const Index parts = divide_up(jobs - group, groups);
    Index block = 0;
    const auto add_block = [&](const T* line) {
      T* sums = all_sums + (block - 1) * side_ * step_;
      if constexpr (std::is_same_v<Stages, SparseGramStages>) {
        stages.add_gram(line, sums, step_, part, parts, member);
      } else {
        kernels_.gram(tile, line, sums, step_, part, parts);
        if (part == 0) kernels_.gradient(tile, line, 1, sums + tile.columns * step_, step_, true);
        member.spend(tile.rows * side_ * step_ / 16);
      }
    };
    // The gradient is done with the slopes, so their first line is free.
    T* line = tile.slope;
    const Index rows = whole_lines<T>(tile.rows);
    const auto add_line = [&](const auto& curvature_at) {
      if (block++ % groups != group) return;
      const Index used = tile.rows;
      for (Index i = 0; i < used; ++i) line[i] = curvature_at(i);
      std::fill(line + used, line + rows, T(0));
      add_block(line);
    };
    const auto at = [&](Index k, Index i) { return tile.curvature[k * tile.pitch + i]; };
    const auto own = [&](Index k, Index i) { return own_curvature(tile, k, i); };
    if (tile.outputs == 1) {
      ++block;
      add_block(tile.curvature);
    } else if (curvature_ == Curvature::kShared) {
      add_line([&](Index i) {
        T sum = 0;
        for (Index k = 0; k < tile.outputs; ++k) sum += own(k, i);
        return sum / static_cast<T>(tile.outputs);
      });
    } else {
      for (Index k = 0; k < tile.outputs; ++k) {
        if (curvature_ == Curvature::kSeparate) add_line([&](Index i) { return own(k, i); });
        for (Index l = 0; curvature_ == Curvature::kPairs && l < k; ++l) {
          add_line([&](Index i) { return tile.weight[i] * at(k, i) * at(l, i); });
        }
      }
    }
  }

  void replace_slopes(const Tile<T>& tile) const {
    for (Index k = 0; k < tile.outputs; ++k) {
      for (Index i = 0; i < tile.rows; ++i)
        tile.slope[k * tile.pitch + i] = own_curvature(tile, k, i);
    }
  }

  // The most jobs that a chunk is worth. Each of them packs and scores all its rows.
  [[nodiscard]] Index most_jobs() const { return blocks_ * (side_ / kColumnsPerJob + 1); }

  void write(const std::vector<Buffer<T>>& chunks, double factor, int threads, double* to) const {
    const Index cost = side_ * std::ssize(chunks);
    in_spans(blocks_ * side_, cost, threads, [&](Index first, Index end) {
      for (Index line = first; line < end; ++line) {
        const Index length = line % side_ + 1;
        for (const Buffer<T>& chunk : chunks) {
          const T* from = chunk.data() + line * step_;
          for (Index j = 0; j < length; ++j) to[line * side_ + j] += factor * from[j];
        }
      }
    });
    constexpr Index kSlab = 16;
    const Index slabs = divide_up(side_, kSlab);
    in_spans(blocks_ * slabs, kSlab * side_, threads, [&](Index begin, Index stop) {
      for (Index slab = begin; slab < stop; ++slab) {
        double* block = to + slab / slabs * side_ * side_;
        const Index first = slab % slabs * kSlab;
        for (Index i = first; i < side_; ++i) {
          const Index end = std::min(first + kSlab, i);
          for (Index j = first; j < end; ++j) block[j * side_ + i] = block[i * side_ + j];
        }
      }
    });
  }

 private:
  // Softmax leaves bare probabilities where the other losses leave weighted curvature.
  [[nodiscard]] T own_curvature(const Tile<T>& tile, Index output, Index row) const {
    const T value = tile.curvature[output * tile.pitch + row];
    return softmax_ ? tile.weight[row] * value * (1 - value) : value;
  }

  static constexpr Index kColumnsPerJob = 48;
  const Kernels<T>& kernels_ = kernels<T>();
  Curvature curvature_;
  bool softmax_;
  Index side_;
  Index step_;
  Index blocks_;
};

}  // namespace thalweg
