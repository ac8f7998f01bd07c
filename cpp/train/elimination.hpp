// The sparse part of a Cholesky factorisation, which leaves a smaller dense matrix.
#pragma once

#include <cstdint>
#include <vector>

#include "runtime/threads.hpp"
#include "train/sparse_rows.hpp"

namespace thalweg {

class Elimination {
 public:
  // Takes the variables of a symmetric matrix by minimum degree, until the rest is nearly dense.
  // Only the places of the entries are read.
  Elimination(const SparseRows& pattern, Member& member);

  [[nodiscard]] Index size() const { return std::ssize(order_); }
  // The number of variables that are not eliminated.
  [[nodiscard]] Index left() const { return size() - eliminated(); }

  // For a matrix with no entry outside the pattern, plus a diagonal. Adds the upper triangle of the
  // Schur complement to `rest`, whose side is `left()`. Returns false if a pivot is not positive.
  bool factor(const SparseRows& matrix, const double* diagonal, double* rest, Member& member);

  // Writes a vector in the order of elimination, with the right side for the rest at its end.
  void forward(const double* vector, double* ordered) const;
  // Completes the solution, once that end has been solved for. `ordered` is overwritten.
  void backward(double* ordered, double* solution) const;

 private:
  struct Use {
    Index entry;
    Index column;
  };

  [[nodiscard]] Index eliminated() const { return std::ssize(starts_) - 1; }
  void choose_order(const SparseRows& pattern, Member& member);

  std::vector<Index> order_;
  std::vector<RowId> position_;
  // The factor's columns below the diagonal, by ascending position.
  std::vector<Index> starts_{0};
  std::vector<RowId> rows_;
  std::vector<double> values_;
  std::vector<double> pivots_;
  // The entries in each row of the factor.
  std::vector<std::vector<Use>> uses_;
};

}  // namespace thalweg
