#include "train/damping.hpp"

#include <array>
#include <numeric>
#include <utility>
#include <vector>

#include "runtime/threads.hpp"
#include "train/entries.hpp"

namespace thalweg {
namespace {

// Σ rate·(x − centre)² over a line of values.
template <class Value>
double line_squares(const Value* x, const double* centre, const double* rates, Index size) {
  // Independent sums, which the compiler may keep in vectors.
  constexpr Index kAbreast = 8;
  std::array<double, kAbreast> sums{};
  const auto term = [&](Index j) {
    const double distance = static_cast<double>(x[j]) - centre[j];
    return rates[j] * distance * distance;
  };
  Index j = 0;
  for (; j + kAbreast <= size; j += kAbreast) {
    for (Index lane = 0; lane < kAbreast; ++lane) sums[lane] += term(j + lane);
  }
  double rest = 0;
  for (; j < size; ++j) rest += term(j);
  return rest + std::reduce(sums.begin(), sums.end());
}

// The same over a row of X.
class RowSquares {
 public:
  RowSquares(const Dataset& data, const double* centre, const double* rates)
      : x_(data.x), sparse_(data.sparse()), centre_(centre), rates_(rates) {
    if (sparse_ && centre == nullptr) return;
    line_.resize(x_.columns);
    if (centre == nullptr) {
      zeros_.resize(x_.columns);
      centre_ = zeros_.data();
    }
    for (Index j = 0; sparse_ && j < x_.columns; ++j) {
      if (centre_[j] != 0) centred_.push_back(j);
    }
  }

  double operator()(Index row) { return sparse_ ? of_sparse(row) : of_dense(row); }

 private:
  double of_dense(Index row) {
    double sum = 0;
    if (x_.column_step == 1) {
      with_value_type(x_.type, [&]<class Value>(Value /*tag*/) {
        const Value* line = static_cast<const Value*>(x_.values) + row * x_.row_step;
        sum = line_squares(line, centre_, rates_, x_.columns);
      });
      return sum;
    }
    for_each_entry(x_, row, [line = line_.data()](Index j, double value) { line[j] = value; });
    return line_squares(line_.data(), centre_, rates_, x_.columns);
  }

  double of_sparse(Index row) {
    double sum = 0;
    for_each_entry(x_, row, [&](Index j, double value) {
      if (centre_ == nullptr || centre_[j] == 0) {
        sum += rates_[j] * value * value;
      } else {
        line_[j] += value;
      }
    });
    // A centred column counts where the row lacks it too.
    for (const Index j : centred_) {
      const double distance = std::exchange(line_[j], 0) - centre_[j];
      sum += rates_[j] * distance * distance;
    }
    return sum;
  }

  const Features& x_;
  bool sparse_;
  const double* centre_;
  const double* rates_;
  std::vector<double> line_;
  std::vector<double> zeros_;
  std::vector<Index> centred_;
};

}  // namespace

double damp_rows(const Dataset& data, const double* centre, const double* rates, double* weights) {
  RowSquares squares(data, centre, rates);
  const Index row_cost = data.entries_per_row();
  double before = 0;
  double after = 0;
  run_together(1, [&](Member& member) {
    for (Index position = 0; position < data.rows; ++position) {
      const Index row = data.row_at(position);
      const double weight = data.y.weights != nullptr ? data.y.weights[row] : 1;
      const double leverage = weight * (squares(row) + rates[data.x.columns]);
      weights[row] = leverage > 1 ? weight / leverage : weight;
      before += weight;
      after += weights[row];
      member.spend(row_cost);
    }
  });
  return after / before;
}

}  // namespace thalweg
