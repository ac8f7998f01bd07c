// Scores and gradients straight from CSR rows. Entries may be unsorted or repeated.
#pragma once

#include "core/kernel_table.hpp"
#include "simd/vector.hpp"

namespace thalweg::THALWEG_TARGET {

template <class Value, class Position>
struct Csr {
  const Value* values;
  const Position* starts;
  const Position* indices;

  template <class Body>
  THALWEG_INLINE void for_each(RowId row, const Body& body) const {
    const Index end = starts[row + Index{1}];
    for (Index entry = starts[row]; entry < end; ++entry) body(indices[entry], values[entry]);
  }

  THALWEG_INLINE double dot(RowId row, const double* weights) const {
    const Index end = starts[row + Index{1}];
    const auto term = [&](Index entry) { return values[entry] * weights[indices[entry]]; };
    double sums[4] = {};
    Index entry = starts[row];
    for (; entry + 4 <= end; entry += 4) unrolled<4>([&](Index i) { sums[i] += term(entry + i); });
    for (; entry < end; ++entry) sums[0] += term(entry);
    return (sums[0] + sums[1]) + (sums[2] + sums[3]);
  }

  // Two stages, since a row's entries cannot be found before its start is known.
  THALWEG_INLINE void prefetch_for(const Selection& rows, Index row) const {
    prefetch(starts + rows.ids[row + rows.ahead]);
    const RowId soon = rows.ids[row + rows.ahead / 4];
    constexpr Index kPerLine = kCacheLine / 8;
    const Index end = smaller(starts[soon + Index{1}] + kPerLine - 1, starts[soon] + 16 * kPerLine);
    for (Index entry = starts[soon]; entry < end; entry += kPerLine) {
      prefetch(values + entry);
      prefetch(indices + entry);
    }
  }
};

template <class Body>
THALWEG_INLINE void with_csr(const Features& x, const Body& body) {
  const auto typed = [&]<class Value, class Position>(Value /*tag*/, Position /*tag*/) {
    body(Csr<Value, Position>{static_cast<const Value*>(x.values),
                              static_cast<const Position*>(x.starts),
                              static_cast<const Position*>(x.indices)});
  };
  if (x.is_double()) {
    x.wide_indices ? typed(0.0, std::int64_t{}) : typed(0.0, std::int32_t{});
  } else {
    x.wide_indices ? typed(0.0F, std::int64_t{}) : typed(0.0F, std::int32_t{});
  }
}

THALWEG_FLATTEN inline void sparse_scores(const Features& x, const Selection& selection,
                                          const double* weights, const Tile<double>& view) {
  const Selection rows = selection;
  const Tile<double> tile = view;
  with_csr(x, [=](auto csr) {
    for (Index row = 0; row < rows.count; ++row) {
      csr.prefetch_for(rows, row);
      if (tile.outputs == 1) {
        tile.score[row] = csr.dot(rows.ids[row], weights);
        continue;
      }
      for_each_vector<double>(tile.outputs, [&](Index first, auto access) {
        Vec<double> sum(0);
        csr.for_each(rows.ids[row], [&](Index j, double value) {
          sum = fma(Vec<double>(value), access.get(weights + j * tile.outputs + first), sum);
        });
        store(tile.scratch + first, sum);
      });
      for (Index k = 0; k < tile.outputs; ++k) tile.score[k * tile.pitch + row] = tile.scratch[k];
    }
  });
}

THALWEG_FLATTEN inline void sparse_scatter(const Features& x, const Selection& selection,
                                           const Tile<double>& view, double* sums) {
  const Selection rows = selection;
  const Tile<double> tile = view;
  with_csr(x, [=](auto csr) {
    for (Index row = 0; row < rows.count; ++row) {
      if (tile.outputs == 1) {
        const double factor = tile.slope[row];
        if (factor == 0) continue;
        csr.for_each(rows.ids[row], [=](Index j, double value) { sums[j] += factor * value; });
        continue;
      }
      for (Index k = 0; k < tile.outputs; ++k) tile.scratch[k] = tile.slope[k * tile.pitch + row];
      for_each_vector<double>(tile.outputs, [&](Index first, auto access) {
        const Vec<double> factors = load(tile.scratch + first);
        csr.for_each(rows.ids[row], [&](Index j, double value) {
          double* to = sums + j * tile.outputs + first;
          access.put(to, fma(factors, Vec<double>(value), access.get(to)));
        });
      });
    }
  });
}

THALWEG_FLATTEN inline void sparse_moments(const Features& x, const Selection& rows,
                                           const double* weights, double* pairs) {
  with_csr(x, [=](auto csr) {
    for (Index row = 0; row < rows.count; ++row) {
      csr.prefetch_for(rows, row);
      csr.for_each(rows.ids[row], [=, weight = weights[row]](Index j, double value) {
        pairs[2 * j] += weight * value;
        pairs[2 * j + 1] += weight * value * value;
      });
    }
  });
}

}  // namespace thalweg::THALWEG_TARGET
