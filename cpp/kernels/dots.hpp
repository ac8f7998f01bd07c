// Scores and gradient one output at a time, from rows that are read where they lie. Four rows go
// side by side. Memory would idle unless both stages asked for the rows to come, so each prefetches
// two of every four.
#pragma once

#include "core/views.hpp"
#include "simd/widen.hpp"

namespace thalweg::THALWEG_TARGET {

// Calls `body(Source{})` with the type of the listed rows.
template <class T, class Body>
THALWEG_INLINE void with_source(const RowList<T>& list, const Body& body) {
  with_value_type(list.type, [&]<class Source>(Source tag) {
    if constexpr (kHasRowKernels<Source> && sizeof(Source) <= sizeof(T)) body(tag);
  });
}

// Rows of up to this many vectors have code for their exact width, with no loop over the columns.
template <class Source>
inline constexpr Index kNarrowVectors = std::is_floating_point_v<Source> ? 4 : 0;

template <Index Vectors>
struct Width {};

// Calls `body(Width<Vectors>{})` with the vectors in a row, or with zero if there are many.
template <Index Vectors, class Body>
THALWEG_INLINE void with_width(Index vectors, const Body& body) {
  if constexpr (Vectors > 0) {
    if (vectors != Vectors) return with_width<Vectors - 1>(vectors, body);
  }
  body(Width<Vectors>{});
}

// Calls `body(j, x)`, where x holds the centred vectors at column j of `Rows` listed rows.
// `Prefetched` rows are prefetched, from the `first_prefetched` of the group on.
template <Index Rows, Index Prefetched, class Source, Index Vectors = 0, class T, class Body>
THALWEG_INLINE void sweep_rows(const RowList<T>& list, Index first, Index columns,
                               Index first_prefetched, const Body& body) {
  const Source* now[Rows];
  const Source* later[Prefetched];
  unrolled<Rows>([&](Index i) { now[i] = static_cast<const Source*>(list.now[first + i]); });
  unrolled<Prefetched>([&](Index i) {
    later[i] = static_cast<const Source*>(list.later[first + first_prefetched + i]);
    prefetch(later[i] + columns - 1);  // a row seldom starts on a cache line
  });
  const T* centre = list.centre;
  const auto visit = [&](Index j, const auto& read) {
    unrolled<Prefetched>([&](Index i) { prefetch(later[i] + j); });
    const Vec<T> shift = load(centre + j);
    Vec<T> x[Rows];
    unrolled<Rows>([&](Index i) { x[i] = read(now[i] + j) - shift; });
    body(j, x);
  };
  const auto whole = [](const Source* from) { return widen<T>(from); };
  Index j = 0;
  if constexpr (Vectors > 0) {
    unrolled<Vectors - 1>([&](Index v) { visit(v * kLanes<T>, whole); });
    j = (Vectors - 1) * kLanes<T>;
  } else {
    for (; j + kLanes<T> <= columns; j += kLanes<T>) visit(j, whole);
    if (j == columns) return;
  }
  visit(j, [&](const Source* from) { return widen_first<T>(from, columns - j); });
}

template <Index Rows, class T>
THALWEG_INLINE Vec<T> fold_rows(const Vec<T>* dots) {
  if constexpr (Rows == 1) {
    return dots[0];
  } else {
    return pair_sums(fold_rows<Rows / 2>(dots), fold_rows<Rows / 2>(dots + Rows / 2));
  }
}

template <class Source, Index Vectors, Index Prefetched, class T>
THALWEG_INLINE void dot_four(const Tile<T>& tile, Index first, const T* weights, Vec<T>* dots) {
  unrolled<4>([&](Index i) { dots[i] = Vec<T>(0); });
  const auto accumulate = [&]<std::size_t Rows>(Index j, const Vec<T>(&x)[Rows]) {
    const Vec<T> w = load(weights + j);
    unrolled<Rows>([&](Index i) { dots[i] = fma(x[i], w, dots[i]); });
  };
  if (Vectors == 0 && first + 1 == tile.rows) {
    sweep_rows<1, 1, Source>(*tile.list, first, tile.columns, 0, accumulate);
  } else if (first < tile.rows) {
    sweep_rows<4, Prefetched, Source, Vectors>(*tile.list, first, tile.columns, 0, accumulate);
  }
}

// The dot products of `Rows` rows, each still spread over lanes / Rows lanes.
template <Index Rows, class Source, Index Vectors, Index Prefetched, class T>
THALWEG_INLINE Vec<T> dot_rows(const Tile<T>& tile, Index first, const T* weights) {
  if constexpr (Rows > 4) {
    const Index middle = first + Rows / 2;
    const Vec<T> low = dot_rows<Rows / 2, Source, Vectors, Prefetched>(tile, first, weights);
    if (middle >= tile.rows) return pair_sums(low, Vec<T>(0));
    return pair_sums(low, dot_rows<Rows / 2, Source, Vectors, Prefetched>(tile, middle, weights));
  } else {
    Vec<T> dots[4];
    dot_four<Source, Vectors, Prefetched>(tile, first, weights, dots);
    return fold_rows<4>(dots);
  }
}

template <class Source, Index Vectors, Index Prefetched, class T>
THALWEG_OUT_OF_LINE void scores_of_width(const Tile<T>& view, const T* weights, T* scores) {
  const Tile<T> tile = view;
  const Vec<T> intercept(weights[tile.columns]);
  for (Index row = 0; row < tile.rows; row += kLanes<T> < 4 ? 4 : kLanes<T>) {
    if constexpr (kLanes<T> < 4) {
      Vec<T> dots[4];
      dot_four<Source, Vectors, Prefetched>(tile, row, weights, dots);
      store(scores + row, fold_rows<2>(dots) + intercept);
      store(scores + row + 2, fold_rows<2>(dots + 2) + intercept);
    } else {
      store(scores + row,
            dot_rows<kLanes<T>, Source, Vectors, Prefetched>(tile, row, weights) + intercept);
    }
  }
}

template <class T>
void scores_by_dots(const Tile<T>& tile, const T* weights, T* scores) {
  with_source(*tile.list, [&]<class Source>(Source /*tag*/) {
    with_width<kNarrowVectors<Source>>(
        vectors_in<T>(tile.columns), [&]<Index Vectors>(Width<Vectors> /*tag*/) {
          if (tile.list->single_sweep)
            return scores_of_width<Source, Vectors, 4>(tile, weights, scores);
          scores_of_width<Source, Vectors, 2>(tile, weights, scores);
        });
  });
}

template <class Source, Index Vectors, class T>
THALWEG_OUT_OF_LINE void gradient_of_width(const Tile<T>& view, const T* slope, T* sums, bool add) {
  const Tile<T> tile = view;
  // A narrow gradient stays in registers.
  Vec<T> held[Vectors + 1];
  unrolled<Vectors>([&](Index v) { held[v] = add ? load(sums + v * kLanes<T>) : Vec<T>(0); });
  for (Index first = 0; first < tile.rows; first += 4, add = true) {
    Vec<T> factors[4];
    if (first + 4 <= tile.rows) {
      unrolled<4>([&](Index i) { factors[i] = Vec<T>(slope[first + i]); });
    } else {
      unrolled<4>(
          [&](Index i) { factors[i] = Vec<T>(first + i < tile.rows ? slope[first + i] : 0); });
    }
    const auto accumulate = [&]<std::size_t Rows>(Index j, const Vec<T>(&x)[Rows]) {
      Vec<T> sum = factors[0] * x[0];
      unrolled<Rows - 1>([&](Index i) { sum = fma(factors[i + 1], x[i + 1], sum); });
      if constexpr (Vectors > 0) {
        held[j / kLanes<T>] += sum;
      } else {
        store(sums + j, add ? sum + load(sums + j) : sum);
      }
    };
    if (Vectors == 0 && first + 1 == tile.rows) {
      sweep_rows<1, 1, Source>(*tile.list, first, tile.columns, 0, accumulate);
    } else {
      sweep_rows<4, 2, Source, Vectors>(*tile.list, first, tile.columns, 2, accumulate);
    }
  }
  unrolled<Vectors>([&](Index v) { store(sums + v * kLanes<T>, held[v]); });
}

template <class T>
void gradient_by_rows(const Tile<T>& tile, const T* slope, T* sums, bool add) {
  with_source(*tile.list, [&]<class Source>(Source /*tag*/) {
    with_width<kNarrowVectors<Source>>(vectors_in<T>(tile.columns),
                                       [&]<Index Vectors>(Width<Vectors> /*tag*/) {
                                         gradient_of_width<Source, Vectors>(tile, slope, sums, add);
                                       });
  });
}

}  // namespace thalweg::THALWEG_TARGET
