// Weighted sums over all rows of a dataset: the primitive under every solver but the mini-batch.
#pragma once

#include "train/problem.hpp"

namespace thalweg {

enum class Curvature : std::uint8_t {
  kNone,
  kShared,    // one block, with the outputs' mean curvature
  kSeparate,  // a block for each output
  kPairs,     // softmax: p[k] * p[l] for each l < k
};

Index curvature_blocks(Curvature curvature, Index outputs);

struct Sums {
  double factor;     // on all of them
  double* loss;      // (outputs)
  double* gradient;  // (outputs, columns + 1), or null
  double* hessian;   // (blocks, columns + 1, columns + 1), or null
  // With a Hessian: `gradient` sums the rows times their curvature, in place of their slope.
  bool of_curvature = false;
};

// The results must start as zeros.
void sum_rows(const Dataset& data, const Task& task, const double* model, Curvature curvature,
              bool single, int threads, const Sums& sums);

}  // namespace thalweg
