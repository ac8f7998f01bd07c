// Gathers rows into a tile, centred, padded and in the working precision, or only lists where they
// are. Later rows are prefetched meanwhile.
#pragma once

#include "core/kernel_table.hpp"
#include "kernels/sparse.hpp"
#include "simd/widen.hpp"

namespace thalweg::THALWEG_TARGET {

template <class T, class Source>
THALWEG_FLATTEN void pack_rows(const Features x, const Selection rows, const T* centre,
                               const Tile<T> tile) {
  const auto* values = static_cast<const Source*>(x.values);
  const Index whole = x.columns - x.columns % kLanes<T>;
  constexpr Index kPerLine = kCacheLine / sizeof(Source);
  for (Index row = 0; row < rows.count; ++row) {
    const Source* from = values + rows.ids[row] * x.row_step;
    const Source* later = values + rows.ids[row + rows.ahead] * x.row_step;
    T* to = tile.x + row * tile.stride;
    const auto copy = [&](Index j) { store(to + j, widen<T>(from + j) - load(centre + j)); };
    Index j = 0;
    for (; j + kPerLine <= x.columns; j += kPerLine) {
      prefetch(later + j);
      unrolled<kPerLine / kLanes<T>>([&](Index v) { copy(j + v * kLanes<T>); });
    }
    if (j < x.columns) {
      prefetch(later + j);
      for (; j < whole; j += kLanes<T>) copy(j);
      if (j < x.columns) store(to + j, widen_first<T>(from + j, x.columns - j) - load(centre + j));
    }
    prefetch(later + x.columns - 1);
  }
}

// A vector's worth of neighbouring rows of a column-major matrix, by transposing squares.
template <class T, class Source>
THALWEG_FLATTEN void pack_run(const Source* from, const Source* later, const Features& x,
                              const T* centre, T* to, Index stride) {
  for (Index j = 0; j < x.columns; j += kLanes<T>) {
    Vec<T> square[kLanes<T>];
    unrolled<kLanes<T>>([&](Index i) {
      const Index offset = (j + i) * x.column_step;
      square[i] = Vec<T>(0);
      if (j + i < x.columns) {
        prefetch(later + offset);
        square[i] = widen<T>(from + offset);
      }
    });
    transpose<T>(square);
    const Vec<T> shift = load(centre + j);
    unrolled<kLanes<T>>([&](Index i) { store(to + i * stride + j, square[i] - shift); });
  }
}

template <class T, class Source>
void pack_strided(const Features x, const Selection rows, const T* centre, const Tile<T> tile) {
  const auto* values = static_cast<const Source*>(x.values);
  const auto starts_run = [&](Index row) {
    if (x.row_step != 1 || row + kLanes<T> > rows.count) return false;
    RowId jumps = 0;
    for (RowId i = 1; i < kLanes<T>; ++i) jumps |= rows.ids[row + i] - rows.ids[row] - i;
    return jumps == 0;
  };
  for (Index row = 0; row < rows.count;) {
    const Source* from = values + rows.ids[row] * x.row_step;
    T* to = tile.x + row * tile.stride;
    if (starts_run(row)) {
      pack_run(from, values + rows.ids[row + rows.ahead], x, centre, to, tile.stride);
      row += kLanes<T>;
    } else {
      for (Index j = 0; j < x.columns; ++j) {
        to[j] = static_cast<T>(from[j * x.column_step]) - centre[j];
      }
      ++row;
    }
  }
}

template <class T>
THALWEG_FLATTEN void pack_sparse(const Features& x, const Selection rows, const T* centre,
                                 const Tile<T> tile) {
  with_csr(x, [&](auto csr) {
    for (Index row = 0; row < rows.count; ++row) {
      T* to = tile.x + row * tile.stride;
      csr.prefetch_for(rows, row);
      for (Index j = 0; j < x.columns; j += kLanes<T>) store(to + j, -load(centre + j));
      csr.for_each(rows.ids[row], [=](Index j, double value) { to[j] += static_cast<T>(value); });
    }
  });
}

template <class T>
void list_rows(const Features& x, const Selection rows, RowList<T>& list) {
  const auto* values = static_cast<const char*>(x.values);
  const Index step = x.row_step * x.value_bytes();
  Index row = 0;
  for (; row < rows.count; ++row) {
    list.now[row] = values + rows.ids[row] * step;
    list.later[row] = values + rows.ids[row + rows.ahead] * step;
  }
  for (; row % 4 != 0; ++row) list.now[row] = list.later[row] = list.now[0];
}

template <class T>
void pack(const Features& x, const Selection& rows, const T* centre, const Tile<T>& tile) {
  if (tile.x == nullptr) return list_rows(x, rows, *tile.list);
  if (x.starts != nullptr) return pack_sparse(x, rows, centre, tile);
  with_value_type(x.type, [&]<class Source>(Source /*tag*/) {
    // Callers never ask for a precision that loses digits.
    if constexpr (std::is_same_v<T, double> || kFitsFloat<Source>) {
      (x.column_step == 1 ? pack_rows<T, Source> : pack_strided<T, Source>)(x, rows, centre, tile);
    }
  });
}

template <class Source, class T, class Convert>
THALWEG_INLINE void gather(const Source* from, Index step, const Selection rows, T* to,
                           const Convert& convert) {
  if (rows.consecutive && step == 1) {
    from += rows.ids[0];
    for (Index row = 0; row < rows.count; ++row) to[row] = static_cast<T>(convert(from[row]));
    return;
  }
  for (Index row = 0; row < rows.count; ++row) {
    prefetch(from + rows.ids[row + rows.ahead] * step);
    to[row] = static_cast<T>(convert(from[rows.ids[row] * step]));
  }
}

template <class T>
inline constexpr T kOnes[] = {1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1};

template <class T>
THALWEG_FLATTEN void pack_targets(const Targets& y, const Selection& rows, const double* shift,
                                  const double* gain, const Tile<T>& tile) {
  const auto same = [](auto value) { return value; };
  const auto numbers = [&](const auto* values) {
    for (Index output = 0; output < y.columns; ++output) {
      gather(values + output, y.columns, rows, tile.target + output * tile.pitch,
             [shift = shift[output], gain = gain[output]](double value) {
               return (value - shift) * gain;
             });
    }
  };
  if (y.type == TargetType::kLabel8) {
    gather(static_cast<const std::uint8_t*>(y.values), 1, rows, tile.target, same);
  } else if (y.type == TargetType::kLabel32) {
    gather(static_cast<const std::int32_t*>(y.values), 1, rows, tile.target, same);
  } else if (y.type == TargetType::kFloat) {
    numbers(static_cast<const float*>(y.values));
  } else if (y.type == TargetType::kDouble) {
    numbers(static_cast<const double*>(y.values));
  }
  for_each_vector<T>(
      rows.count, [&](Index row, auto access) { store(tile.weight + row, access.get(kOnes<T>)); });
  if (y.weights != nullptr) gather(y.weights, 1, rows, tile.weight, same);
}

}  // namespace thalweg::THALWEG_TARGET
