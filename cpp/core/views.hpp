// Borrowed views of the caller's data.
#pragma once

#include <cstdint>

#include "core/values.hpp"

namespace thalweg {

using Index = std::int64_t;
using RowId = std::uint32_t;

inline constexpr Index kCacheLine = 64;
// With more outputs, scores and gradients are matrix products, and arithmetic outweighs memory.
inline constexpr Index kFewOutputs = 3;
inline constexpr Index kScratchPerRow = 64;  // numbers of `Tile::scratch` for each row of the pitch

// A dense matrix with any strides, or a CSR matrix when `starts` is set.
struct Features {
  const void* values = nullptr;
  ValueType type = ValueType::kDouble;
  Index rows = 0;
  Index columns = 0;
  Index row_step = 0;  // in elements
  Index column_step = 1;
  const void* starts = nullptr;
  const void* indices = nullptr;
  bool wide_indices = false;
  Index entries = 0;  // stored values

  [[nodiscard]] THALWEG_ALWAYS_INLINE bool is_double() const { return type == ValueType::kDouble; }

  [[nodiscard]] THALWEG_ALWAYS_INLINE Index value_bytes() const {
    return with_value_type(type, [](auto value) { return Index{sizeof value}; });
  }
};

enum class TargetType : std::uint8_t { kNone, kLabel8, kLabel32, kFloat, kDouble };

// Class codes, or a C-ordered matrix of regression targets.
struct Targets {
  const void* values = nullptr;
  TargetType type = TargetType::kNone;
  Index columns = 1;
  const double* weights = nullptr;
};

// The rows of one tile. `ids[count + ahead - 1]` is readable, for prefetching.
struct Selection {
  const RowId* ids;
  Index count;
  Index ahead;
  bool consecutive = false;  // so the processor prefetches by itself
};

inline constexpr Index kMostTileRows = 128;

// Where the dot-product kernels find a tile's rows, and the rows to prefetch meanwhile. Both lists
// are filled up to a multiple of four.
template <class T>
struct RowList {
  const void* now[kMostTileRows];
  const void* later[kMostTileRows];
  const T* centre;  // still to be subtracted
  ValueType type;
  bool single_sweep;  // no gradient follows, so the scores do all the prefetching
};

// A few rows on their way through the stages of a step. Every buffer is padded to whole vectors,
// and those with a line per output hold it at `output * pitch`.
template <class T>
struct Tile {
  Index rows;
  Index columns;
  Index outputs;
  Index stride;  // between rows of x
  Index pitch;
  bool labelled;       // `target` is one line of class codes
  bool has_intercept;  // false for a part of the columns that leaves it to another
  RowList<T>* list;
  T* x;  // packed rows; null if the list points into X itself
  T* scratch;
  T* target;
  T* weight;  // zero past `rows`
  T* score;
  T* slope;
  T* curvature;
};

// c = a·b, or c += a·b. The rows of b and c are whole vectors; a has any strides.
template <class T>
struct Product {
  const T* a;
  Index a_row_step;
  Index a_depth_step;
  const T* b;
  Index b_step;
  T* c;
  Index c_step;
  Index depth;
  bool add;
};

// A keyed bijection of [0, size); see kernels/shuffle.hpp.
struct Shuffle {
  static constexpr int kRounds = 6;
  std::uint32_t size;
  std::uint32_t low_bits;
  std::uint32_t high_range;
  std::uint32_t keys[kRounds];
};

}  // namespace thalweg
