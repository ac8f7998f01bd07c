// Scores, gradient, curvature and moments of a packed tile.
#pragma once

#include "core/kernel_table.hpp"
#include "kernels/dots.hpp"
#include "kernels/product.hpp"

namespace thalweg::THALWEG_TARGET {

// Transposes x into the scratch buffer, a slab of columns at a time, and multiplies.
template <class T>
THALWEG_FLATTEN void scores_by_product(const Tile<T> tile, const T* model, Index step) {
  for (Index output = 0; output < tile.outputs; ++output) {
    const Vec<T> intercept(model[output * step + tile.columns]);
    for (Index row = 0; row < tile.rows; row += kLanes<T>) {
      store(tile.score + output * tile.pitch + row, intercept);
    }
  }
  for (Index slab = 0; slab < tile.columns; slab += kScratchPerRow) {
    const Index depth = smaller(kScratchPerRow, tile.columns - slab);
    for (Index row = 0; row < tile.rows; row += kLanes<T>) {
      for (Index j = 0; j < depth; j += kLanes<T>) {
        Vec<T> square[kLanes<T>];
        const T* from = tile.x + row * tile.stride + slab + j;
        T* to = tile.scratch + j * tile.pitch + row;
        unrolled<kLanes<T>>([&](Index i) { square[i] = load(from + i * tile.stride); });
        transpose<T>(square);
        unrolled<kLanes<T>>([&](Index i) { store(to + i * tile.pitch, square[i]); });
      }
    }
    multiply<T>(
        {model + slab, step, 1, tile.scratch, tile.pitch, tile.score, tile.pitch, depth, true},
        tile.outputs, vectors_in<T>(tile.rows));
  }
}

template <class T>
void scores(const Tile<T>& tile, const T* model, Index step) {
  if (tile.x != nullptr && tile.outputs > kFewOutputs && tile.rows >= kLanes<T>) {
    scores_by_product(tile, model, step);
    return;
  }
  for (Index output = 0; output < tile.outputs; ++output) {
    scores_by_dots(tile, model + output * step, tile.score + output * tile.pitch);
  }
}

template <class T>
THALWEG_FLATTEN void gradient(const Tile<T>& tile, const T* slope, Index outputs, T* sums,
                              Index step, bool add) {
  if (tile.x != nullptr) {
    multiply<T>({slope, tile.pitch, 1, tile.x, tile.stride, sums, step, tile.rows, add}, outputs,
                vectors_in<T>(tile.columns));
  }
  for (Index output = 0; output < outputs; ++output) {
    const T* line = slope + output * tile.pitch;
    if (tile.x == nullptr) gradient_by_rows(tile, line, sums + output * step, add);
    if (!tile.has_intercept) continue;
    Vec<T> total = load(line);
    for (Index row = kLanes<T>; row < tile.rows; row += kLanes<T>) total += load(line + row);
    T& intercept = sums[output * step + tile.columns];
    intercept = reduce_add(total) + (add ? intercept : T(0));
  }
}

// Calls `body(first column, vectors, top line, lines)` on blocks that cover the lower triangle.
template <class T, class Body>
THALWEG_INLINE void for_gram_blocks(Index columns, const Body& body) {
  constexpr Index kWidth = kPanelVectors * kLanes<T>;
  for (Index first = 0; first < columns; first += kWidth) {
    const Index vectors = vectors_in<T>(smaller(kWidth, columns - first));
    // Near the diagonal, a line of the triangle needs only the panel's first few vectors.
    for (Index used = 1; used <= vectors; ++used) {
      const Index top = first + (used - 1) * kLanes<T>;
      body(first, used, top, used == vectors ? columns - top : kLanes<T>);
    }
  }
}

template <class T>
THALWEG_FLATTEN void gram(const Tile<T>& view, const T* curvature, T* sums, Index step, Index part,
                          Index parts) {
  const Tile<T> tile = view;
  constexpr Index kWidth = kPanelVectors * kLanes<T>;
  // Parts meet at multiples of the product's block heights, so that they change no bit.
  constexpr Index kUnit = 24;
  Index area = 0;
  if (parts > 1) {
    for_gram_blocks<T>(tile.columns, [&](Index, Index used, Index, Index n) { area += used * n; });
  }
  Index done = 0;
  Index scaled = -1;
  for_gram_blocks<T>(tile.columns, [&](Index first, Index used, Index top, Index lines) {
    const auto boundary = [&](Index index) {
      const Index wanted = (area * index / parts - done + used - 1) / used;
      return wanted <= 0 ? 0 : smaller((wanted + kUnit - 1) / kUnit * kUnit, lines);
    };
    const Index begin = parts == 1 ? 0 : boundary(part);
    const Index end = parts == 1 ? lines : boundary(part + 1);
    done += used * lines;
    if (begin == end) return;
    const Index vectors = vectors_in<T>(smaller(kWidth, tile.columns - first));
    for (Index row = 0; scaled != first && row < tile.rows; ++row) {
      const Vec<T> factor(curvature[row]);
      const T* from = tile.x + row * tile.stride + first;
      T* to = tile.scratch + row * kWidth;
      unrolled<kPanelVectors>([&](Index v) {
        if (v < vectors) store(to + v * kLanes<T>, factor * load(from + v * kLanes<T>));
      });
    }
    scaled = first;
    multiply<T>({tile.x + top + begin, 1, tile.stride, tile.scratch, kWidth,
                 sums + (top + begin) * step + first, step, tile.rows, true},
                end - begin, used);
  });
}

template <class Source, class T>
THALWEG_FLATTEN void moments_of(const Tile<T> tile, T* lines, Index step) {
  for (Index first = 0; first < tile.rows; first += 4) {
    Vec<T> weights[4];
    unrolled<4>(
        [&](Index i) { weights[i] = Vec<T>(first + i < tile.rows ? tile.slope[first + i] : 0); });
    sweep_rows<4, 4, Source>(*tile.list, first, tile.columns, 0, [&](Index j, const Vec<T>(&x)[4]) {
      Vec<T> sum(0);
      Vec<T> squares(0);
      Vec<T> reach(0);
      unrolled<4>([&](Index i) {
        const Vec<T> weighted = x[i] * weights[i];
        sum += weighted;
        squares = fma(weighted, x[i], squares);
        reach = max(reach, abs(x[i]));
      });
      store(lines + j, load(lines + j) + sum);
      store(lines + step + j, load(lines + step + j) + squares);
      store(lines + 2 * step + j, max(load(lines + 2 * step + j), reach));
    });
  }
}

template <class T>
void moments(const Tile<T>& tile, T* lines, Index step) {
  with_source(*tile.list,
              [&]<class Source>(Source /*tag*/) { moments_of<Source>(tile, lines, step); });
}

}  // namespace thalweg::THALWEG_TARGET
