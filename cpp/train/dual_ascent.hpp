// Coordinate ascent on the dual of Σ terms + l2/2 ‖w‖² + l1 ‖w‖₁, for sparse rows.
#pragma once

#include <cstdint>

#include "train/sparse_rows.hpp"

namespace thalweg {

// The weights of a few dense columns, in coordinates in which a term's step moves them by its line.
// See `HeavyColumns` in _solvers/piecewise/heavy.py.
struct Block {
  Index width;
  const double* lines;  // one for each active term
  // The share of a sweep's move that is made again when the anchor moves up.
  const double* carry;
  // An L1 strength is one more term, with one of these lines and slopes.
  Index kinks;
  const double* kink_lines;
  double* kink_slopes;
  double* anchor;
  double* weights;
};

// Term i belongs to row i % rows.count. See `Terms` in _solvers/piecewise/terms.py.
struct DualProblem {
  SparseRows rows;
  const double* squares;  // of the rows' norms
  const double* target;
  const double* lower;
  const double* upper;
  const double* gamma;  // may be null
  double l2;
  double l1;
};

struct DualPoint {
  double* slopes;
  double* sums;  // Xᵀ·slopes
  Block block;
};

void squared_norms(const SparseRows& rows, double* squares);

// Sweeps the `active` terms in random orders, until their share of the duality gap is below `gap`
// or `budget` entries have been read. Returns the number read.
Index ascend_dual(const DualProblem& problem, const std::int64_t* active, Index count, double gap,
                  Index budget, std::uint64_t seed, DualPoint& point);

}  // namespace thalweg
