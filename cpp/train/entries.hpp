// Plain walks over the entries of X, for work that is not worth a kernel.
#pragma once

#include <vector>

#include "train/problem.hpp"

namespace thalweg {

inline Index position_at(const void* positions, bool wide, Index i) {
  return wide ? static_cast<const std::int64_t*>(positions)[i]
              : static_cast<const std::int32_t*>(positions)[i];
}

// Calls `body(column, value)` for each stored entry of a row.
template <class Body>
void for_each_entry(const Features& x, Index row, const Body& body) {
  if (x.starts == nullptr) {
    with_value_type(x.type, [&]<class Value>(Value /*tag*/) {
      const Value* values = static_cast<const Value*>(x.values) + row * x.row_step;
      for (Index j = 0; j < x.columns; ++j) body(j, static_cast<double>(values[j * x.column_step]));
    });
    return;
  }
  const auto walk = [&](const auto* values, const auto* starts) {
    const auto* indices = static_cast<decltype(starts)>(x.indices);
    for (Index i = starts[row], end = starts[row + 1]; i < end; ++i) {
      body(Index{indices[i]}, double{values[i]});
    }
  };
  const auto with_values = [&](const auto* starts) {
    if (x.is_double()) return walk(static_cast<const double*>(x.values), starts);
    walk(static_cast<const float*>(x.values), starts);
  };
  if (x.wide_indices) return with_values(static_cast<const std::int64_t*>(x.starts));
  with_values(static_cast<const std::int32_t*>(x.starts));
}

inline constexpr const char* kIndexOutOfRange =
    "the sparse matrix X is corrupt: a column index is out of range";

// Throws unless every start and index of a CSR matrix is in bounds.
void check_sparse_bounds(const Features& x, int threads);

// A hash of each row's non-zeros, the same for equal rows however they are stored.
void hash_rows(const Features& x, std::uint64_t seed, int threads, std::uint64_t* hashes);

}  // namespace thalweg
