// Proximal steps of the penalties. `l1` and `l2` are strengths already multiplied by the rate.
#pragma once

#include "simd/vector.hpp"

namespace thalweg::THALWEG_TARGET {

// Written with select, so that a NaN weight stays NaN and divergence is seen.
template <class V>
THALWEG_INLINE V soft_threshold(V weight, V l1) {
  return select(abs(weight) <= l1, V(0), weight - copysign(l1, weight));
}

// `steps` rounds of w <- soft(w, l1) / (1 + l2) if proximal, else of w <- soft((1 - l2) w, l1).
template <class V>
THALWEG_INLINE V repeat_penalty(V weight, V steps, V l1, V l2, bool proximal) {
  const V log_decay = proximal ? -log1p(l2) : log1p(-min(l2, V(1)));
  const V lost = select(steps > V(0), -expm1(steps * log_decay), V(0));
  const V effective_steps = select(l2 > V(0), lost / l2, steps);
  return soft_threshold(weight - lost * weight, l1 * effective_steps);
}

}  // namespace thalweg::THALWEG_TARGET
