// A register-blocked matrix product for operands that are already in cache. Scores of several
// outputs, gradients and curvature are all this one loop.
#pragma once

#include "simd/vector.hpp"

namespace thalweg::THALWEG_TARGET {

inline constexpr Index kPanelVectors = kRegisters == 32 ? 4 : 2;
inline constexpr Index kBlockRows = 6;

template <Index Rows, Index Vectors, class T>
THALWEG_INLINE void multiply_block(const Product<T>& p, const T* a, const T* b, T* c) {
  // A small block takes even and odd terms apart, to have enough sums in flight.
  constexpr Index kChains = Rows * Vectors <= 6 ? 2 : 1;
  Vec<T> sums[kChains][Rows * Vectors];
  unrolled<kChains * Rows * Vectors>([&](Index i) { sums[i % kChains][i / kChains] = Vec<T>(0); });
  const auto accumulate = [&](Vec<T>* into) {
    Vec<T> line[Vectors];
    unrolled<Vectors>([&](Index v) { line[v] = load(b + v * kLanes<T>); });
    unrolled<Rows>([&](Index i) {
      const Vec<T> factor(a[i * p.a_row_step]);
      unrolled<Vectors>(
          [&](Index v) { into[i * Vectors + v] = fma(factor, line[v], into[i * Vectors + v]); });
    });
    a += p.a_depth_step;
    b += p.b_step;
  };
  Index left = p.depth;
  for (; left >= kChains; left -= kChains) {
    unrolled<kChains>([&](Index chain) { accumulate(sums[chain]); });
  }
  if (kChains == 2 && left > 0) accumulate(sums[0]);
  unrolled<Rows * Vectors>([&](Index i) {
    T* to = c + i / Vectors * p.c_step + i % Vectors * kLanes<T>;
    Vec<T> sum = sums[0][i];
    if constexpr (kChains == 2) sum += sums[1][i];
    store(to, p.add ? sum + load(to) : sum);
  });
}

template <Index Vectors, Index Rows = (Vectors == 1 ? 8 : kBlockRows), class T>
THALWEG_INLINE void multiply_panel(const Product<T>& p, Index row, Index rows, Index column) {
  for (; row + Rows <= rows; row += Rows) {
    multiply_block<Rows, Vectors>(p, p.a + row * p.a_row_step, p.b + column,
                                  p.c + row * p.c_step + column);
  }
  if constexpr (Rows > 1) multiply_panel<Vectors, (Rows > 4 ? 4 : Rows / 2)>(p, row, rows, column);
}

template <Index Vectors = kPanelVectors, class T>
THALWEG_INLINE void multiply_panels(const Product<T>& p, Index rows, Index vector, Index vectors) {
  for (; vector + Vectors <= vectors; vector += Vectors) {
    multiply_panel<Vectors>(p, 0, rows, vector * kLanes<T>);
  }
  if constexpr (Vectors > 1) multiply_panels<Vectors - 1>(p, rows, vector, vectors);
}

template <class T>
THALWEG_OUT_OF_LINE void multiply(const Product<T>& product, Index rows, Index vectors) {
  const Product<T> p = product;
  multiply_panels(p, rows, 0, vectors);
}

}  // namespace thalweg::THALWEG_TARGET
