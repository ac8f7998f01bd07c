// Compiled once per SIMD target. The table is a constant, so nothing here runs until it is chosen.
#include "kernels/dense.hpp"
#include "kernels/dual.hpp"
#include "kernels/lines.hpp"
#include "kernels/loss.hpp"
#include "kernels/pack.hpp"
#include "kernels/shuffle.hpp"
#include "kernels/sparse.hpp"
#include "kernels/update.hpp"
#include "kernels/vectors.hpp"

namespace thalweg::THALWEG_TARGET {
namespace {

template <class T, class... Loss>
constexpr LossKernel<T> kLossKernels[] = {
    {"softmax", softmax_loss<T>, nullptr, softmax_loss<T>, correct_softmax},
    loss_kernel<Loss, T>()...};

template <class T, class... Rule>
constexpr RuleKernel<T> kRuleKernels[] = {{Rule::kName, Rule::kSlots, Rule::kRests, advance<Rule>,
                                           update<Rule, T>, penalised_update<Rule, T>,
                                           catch_up<Rule, T>}...};

template <class T, class... Loss, class... Rule>
constexpr Kernels<T> kernels_of(List<Loss...> /*losses*/, List<Rule...> /*rules*/) {
  return {.lanes = kLanes<T>,
          .pack = pack<T>,
          .pack_targets = pack_targets<T>,
          .scores = scores<T>,
          .gradient = gradient<T>,
          .gram = gram<T>,
          .moments = moments<T>,
          .softmax = softmax<T>,
          .argmax = argmax<T>,
          .multiply = multiply<T>,
          .add = add<T>,
          .sum_of_squares = sum_of_squares<T>,
          .losses = kLossKernels<T, Loss...>,
          .loss_count = sizeof...(Loss) + 1,
          .rules = kRuleKernels<T, Rule...>,
          .rule_count = sizeof...(Rule)};
}

}  // namespace

extern const KernelTable kTable;
// NOLINTNEXTLINE(bugprone-throwing-static-initialization): constinit cannot throw
constinit const KernelTable kTable = {
    .name = THALWEG_TARGET_NAME,
    .single = kernels_of<float>(Losses{}, Rules{}),
    .twice = kernels_of<double>(Losses{}, Rules{}),
    .lines = {line_dot, add_multiple, sparse_dot, sparse_add_multiple, rotate_lines},
    .sparse = {sparse_scores, sparse_scatter, sparse_moments, record_scores, record_step},
    .add_and_dot = add_and_dot,
    .shuffle = shuffle};

}  // namespace thalweg::THALWEG_TARGET
