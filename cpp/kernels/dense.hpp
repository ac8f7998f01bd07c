// Scores, gradient, curvature and moments of a packed tile.
#pragma once

#include "core/kernel_table.hpp"
#include "kernels/product.hpp"

namespace thalweg::THALWEG_TARGET {

template <Index Rows, class T>
THALWEG_INLINE Vec<T> fold_rows(const Vec<T>* dots) {
  if constexpr (Rows == 1) {
    return dots[0];
  } else {
    return pair_sums(fold_rows<Rows / 2>(dots), fold_rows<Rows / 2>(dots + Rows / 2));
  }
}

// The dot products of `Rows` rows with `weights`, each still spread over lanes / Rows lanes.
template <Index Rows, class T>
THALWEG_INLINE Vec<T> dot_rows(const Tile<T>& tile, Index first, const T* weights) {
  if constexpr (Rows > 4) {
    const Index middle = first + Rows / 2;
    return pair_sums(dot_rows<Rows / 2>(tile, first, weights),
                     middle < tile.rows ? dot_rows<Rows / 2>(tile, middle, weights) : Vec<T>(0));
  } else {
    Vec<T> dots[Rows];
    unrolled<Rows>([&](Index i) { dots[i] = Vec<T>(0); });
    const T* x = tile.x + first * tile.stride;
    const auto accumulate = [&]<Index Count>() {
      for (Index j = 0; j < tile.columns; j += kLanes<T>) {
        const Vec<T> w = load(weights + j);
        unrolled<Count>([&](Index i) { dots[i] = fma(load(x + i * tile.stride + j), w, dots[i]); });
      }
    };
    if (tile.rows == 1) {
      accumulate.template operator()<1>();
    } else {
      accumulate.template operator()<Rows>();
    }
    return fold_rows<Rows>(dots);
  }
}

template <class T>
THALWEG_FLATTEN void scores_by_dots(const Tile<T> tile, const T* model, Index step) {
  for (Index output = 0; output < tile.outputs; ++output) {
    const T* weights = model + output * step;
    const Vec<T> intercept(weights[tile.columns]);
    for (Index row = 0; row < tile.rows; row += kLanes<T>) {
      store(tile.score + output * tile.pitch + row,
            dot_rows<kLanes<T>>(tile, row, weights) + intercept);
    }
  }
}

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
    multiply<T>({model + slab, step, 1, tile.scratch, tile.pitch, tile.score, tile.pitch, depth, true},
                tile.outputs, vectors_in<T>(tile.rows));
  }
}

template <class T>
void scores(const Tile<T>& tile, const T* model, Index step) {
  if (tile.outputs > 3 && tile.rows >= kLanes<T>) {
    scores_by_product(tile, model, step);
  } else {
    scores_by_dots(tile, model, step);
  }
}

template <class T>
THALWEG_FLATTEN void gradient(const Tile<T>& tile, const T* slope, Index outputs, T* sums,
                              Index step, bool add) {
  multiply<T>({slope, tile.pitch, 1, tile.x, tile.stride, sums, step, tile.rows, add}, outputs,
              vectors_in<T>(tile.columns));
  for (Index output = 0; output < outputs; ++output) {
    const T* line = slope + output * tile.pitch;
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

template <class T>
THALWEG_FLATTEN void moments(const Tile<T>& view, T* lines, Index step) {
  const Tile<T> tile = view;
  for (Index j = 0; j < tile.columns; j += kLanes<T>) {
    Vec<T> sum(0);
    Vec<T> squares(0);
    Vec<T> reach = load(lines + 2 * step + j);
    for (Index row = 0; row < tile.rows; ++row) {
      const Vec<T> x = load(tile.x + row * tile.stride + j);
      const Vec<T> weighted = x * Vec<T>(tile.weight[row]);
      sum += weighted;
      squares = fma(weighted, x, squares);
      reach = max(reach, abs(x));
    }
    store(lines + j, load(lines + j) + sum);
    store(lines + step + j, load(lines + step + j) + squares);
    store(lines + 2 * step + j, reach);
  }
}

template <class T>
THALWEG_FLATTEN void add(T* sum, const T* first, const T* second, Index size) {
  for_each_vector<T>(size, [=](Index i, auto access) {
    access.put(sum + i, access.get(first + i) + access.get(second + i));
  });
}

}  // namespace thalweg::THALWEG_TARGET
