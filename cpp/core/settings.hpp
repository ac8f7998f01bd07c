// The run-time values of an update step.
#pragma once

#include "core/views.hpp"

namespace thalweg {

inline constexpr int kMaxSlots = 3;

// `beta1` is the decay of the first moment or momentum, and `beta2` that of the second.
struct Hyper {
  double beta1 = 0;
  double beta2 = 0;
  double eps = 0;
  double dampening = 0;
  double lr_decay = 0;
  double anneal_factor = 1;
  double weight_decay = 0;
  bool decoupled = false;
  bool maximize = false;
};

// What a rule knows of time. Running products spare each step a call to pow.
struct Clock {
  double steps = 0;
  double beta1_power = 1;
  double beta2_power = 1;
  double anneal = 1;
  double momentum_product = 1;
};

// The scalars of one step, worked out once in double and then spread over vectors.
template <class V>
struct Step {
  V lr;
  V beta1;
  V gain1;
  V beta2;
  V gain2;
  V eps;
  V unbias;
  V lookahead;
  V gradient_gain;
  V decay;   // times the weight, added to the gradient
  V shrink;  // multiplies the weight
};

// Per-weight strengths. The rule sees the model in units of `scale`. `l1` and `scale` may be null.
template <class T>
struct Penalty {
  const T* l2 = nullptr;
  const T* l1 = nullptr;
  const T* scale = nullptr;
  bool proximal = false;  // keep the L2 term out of the rule's state
};

template <class T>
struct Parameters {
  T* weights;
  T* state[kMaxSlots];
  Index size;
};

}  // namespace thalweg
