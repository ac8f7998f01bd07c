// Scores and gradient one output at a time, from rows that are read where they lie. Four rows go
// side by side. Memory would idle unless both stages asked for the rows to come, so each prefetches
// two of every four.
#pragma once

#include "core/views.hpp"
#include "simd/vector.hpp"

namespace thalweg::THALWEG_TARGET {

// Calls `body(j, x)`, where x holds the centred vectors at column j of `Rows` listed rows.
// `Prefetched` rows are prefetched, from the `first_prefetched` of the group on.
template <Index Rows, Index Prefetched, class Source, class T, class Body>
THALWEG_INLINE void sweep_rows(const RowList<T>& list, Index first, Index columns,
                               Index first_prefetched, const Body& body) {
  const Source* now[Rows];
  const Source* later[Prefetched];
  unrolled<Rows>([&](Index i) { now[i] = static_cast<const Source*>(list.now[first + i]); });
  unrolled<Prefetched>([&](Index i) {
    later[i] = static_cast<const Source*>(list.later[first + first_prefetched + i]);
  });
  const T* centre = list.centre;
  const auto visit = [&](Index j, const auto& read) {
    unrolled<Prefetched>([&](Index i) { prefetch(later[i] + j); });
    const Vec<T> shift = load(centre + j);
    Vec<T> x[Rows];
    unrolled<Rows>([&](Index i) { x[i] = read(now[i] + j) - shift; });
    body(j, x);
  };
  Index j = 0;
  for (; j + kLanes<T> <= columns; j += kLanes<T>) {
    visit(j, [](const Source* from) { return load_as<T>(from); });
  }
  if (j < columns) visit(j, [&](const Source* from) { return load_first<T>(from, columns - j); });
}

template <Index Rows, class T>
THALWEG_INLINE Vec<T> fold_rows(const Vec<T>* dots) {
  if constexpr (Rows == 1) {
    return dots[0];
  } else {
    return pair_sums(fold_rows<Rows / 2>(dots), fold_rows<Rows / 2>(dots + Rows / 2));
  }
}

template <class Source, class T>
THALWEG_INLINE void dot_four(const Tile<T>& tile, Index first, const T* weights, Vec<T>* dots) {
  unrolled<4>([&](Index i) { dots[i] = Vec<T>(0); });
  const auto accumulate = [&]<std::size_t Rows>(Index j, const Vec<T>(&x)[Rows]) {
    const Vec<T> w = load(weights + j);
    unrolled<Rows>([&](Index i) { dots[i] = fma(x[i], w, dots[i]); });
  };
  if (first + 1 == tile.rows) {
    sweep_rows<1, 1, Source>(*tile.list, first, tile.columns, 0, accumulate);
  } else if (first < tile.rows && tile.list->single_sweep) {
    sweep_rows<4, 4, Source>(*tile.list, first, tile.columns, 0, accumulate);
  } else if (first < tile.rows) {
    sweep_rows<4, 2, Source>(*tile.list, first, tile.columns, 0, accumulate);
  }
}

// The dot products of `Rows` rows, each still spread over lanes / Rows lanes.
template <Index Rows, class Source, class T>
THALWEG_INLINE Vec<T> dot_rows(const Tile<T>& tile, Index first, const T* weights) {
  if constexpr (Rows > 4) {
    const Index middle = first + Rows / 2;
    const Vec<T> low = dot_rows<Rows / 2, Source>(tile, first, weights);
    return pair_sums(
        low, middle < tile.rows ? dot_rows<Rows / 2, Source>(tile, middle, weights) : Vec<T>(0));
  } else {
    Vec<T> dots[4];
    dot_four<Source>(tile, first, weights, dots);
    return fold_rows<4>(dots);
  }
}

template <class Source, class T>
THALWEG_OUT_OF_LINE void scores_by_dots(const Tile<T>& view, const T* weights, T* scores) {
  const Tile<T> tile = view;
  const Vec<T> intercept(weights[tile.columns]);
  for (Index row = 0; row < tile.rows; row += kLanes<T> < 4 ? 4 : kLanes<T>) {
    if constexpr (kLanes<T> < 4) {
      Vec<T> dots[4];
      dot_four<Source>(tile, row, weights, dots);
      store(scores + row, fold_rows<2>(dots) + intercept);
      store(scores + row + 2, fold_rows<2>(dots + 2) + intercept);
    } else {
      store(scores + row, dot_rows<kLanes<T>, Source>(tile, row, weights) + intercept);
    }
  }
}

template <class Source, class T>
THALWEG_OUT_OF_LINE void gradient_by_rows(const Tile<T>& view, const T* slope, T* sums, bool add) {
  const Tile<T> tile = view;
  for (Index first = 0; first < tile.rows; first += 4, add = true) {
    Vec<T> factors[4];
    unrolled<4>(
        [&](Index i) { factors[i] = Vec<T>(first + i < tile.rows ? slope[first + i] : 0); });
    const auto accumulate = [&]<std::size_t Rows>(Index j, const Vec<T>(&x)[Rows]) {
      Vec<T> sum = factors[0] * x[0];
      unrolled<Rows - 1>([&](Index i) { sum = fma(factors[i + 1], x[i + 1], sum); });
      store(sums + j, add ? sum + load(sums + j) : sum);
    };
    if (first + 1 == tile.rows) {
      sweep_rows<1, 1, Source>(*tile.list, first, tile.columns, 0, accumulate);
    } else {
      sweep_rows<4, 2, Source>(*tile.list, first, tile.columns, 2, accumulate);
    }
  }
}

}  // namespace thalweg::THALWEG_TARGET
