#include "train/elimination.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <utility>

#include "runtime/target.hpp"
#include "train/buffer.hpp"

namespace thalweg {
namespace {

// Once a variable meets one in this many of the others, a dense factorisation is faster.
constexpr Index kDenseShare = 5;
constexpr Index kWordBits = 64;

// The neighbours of each variable, itself included, as a line of bits.
class Graph {
 public:
  explicit Graph(const SparseRows& pattern)
      : degrees(pattern.count),
        words_(divide_up(pattern.count, kWordBits)),
        bits_(pattern.count * words_) {
    for (Index j = 0; j < pattern.count; ++j) {
      join(j, j / kWordBits, bit(j));
      for (Index k = pattern.starts[j]; k < pattern.starts[j + 1]; ++k) {
        const Index other = pattern.indices[k];
        join(j, other / kWordBits, bit(other));
        join(other, j / kWordBits, bit(j));
      }
    }
  }

  // Joins the neighbours of j to each other, and appends them to `found`. Returns the work done.
  Index eliminate(Index j, std::vector<RowId>& found) {
    const std::uint64_t* own = &bits_[j * words_];
    const Index first = std::ssize(found);
    std::vector<Index> used;
    for (Index word = 0; word < words_; ++word) {
      if (own[word] != 0) used.push_back(word);
      for (std::uint64_t rest = own[word]; rest != 0; rest &= rest - 1) {
        const Index other = word * kWordBits + std::countr_zero(rest);
        if (other != j) found.push_back(static_cast<RowId>(other));
      }
    }
    for (Index k = first; k < std::ssize(found); ++k) {
      const Index other = found[k];
      for (const Index word : used) join(other, word, own[word]);
      bits_[other * words_ + j / kWordBits] &= ~bit(j);
      --degrees[other];
    }
    degrees[j] = kGone;
    return std::ssize(degrees) + (std::ssize(found) - first) * std::ssize(used);
  }

  static constexpr std::int32_t kGone = std::numeric_limits<std::int32_t>::max();
  std::vector<std::int32_t> degrees;

 private:
  static std::uint64_t bit(Index j) { return std::uint64_t{1} << (j % kWordBits); }

  void join(Index j, Index word, std::uint64_t others) {
    const std::uint64_t fresh = others & ~bits_[j * words_ + word];
    if (fresh == 0) return;
    bits_[j * words_ + word] |= fresh;
    degrees[j] += std::popcount(fresh);
  }

  Index words_;
  Buffer<std::uint64_t> bits_;
};

}  // namespace

Elimination::Elimination(const SparseRows& pattern, Member& member)
    : position_(pattern.count), uses_(pattern.count) {
  choose_order(pattern, member);
  for (Index p = 0; p < size(); ++p) position_[order_[p]] = static_cast<RowId>(p);
  for (RowId& row : rows_) row = position_[row];
  for (Index p = 0; p < eliminated(); ++p) {
    std::sort(rows_.begin() + starts_[p], rows_.begin() + starts_[p + 1]);
    for (Index k = starts_[p]; k < starts_[p + 1]; ++k) uses_[rows_[k]].push_back({k, p});
  }
  values_.resize(rows_.size());
  pivots_.resize(eliminated());
}

void Elimination::choose_order(const SparseRows& pattern, Member& member) {
  Graph graph(pattern);
  for (Index remaining = pattern.count; remaining > 0; --remaining) {
    const auto least = std::ranges::min_element(graph.degrees);
    if (kDenseShare * *least > remaining) break;
    order_.push_back(least - graph.degrees.begin());
    member.spend(graph.eliminate(order_.back(), rows_));
    starts_.push_back(std::ssize(rows_));
  }
  for (Index j = 0; j < pattern.count; ++j) {
    if (graph.degrees[j] != Graph::kGone) order_.push_back(j);
  }
}

bool Elimination::factor(const SparseRows& matrix, const double* diagonal, double* rest,
                         Member& member) {
  const LineKernels& lines = kernel_table().lines;
  std::vector<double> line(size());
  for (Index p = 0; p < size(); ++p) {
    const Index j = order_[p];
    // Entries before p are never read again.
    for (Index k = matrix.starts[j]; k < matrix.starts[j + 1]; ++k) {
      line[position_[matrix.indices[k]]] += matrix.values[k];
    }
    line[p] += diagonal[j];
    for (const auto [entry, column] : uses_[p]) {
      const Index count = starts_[column + 1] - entry;
      lines.sparse_add_multiple(line.data(), -values_[entry], &values_[entry], &rows_[entry],
                                count);
      member.spend(count);
    }
    if (p >= eliminated()) {
      double* row = rest + (p - eliminated()) * left();
      for (Index l = p; l < size(); ++l) row[l - eliminated()] += std::exchange(line[l], 0.0);
      continue;
    }
    if (!(line[p] > 0)) return false;
    pivots_[p] = std::sqrt(line[p]);
    for (Index k = starts_[p]; k < starts_[p + 1]; ++k) {
      values_[k] = std::exchange(line[rows_[k]], 0.0) / pivots_[p];
    }
  }
  return true;
}

void Elimination::forward(const double* vector, double* ordered) const {
  const LineKernels& lines = kernel_table().lines;
  for (Index p = 0; p < size(); ++p) ordered[p] = vector[order_[p]];
  for (Index p = 0; p < eliminated(); ++p) {
    ordered[p] /= pivots_[p];
    lines.sparse_add_multiple(ordered, -ordered[p], values_.data() + starts_[p],
                              rows_.data() + starts_[p], starts_[p + 1] - starts_[p]);
  }
}

void Elimination::backward(double* ordered, double* solution) const {
  const LineKernels& lines = kernel_table().lines;
  for (Index p = eliminated() - 1; p >= 0; --p) {
    ordered[p] -= lines.sparse_dot(values_.data() + starts_[p], rows_.data() + starts_[p], ordered,
                                   starts_[p + 1] - starts_[p]);
    ordered[p] /= pivots_[p];
  }
  for (Index p = 0; p < size(); ++p) solution[order_[p]] = ordered[p];
}

}  // namespace thalweg
