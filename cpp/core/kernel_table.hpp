// All that the rest of the core sees of a SIMD target.
#pragma once

#include "core/settings.hpp"
#include "core/views.hpp"

namespace thalweg {

template <class T>
struct LossKernel {
  const char* name;
  // Fills `slope` and `curvature`, and adds each output's weighted loss to `sums`.
  void (*on_tile)(const Tile<T>& tile, const double* parameters, double* sums);
  // Writes values or slopes, and tells if the input was finite. Null if outputs are coupled.
  bool (*on_arrays)(const T* target, const T* score, double parameter, Index size, bool slope,
                    T* result);
  // As `on_tile`, but `curvature` vanishes at the edge of the conjugate's domain.
  void (*with_barrier)(const Tile<T>& tile, const double* parameters, double* sums);
  // Fills `slope` with `curvature` times `moves`, and adds what that change of the slopes costs the
  // duality gap to `sums`. Null for a loss with a kink.
  void (*correct)(const Tile<double>& tile, const double* parameters, const double* curvature,
                  const double* moves, double* sums);
};

template <class T>
struct RuleKernel {
  const char* name;
  int slots;
  bool rests;  // a zero gradient changes neither weight nor state
  void (*advance)(const Hyper& hyper, double lr, Clock& clock, Step<double>& step);
  void (*update)(const Parameters<T>& parameters, const T* gradient, const Step<double>& step);
  void (*penalised_update)(const Parameters<T>& parameters, const T* gradient,
                           const Penalty<T>& penalty, const Step<double>& step);
  // Applies the penalty of `skipped[i]` steps in which weight i had no gradient.
  void (*catch_up)(const Parameters<T>& parameters, const T* skipped, const Penalty<T>& penalty,
                   const Step<double>& step);
};

template <class T>
struct Kernels {
  Index lanes;
  void (*pack)(const Features& x, const Selection& rows, const T* centre, const Tile<T>& tile);
  void (*pack_targets)(const Targets& y, const Selection& rows, const double* shift,
                       const double* gain, const Tile<T>& tile);
  // `model` and `gradient` have a padded line of `step` numbers per output.
  void (*scores)(const Tile<T>& tile, const T* model, Index step);
  void (*gradient)(const Tile<T>& tile, const T* slope, Index outputs, T* gradient, Index step,
                   bool add);
  // Adds the lower triangle of xᵀ·diag(curvature)·x to `gram`, for one of `parts` shares of rows.
  void (*gram)(const Tile<T>& tile, const T* curvature, T* gram, Index step, Index part,
               Index parts);
  // Adds to three lines: sums and squares that are weighted by `slope`, and the largest magnitudes.
  void (*moments)(const Tile<T>& tile, T* lines, Index step);
  // Turns `score` into probabilities, left in `curvature`.
  void (*softmax)(const Tile<T>& tile);
  // Leaves the output with the highest score in the first line of `slope`.
  void (*argmax)(const Tile<T>& tile);
  void (*multiply)(const Product<T>& product, Index rows, Index vectors);
  void (*add)(T* sum, const T* first, const T* second, Index size);
  // Summed in double, so that single precision neither overflows nor drifts.
  double (*sum_of_squares)(const T* values, Index size);
  const LossKernel<T>* losses;
  Index loss_count;
  const RuleKernel<T>* rules;
  Index rule_count;
};

// Sparse models are double, with the outputs of one column side by side.
struct SparseKernels {
  void (*scores)(const Features& x, const Selection& rows, const double* weights,
                 const Tile<double>& tile);
  // Adds xᵀ·slope.
  void (*scatter)(const Features& x, const Selection& rows, const Tile<double>& tile, double* sums);
  // Adds to a pair for each column: the weighted sum of its entries, and that of their squares.
  void (*moments)(const Features& x, const Selection& rows, const double* weights, double* pairs);
  // A column's record has its outputs' weights and then its step. `leverage` gets each row's sum of
  // step·(x − centre)². `centre` may be null, and the scores leave it out.
  void (*record_scores)(const Features& x, const Selection& rows, const double* records,
                        const double* centre, const Tile<double>& tile, double* leverage);
  // Adds step·xᵀ·slope to the weights.
  void (*record_step)(const Features& x, const Selection& rows, const Tile<double>& tile,
                      double* records);
};

// Arithmetic on one or two short lines of numbers, for coordinate descent and its factors.
struct LineKernels {
  double (*dot)(const double* first, const double* second, Index size);
  void (*add_multiple)(double* target, double factor, const double* addend, Index size);
  // The same with a sparse vector, none of whose `rows` is repeated.
  double (*sparse_dot)(const double* values, const RowId* rows, const double* line, Index size);
  void (*sparse_add_multiple)(double* line, double factor, const double* values, const RowId* rows,
                              Index size);
  // A Givens rotation: first gets cosine·first + sine·second.
  void (*rotate)(double* first, double* second, double cosine, double sine, Index size);
};

struct KernelTable {
  const char* name;
  Kernels<float> single;
  Kernels<double> twice;
  LineKernels lines;
  SparseKernels sparse;
  double (*add_and_dot)(double* target, double factor, const double* addend, const double* other,
                        Index size);
  void (*shuffle)(const Shuffle& shuffle, RowId* positions, Index count);
};

}  // namespace thalweg
