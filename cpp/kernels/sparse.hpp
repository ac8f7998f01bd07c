// Scores and gradients straight from CSR rows. Entries may be unsorted or repeated.
#pragma once

#include "core/kernel_table.hpp"
#include "simd/vector.hpp"

namespace thalweg::THALWEG_TARGET {

// Entries in the time that memory takes to answer.
inline constexpr Index kSumsAhead = 64;

template <class Value, class Position>
struct Csr {
  const Value* values;
  const Position* starts;
  const Position* indices;
  Index entries;

  template <class Body>
  THALWEG_INLINE void for_each(RowId row, const Body& body) const {
    const Index end = starts[row + Index{1}];
    for (Index entry = starts[row]; entry < end; ++entry) body(indices[entry], values[entry]);
  }

  // The same, and passes a lane from 0 to 3, so that sums can be kept apart.
  template <class Body>
  THALWEG_INLINE void for_each_unrolled(RowId row, const Body& body) const {
    const Index end = starts[row + Index{1}];
    Index entry = starts[row];
    for (; entry + 4 <= end; entry += 4) {
      unrolled<4>([&](Index i) { body(indices[entry + i], values[entry + i], i); });
    }
    for (; entry < end; ++entry) body(indices[entry], values[entry], 0);
  }

  // As `for_each`, and prefetches the sums, `step` apart, of entries that are stored a little
  // later.
  template <class Body>
  THALWEG_INLINE void for_each_ahead(const Selection& rows, Index position, const double* sums,
                                     Index step, const Body& body) const {
    const RowId row = rows.ids[position];
    if (!rows.consecutive) return for_each(row, body);
    const Index end = starts[row + Index{1}];
    const Index ahead = smaller(kSumsAhead, entries - end);
    for (Index entry = starts[row]; entry < end; ++entry) {
      prefetch(sums + indices[entry + ahead] * step);
      body(indices[entry], values[entry]);
    }
  }

  THALWEG_INLINE double dot(RowId row, const double* weights) const {
    double sums[4] = {};
    for_each_unrolled(row, [&](Index j, double x, Index lane) { sums[lane] += x * weights[j]; });
    return (sums[0] + sums[1]) + (sums[2] + sums[3]);
  }

  // Two stages, since a row's entries cannot be found before its start is known.
  THALWEG_INLINE void prefetch_for(const Selection& rows, Index row) const {
    if (rows.consecutive) return;
    prefetch(starts + rows.ids[row + rows.ahead]);
    const RowId soon = rows.ids[row + rows.ahead / 4];
    const Index end = smaller(starts[soon + Index{1}], starts[soon] + 128);
    const auto prefetch_lines = [&](const auto* array) {
      constexpr Index kPerLine = kCacheLine / sizeof *array;
      for (Index entry = starts[soon]; entry < end + kPerLine - 1; entry += kPerLine) {
        prefetch(array + entry);
      }
    };
    prefetch_lines(indices);
    prefetch_lines(values);
  }
};

template <class Body>
THALWEG_INLINE void with_csr(const Features& x, const Body& body) {
  const auto typed = [&]<class Value, class Position>(Value /*tag*/, Position /*tag*/) {
    body(Csr<Value, Position>{static_cast<const Value*>(x.values),
                              static_cast<const Position*>(x.starts),
                              static_cast<const Position*>(x.indices), x.entries});
  };
  if (x.is_double()) {
    x.wide_indices ? typed(0.0, std::int64_t{}) : typed(0.0, std::int32_t{});
  } else {
    x.wide_indices ? typed(0.0F, std::int64_t{}) : typed(0.0F, std::int32_t{});
  }
}

// One row's scores for several outputs, whose weights lie `step` apart from column to column.
template <class Rows>
THALWEG_INLINE void score_outputs(const Rows& csr, RowId id, Index row, const double* weights,
                                  Index step, const Tile<double>& tile) {
  for_each_vector<double>(tile.outputs, [&](Index first, auto access) {
    Vec<double> sum(0);
    csr.for_each(id, [&](Index j, double value) {
      sum = fma(Vec<double>(value), access.get(weights + j * step + first), sum);
    });
    store(tile.scratch + first, sum);
  });
  for (Index k = 0; k < tile.outputs; ++k) tile.score[k * tile.pitch + row] = tile.scratch[k];
}

// Adds the rows times their slopes. `Stepped` sums are records, which end with a factor.
template <bool Stepped, class Rows>
THALWEG_INLINE void scatter_row(const Rows& csr, const Selection& rows, Index row,
                                const Tile<double>& tile, double* sums) {
  const RowId id = rows.ids[row];
  if (tile.outputs == 1) {
    const double factor = tile.slope[row];
    if (factor == 0) return;
    if constexpr (Stepped) {
      csr.for_each_unrolled(id, [=](Index j, double x, Index /*lane*/) {
        sums[2 * j] += factor * x * sums[2 * j + 1];
      });
    } else {
      csr.for_each_ahead(rows, row, sums, 1, [=](Index j, double x) { sums[j] += factor * x; });
    }
    return;
  }
  for (Index k = 0; k < tile.outputs; ++k) tile.scratch[k] = tile.slope[k * tile.pitch + row];
  for_each_vector<double>(tile.outputs, [&](Index first, auto access) {
    const Vec<double> factors = load(tile.scratch + first);
    csr.for_each(id, [&](Index j, double value) {
      double* record = sums + j * (tile.outputs + Index{Stepped});
      if constexpr (Stepped) value *= record[tile.outputs];
      access.put(record + first, fma(factors, Vec<double>(value), access.get(record + first)));
    });
  });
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
      } else {
        score_outputs(csr, rows.ids[row], row, weights, tile.outputs, tile);
      }
    }
  });
}

THALWEG_FLATTEN inline void sparse_scatter(const Features& x, const Selection& selection,
                                           const Tile<double>& view, double* sums) {
  const Selection rows = selection;
  const Tile<double> tile = view;
  with_csr(x, [=](auto csr) {
    for (Index row = 0; row < rows.count; ++row) {
      scatter_row<false>(csr, rows, row, tile, sums);
    }
  });
}

THALWEG_FLATTEN inline void record_scores(const Features& x, const Selection& selection,
                                          const double* records, const double* centre,
                                          const Tile<double>& view, double* leverage) {
  const Selection rows = selection;
  const Tile<double> tile = view;
  const Index step = tile.outputs + 1;
  with_csr(x, [=](auto csr) {
    for (Index row = 0; row < rows.count; ++row) {
      const RowId id = rows.ids[row];
      double sum = 0;
      csr.prefetch_for(rows, row);
      if (tile.outputs == 1) {
        double score = 0;
        csr.for_each(id, [&](Index j, double value) {
          const double distance = centre == nullptr ? value : value - centre[j];
          score += value * records[2 * j];
          sum += distance * distance * records[2 * j + 1];
        });
        tile.score[row] = score;
      } else {
        score_outputs(csr, id, row, records, step, tile);
        csr.for_each(id, [&](Index j, double value) {
          if (centre != nullptr) value -= centre[j];
          sum += value * value * records[j * step + tile.outputs];
        });
      }
      leverage[row] = sum;
    }
  });
}

THALWEG_FLATTEN inline void record_step(const Features& x, const Selection& selection,
                                        const Tile<double>& view, double* records) {
  const Selection rows = selection;
  const Tile<double> tile = view;
  with_csr(x, [=](auto csr) {
    for (Index row = 0; row < rows.count; ++row) {
      // This batch's records are in the cache by now, so the next one's can be on their way.
      const RowId next = rows.ids[row + rows.count];
      if (tile.outputs == 1) {
        csr.for_each_unrolled(
            next, [=](Index j, double /*x*/, Index /*lane*/) { prefetch(records + 2 * j); });
      }
      scatter_row<true>(csr, rows, row, tile, records);
    }
  });
}

THALWEG_FLATTEN inline void sparse_moments(const Features& x, const Selection& rows,
                                           const double* weights, double* pairs) {
  with_csr(x, [=](auto csr) {
    for (Index row = 0; row < rows.count; ++row) {
      csr.prefetch_for(rows, row);
      csr.for_each_ahead(rows, row, pairs, 2, [=, weight = weights[row]](Index j, double value) {
        pairs[2 * j] += weight * value;
        pairs[2 * j + 1] += weight * value * value;
      });
    }
  });
}

}  // namespace thalweg::THALWEG_TARGET
