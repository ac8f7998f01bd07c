// Copies of some of X's columns, each contiguous, as coordinate descent needs them.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "runtime/target.hpp"
#include "train/problem.hpp"

namespace thalweg {

// Dense if it has no `rows`. A sparse column's rows ascend, and none is repeated.
struct Column {
  double* values = nullptr;
  RowId* rows = nullptr;
  Index count = 0;

  [[nodiscard]] bool dense() const { return rows == nullptr; }

  [[nodiscard]] double dot(const double* line, const LineKernels& lines) const {
    if (dense()) return lines.dot(values, line, count);
    return lines.sparse_dot(values, rows, line, count);
  }

  void add_to(double* line, double factor, const LineKernels& lines) const {
    if (dense()) {
      lines.add_multiple(line, factor, values, count);
    } else {
      lines.sparse_add_multiple(line, factor, values, rows, count);
    }
  }
};

// Memory that is about to be overwritten, and starts on a cache line.
template <class T>
class Scratch {
 public:
  // The contents are lost if it grows.
  T* reserve(Index size) {
    if (size > capacity_) {
      buffer_ = {};
      buffer_ = Buffer<T>(capacity_ = size + size / 2);
    }
    return buffer_.data();
  }

 private:
  Buffer<T> buffer_;
  Index capacity_ = -1;
};

// A column is copied when it is first asked for, and then kept. Dense copies are centred.
class ColumnStore {
 public:
  ColumnStore(const Dataset& data, const double* centre);

  // Copies those of the columns that are not here yet.
  void gather(std::span<const Index> columns, int threads);

  // The intercept's column follows X's.
  [[nodiscard]] const Column& operator[](Index j) const { return columns_[slots_[j]]; }

  // What is still to be subtracted from a column's values.
  [[nodiscard]] double centre_left(Index j) const { return (*this)[j].dense() ? 0 : centre_of(j); }

 private:
  [[nodiscard]] double centre_of(Index j) const { return centre_ != nullptr ? centre_[j] : 0; }
  double* allocate(Index size) { return values_.emplace_back(size).data(); }

  template <class Value>
  void gather_dense(std::span<const Index> fresh, int threads);
  template <class Value, class Position>
  void gather_sparse(std::span<const Index> fresh, int threads);
  void finish_sparse(std::span<const Index> fresh, int threads);

  const Dataset& data_;
  const double* centre_;
  std::vector<std::int32_t> slots_;  // into `columns_`; negative if absent
  std::vector<Column> columns_;
  std::vector<Buffer<double>> values_;
  std::vector<Buffer<RowId>> rows_;
  // For each share of the rows of a sparse X, the entries of each column.
  std::vector<std::vector<std::uint32_t>> counts_;
};

}  // namespace thalweg
