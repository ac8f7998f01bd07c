// One fused pass over weights, gradient and state, for any rule.
#pragma once

#include "core/kernel_table.hpp"
#include "formulas/penalties.hpp"
#include "formulas/rules.hpp"

namespace thalweg::THALWEG_TARGET {

template <class Rule>
void advance(const Hyper& hyper, double lr, Clock& clock, Step<double>& step) {
  clock.steps += 1;
  clock.beta1_power *= hyper.beta1;
  clock.beta2_power *= hyper.beta2;
  step = {.lr = lr,
          .beta1 = hyper.beta1,
          .gain1 = 1 - hyper.beta1,
          .beta2 = hyper.beta2,
          .gain2 = 1 - hyper.beta2,
          .eps = hyper.eps,
          .unbias = 1,
          .lookahead = 0,
          .gradient_gain = hyper.maximize ? -1.0 : 1.0,
          .decay = hyper.decoupled ? 0 : hyper.weight_decay,
          .shrink = hyper.decoupled ? 1 - lr * hyper.weight_decay : 1};
  Rule::tune(hyper, clock, step);
}

template <class T>
THALWEG_INLINE Step<Vec<T>> spread_step(const Step<double>& step) {
  return {splat<T>(step.lr),     splat<T>(step.beta1),     splat<T>(step.gain1),
          splat<T>(step.beta2),  splat<T>(step.gain2),     splat<T>(step.eps),
          splat<T>(step.unbias), splat<T>(step.lookahead), splat<T>(step.gradient_gain),
          splat<T>(step.decay),  splat<T>(step.shrink)};
}

// Replaces each vector of weights by `formula(weights, state, step, read)`, where `read(array)`
// gives the matching vector of another array.
template <class Rule, class T, class Formula>
THALWEG_INLINE void transform_weights(const Parameters<T> parameters, const Step<double>& scalars,
                                      const Formula& formula) {
  const Step<Vec<T>> step = spread_step<T>(scalars);
  for_each_vector<T>(parameters.size, [&](Index i, auto access) {
    Vec<T> state[kMaxSlots];
    unrolled<Rule::kSlots>([&](Index s) { state[s] = access.get(parameters.state[s] + i); });
    const auto read = [&](const T* array) { return access.get(array + i); };
    const Vec<T> weights = formula(read(parameters.weights), state, step, read);
    access.put(parameters.weights + i, weights);
    unrolled<Rule::kSlots>([&](Index s) { access.put(parameters.state[s] + i, state[s]); });
  });
}

template <class Rule, class T>
THALWEG_FLATTEN void update(const Parameters<T>& parameters, const T* gradient,
                            const Step<double>& scalars) {
  using V = Vec<T>;
  const bool decays = scalars.decay != 0;
  transform_weights<Rule>(parameters, scalars, [=](V w, V* state, const Step<V>& step, auto read) {
    V g = step.gradient_gain * read(gradient);
    if (decays) g = fma(step.decay, w, g);
    return step.shrink * w - Rule::move(g, state, step);
  });
}

template <class Rule, class T>
THALWEG_FLATTEN void penalised_update(const Parameters<T>& parameters, const T* gradient,
                                      const Penalty<T>& strengths, const Step<double>& scalars) {
  using V = Vec<T>;
  const Penalty<T> penalty = strengths;
  transform_weights<Rule>(parameters, scalars, [=](V w, V* state, const Step<V>& step, auto read) {
    const V l2 = read(penalty.l2);
    const V scale = penalty.scale != nullptr ? read(penalty.scale) : V(1);
    V g = step.gradient_gain * read(gradient);
    if (!penalty.proximal) g = fma(l2, w, g);
    w = fma(-scale, Rule::move(scale * g, state, step), w);
    if (penalty.l1 == nullptr && !penalty.proximal) return w;
    const V rate = Rule::rate(state, step);
    if (penalty.l1 != nullptr) w = soft_threshold(w, scale * read(penalty.l1) * rate * scale);
    return penalty.proximal ? w / fma(scale * l2 * scale, rate, V(1)) : w;
  });
}

template <class Rule, class T>
THALWEG_FLATTEN void catch_up(const Parameters<T>& parameters, const T* skipped,
                              const Penalty<T>& strengths, const Step<double>& scalars) {
  using V = Vec<T>;
  const Penalty<T> penalty = strengths;
  transform_weights<Rule>(parameters, scalars, [=](V w, V* state, const Step<V>& step, auto read) {
    const V scale = penalty.scale != nullptr ? read(penalty.scale) : V(1);
    const V rate = Rule::rate(state, step);
    const V l1 = penalty.l1 != nullptr ? scale * read(penalty.l1) * rate * scale : V(0);
    const V l2 = scale * read(penalty.l2) * scale * rate;
    return repeat_penalty(w, read(skipped), l1, l2, penalty.proximal);
  });
}

}  // namespace thalweg::THALWEG_TARGET
