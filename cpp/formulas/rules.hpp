// The update rules, with PyTorch's formulas. A rule has:
//   tune  adjusts the scalars of a step, once, in double;
//   move  updates the state and returns the amount to subtract from the weight;
//   rate  how far a lasting unit of gradient moves the weight per step, for proximal penalties.
#pragma once

#include "core/settings.hpp"
#include "formulas/losses.hpp"
#include "simd/vector.hpp"

namespace thalweg::THALWEG_TARGET {

struct RuleDefaults {
  static constexpr bool kRests = false;
  static void tune(const Hyper& /*hyper*/, Clock& /*clock*/, Step<double>& /*step*/) {}
};

template <class V>
THALWEG_INLINE V blend_square(V average, V value, const Step<V>& step) {
  return fma(step.gain2 * value, value, step.beta2 * average);
}

template <class V>
THALWEG_INLINE V blend(V average, V value, V gain) {
  return fma(value - average, gain, average);
}

struct Sgd : RuleDefaults {
  static constexpr const char* kName = "sgd";
  static constexpr int kSlots = 0;
  static constexpr bool kRests = true;
  template <class V>
  static THALWEG_INLINE V rate(const V* /*state*/, const Step<V>& step) {
    return step.lr;
  }
  template <class V>
  static THALWEG_INLINE V move(V g, V* /*state*/, const Step<V>& step) {
    return step.lr * g;
  }
};

struct Momentum : RuleDefaults {
  static constexpr const char* kName = "momentum";
  static constexpr int kSlots = 1;
  static void tune(const Hyper& hyper, Clock& clock, Step<double>& step) {
    step.gain1 = clock.steps == 1 ? 1 : 1 - hyper.dampening;
  }
  template <class V>
  static THALWEG_INLINE V rate(const V* /*state*/, const Step<V>& step) {
    return step.lr * step.gain1 / (V(1) - step.beta1);
  }
  template <class V>
  static THALWEG_INLINE V move(V g, V* state, const Step<V>& step) {
    state[0] = fma(step.beta1, state[0], step.gain1 * g);
    return step.lr * state[0];
  }
};

struct Nesterov : Momentum {
  static constexpr const char* kName = "nesterov";
  template <class V>
  static THALWEG_INLINE V move(V g, V* state, const Step<V>& step) {
    return fma(step.beta1, Momentum::move(g, state, step), step.lr * g);
  }
};

struct Adagrad : RuleDefaults {
  static constexpr const char* kName = "adagrad";
  static constexpr int kSlots = 1;
  static constexpr bool kRests = true;
  static void tune(const Hyper& hyper, Clock& clock, Step<double>& step) {
    step.lr /= 1 + (clock.steps - 1) * hyper.lr_decay;
  }
  template <class V>
  static THALWEG_INLINE V rate(const V* state, const Step<V>& step) {
    return step.lr / (sqrt(state[0]) + step.eps);
  }
  template <class V>
  static THALWEG_INLINE V move(V g, V* state, const Step<V>& step) {
    state[0] = fma(g, g, state[0]);
    return rate(state, step) * g;
  }
};

// State: the mean square, then the mean if centred, then the momentum if any.
template <bool Centred, bool WithMomentum>
struct Rmsprop : RuleDefaults {
  static constexpr const char* kNames[2][2] = {{"rmsprop", "rmsprop_momentum"},
                                               {"rmsprop_centered", "rmsprop_centered_momentum"}};
  static constexpr const char* kName = kNames[Centred ? 1 : 0][WithMomentum ? 1 : 0];
  static constexpr int kSlots = 1 + static_cast<int>(Centred) + static_cast<int>(WithMomentum);
  template <class V>
  static THALWEG_INLINE V spread(const V* state, const Step<V>& step) {
    V variance = state[0];
    // Rounding can take the variance of a steady gradient below zero.
    if constexpr (Centred) variance = max(variance - state[1] * state[1], V(0));
    return sqrt(variance) + step.eps;
  }
  template <class V>
  static THALWEG_INLINE V rate(const V* state, const Step<V>& step) {
    return step.lr / (spread(state, step) * (V(1) - step.beta1));
  }
  template <class V>
  static THALWEG_INLINE V move(V g, V* state, const Step<V>& step) {
    state[0] = blend_square(state[0], g, step);
    if constexpr (Centred) state[1] = blend(state[1], g, step.gain2);
    V direction = g / spread(state, step);
    if constexpr (WithMomentum) {
      direction = state[kSlots - 1] = fma(step.beta1, state[kSlots - 1], direction);
    }
    return step.lr * direction;
  }
};

struct Adadelta : RuleDefaults {
  static constexpr const char* kName = "adadelta";
  static constexpr int kSlots = 2;
  template <class V>
  static THALWEG_INLINE V ratio(const V* state, const Step<V>& step) {
    return sqrt((state[1] + step.eps) / (state[0] + step.eps));
  }
  template <class V>
  static THALWEG_INLINE V rate(const V* state, const Step<V>& step) {
    return step.lr * ratio(state, step);
  }
  template <class V>
  static THALWEG_INLINE V move(V g, V* state, const Step<V>& step) {
    state[0] = blend_square(state[0], g, step);
    const V delta = ratio(state, step) * g;
    state[1] = blend_square(state[1], delta, step);
    return step.lr * delta;
  }
};

// State: both moments, then with AMSGrad the largest second moment so far.
template <bool Amsgrad>
struct Adam : RuleDefaults {
  static constexpr const char* kName = Amsgrad ? "amsgrad" : "adam";
  static constexpr int kSlots = Amsgrad ? 3 : 2;
  static void tune(const Hyper& /*hyper*/, Clock& clock, Step<double>& step) {
    step.lr /= 1 - clock.beta1_power;
    step.unbias = 1 / (1 - clock.beta2_power);
  }
  template <class V>
  static THALWEG_INLINE V spread(const V* state, const Step<V>& step) {
    return sqrt(state[kSlots - 1] * step.unbias) + step.eps;
  }
  template <class V>
  static THALWEG_INLINE V rate(const V* state, const Step<V>& step) {
    return step.lr / spread(state, step);
  }
  template <class V>
  static THALWEG_INLINE void observe(V g, V* state, const Step<V>& step) {
    state[0] = blend(state[0], g, step.gain1);
    state[1] = blend_square(state[1], g, step);
    if constexpr (Amsgrad) state[2] = max(state[2], state[1]);
  }
  template <class V>
  static THALWEG_INLINE V move(V g, V* state, const Step<V>& step) {
    observe(g, state, step);
    return rate(state, step) * state[0];
  }
};

struct Adamax : RuleDefaults {
  static constexpr const char* kName = "adamax";
  static constexpr int kSlots = 2;
  static void tune(const Hyper& /*hyper*/, Clock& clock, Step<double>& step) {
    step.lr /= 1 - clock.beta1_power;
  }
  template <class V>
  static THALWEG_INLINE V rate(const V* state, const Step<V>& step) {
    return step.lr / max(state[1], step.eps);
  }
  template <class V>
  static THALWEG_INLINE V move(V g, V* state, const Step<V>& step) {
    state[0] = blend(state[0], g, step.gain1);
    state[1] = max(step.beta2 * state[1], abs(g) + step.eps);
    return rate(state, step) * state[0];
  }
};

struct Nadam : Adam<false> {
  static constexpr const char* kName = "nadam";
  static void tune(const Hyper& hyper, Clock& clock, Step<double>& step) {
    clock.anneal *= hyper.anneal_factor;
    const double now = hyper.beta1 * (1 - 0.5 * clock.anneal);
    const double next = hyper.beta1 * (1 - 0.5 * clock.anneal * hyper.anneal_factor);
    clock.momentum_product *= now;
    step.lookahead = step.lr * next / (1 - clock.momentum_product * next);
    step.lr *= (1 - now) / (1 - clock.momentum_product);
    step.unbias = 1 / (1 - clock.beta2_power);
  }
  template <class V>
  static THALWEG_INLINE V rate(const V* state, const Step<V>& step) {
    return (step.lr + step.lookahead) / spread(state, step);
  }
  template <class V>
  static THALWEG_INLINE V move(V g, V* state, const Step<V>& step) {
    observe(g, state, step);
    return fma(step.lr, g, step.lookahead * state[0]) / spread(state, step);
  }
};

struct Radam : Adam<false> {
  static constexpr const char* kName = "radam";
  // With no more effective samples than this, the second moment is too noisy to divide by.
  static constexpr double kLeastSamples = 5;
  static void tune(const Hyper& hyper, Clock& clock, Step<double>& step) {
    const double most = 2 / (1 - hyper.beta2) - 1;
    const double correction = 1 - clock.beta2_power;
    const double samples = most - 2 * clock.steps * clock.beta2_power / correction;
    step.lr /= 1 - clock.beta1_power;
    if (samples > kLeastSamples) {
      const double ratio =
          (samples - 4) * (samples - 2) * most / ((most - 4) * (most - 2) * samples);
      step.lr *= sqrt(Vec<double>(ratio * correction)).get(0);
    } else {
      // The divisor is then 1.
      step.unbias = 0;
      step.eps = 1;
    }
  }
};

struct Lion : RuleDefaults {
  static constexpr const char* kName = "lion";
  static constexpr int kSlots = 1;
  template <class V>
  static THALWEG_INLINE V rate(const V* state, const Step<V>& step) {
    return step.lr / max(abs(state[0]), step.eps);
  }
  template <class V>
  static THALWEG_INLINE V move(V g, V* state, const Step<V>& step) {
    const V mixed = blend(state[0], g, step.gain1);
    state[0] = blend(state[0], g, step.gain2);
    // Zero and NaN pass through.
    return select(abs(mixed) > V(0), copysign(step.lr, mixed), mixed);
  }
};

using Rules = List<Sgd, Momentum, Nesterov, Adagrad, Rmsprop<false, false>, Rmsprop<false, true>,
                   Rmsprop<true, false>, Rmsprop<true, true>, Adadelta, Adam<false>, Adam<true>,
                   Adamax, Nadam, Radam, Lion>;

}  // namespace thalweg::THALWEG_TARGET
