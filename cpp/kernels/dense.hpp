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
  if (tile.x != nullptr && tile.outputs > 3 && tile.rows >= kLanes<T>) {
    scores_by_product(tile, model, step);
    return;
  }
  const auto dots = tile.list->is_double ? scores_by_dots<T, T> : scores_by_dots<float, T>;
  for (Index output = 0; output < tile.outputs; ++output) {
    dots(tile, model + output * step, tile.score + output * tile.pitch);
  }
}

template <class T>
THALWEG_FLATTEN void gradient(const Tile<T>& tile, const T* slope, Index outputs, T* sums,
                              Index step, bool add) {
  if (tile.x != nullptr) {
    multiply<T>({slope, tile.pitch, 1, tile.x, tile.stride, sums, step, tile.rows, add}, outputs,
                vectors_in<T>(tile.columns));
  }
  const auto by_rows = tile.list->is_double ? gradient_by_rows<T, T> : gradient_by_rows<float, T>;
  for (Index output = 0; output < outputs; ++output) {
    const T* line = slope + output * tile.pitch;
    if (tile.x == nullptr) by_rows(tile, line, sums + output * step, add);
    Vec<T> total = load(line);
    for (Index row = kLanes<T>; row < tile.rows; row += kLanes<T>) total += load(line + row);
    T& intercept = sums[output * step + tile.columns];
    intercept = reduce_add(total) + (add ? intercept : T(0));
  }
}

template <class T>
THALWEG_FLATTEN void gram(const Tile<T>& view, const T* curvature, T* sums, Index step, Index part,
                          Index parts) {
  const Tile<T> tile = view;
  constexpr Index kWidth = kPanelVectors * kLanes<T>;
  for (Index first = 0, panel = 0; first < tile.columns; first += kWidth, ++panel) {
    // Panels get shorter, so the parts take turns back and forth.
    const Index turn = panel % (2 * parts);
    if (part != (turn < parts ? turn : 2 * parts - 1 - turn)) continue;
    const Index vectors = vectors_in<T>(smaller(kWidth, tile.columns - first));
    for (Index row = 0; row < tile.rows; ++row) {
      const Vec<T> factor(curvature[row]);
      const T* from = tile.x + row * tile.stride + first;
      T* to = tile.scratch + row * kWidth;
      unrolled<kPanelVectors>([&](Index v) {
        if (v < vectors) store(to + v * kLanes<T>, factor * load(from + v * kLanes<T>));
      });
    }
    // Near the diagonal, a line of the triangle needs only the panel's first few vectors.
    for (Index used = 1; used <= vectors; ++used) {
      const Index top = first + (used - 1) * kLanes<T>;
      const Index lines = used == vectors ? tile.columns - top : kLanes<T>;
      multiply<T>({tile.x + top, 1, tile.stride, tile.scratch, kWidth, sums + top * step + first,
                   step, tile.rows, true},
                  lines, used);
    }
  }
}

template <class Source, class T>
THALWEG_FLATTEN void moments_of(const Tile<T> tile, T* lines, Index step) {
  for (Index first = 0; first < tile.rows; first += 4) {
    Vec<T> weights[4];
    unrolled<4>(
        [&](Index i) { weights[i] = Vec<T>(first + i < tile.rows ? tile.weight[first + i] : 0); });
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
  (tile.list->is_double ? moments_of<T, T> : moments_of<float, T>)(tile, lines, step);
}

}  // namespace thalweg::THALWEG_TARGET
