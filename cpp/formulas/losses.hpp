// Each loss as a function of target y and score s. Classification targets are -1 or +1.
#pragma once

#include "simd/vector.hpp"

namespace thalweg::THALWEG_TARGET {

template <class... Items>
struct List {};

// The value and its first two derivatives in the score.
template <class V>
struct Terms {
  V value;
  V slope;
  V curvature;
};

struct SquaredError {
  static constexpr const char* kName = "squared_error";
  template <class V>
  static THALWEG_INLINE Terms<V> at(V y, V s, V /*unused*/) {
    const V residual = s - y;
    return {V(0.5) * residual * residual, residual, V(1)};
  }
};

struct Quantile {
  static constexpr const char* kName = "quantile";
  template <class V>
  static THALWEG_INLINE Terms<V> at(V y, V s, V level) {
    const V slope = select(s > y, V(1) - level, select(s < y, -level, V(0)));
    return {slope * (s - y), slope, V(0)};
  }
};

struct AbsoluteError {
  static constexpr const char* kName = "absolute_error";
  template <class V>
  static THALWEG_INLINE Terms<V> at(V y, V s, V /*unused*/) {
    const Terms<V> half = Quantile::at(y, s, V(0.5));
    return {half.value + half.value, half.slope + half.slope, V(0)};
  }
};

struct EpsilonInsensitive {
  static constexpr const char* kName = "epsilon_insensitive";
  template <class V>
  static THALWEG_INLINE Terms<V> at(V y, V s, V epsilon) {
    const V excess = abs(s - y) - epsilon;
    return {max(excess, V(0)), select(excess > V(0), copysign(V(1), s - y), V(0)), V(0)};
  }
};

struct Huber {
  static constexpr const char* kName = "huber";
  template <class V>
  static THALWEG_INLINE Terms<V> at(V y, V s, V delta) {
    const V residual = s - y;
    const V slope = min(max(residual, -delta), delta);
    // The true curvature is zero in the tails; that of the touching parabola keeps steps finite.
    return {slope * (residual - V(0.5) * slope), slope, delta / max(abs(residual), delta)};
  }
};

// Half the deviance, so that a perfect fit scores zero.
struct Poisson {
  static constexpr const char* kName = "poisson";
  template <class V>
  static THALWEG_INLINE Terms<V> at(V y, V s, V /*unused*/) {
    const V mean = exp(s);
    const auto counted = y > V(0);
    const V excess = s - log(select(counted, y, V(1)));
    // Close to the fit, exp(excess) - 1 - excess would lose every digit to cancellation.
    const V value =
        select(counted && abs(excess) < V(1), y * (expm1(excess) - excess), mean - y - y * excess);
    return {value, mean - y, mean};
  }
};

struct Hinge {
  static constexpr const char* kName = "hinge";
  template <class V>
  static THALWEG_INLINE Terms<V> at(V y, V s, V /*unused*/) {
    const V shortfall = V(1) - y * s;
    return {max(shortfall, V(0)), select(shortfall > V(0), -y, V(0)), V(0)};
  }
};

struct SquaredHinge {
  static constexpr const char* kName = "squared_hinge";
  template <class V>
  static THALWEG_INLINE Terms<V> at(V y, V s, V /*unused*/) {
    const V shortfall = max(V(1) - y * s, V(0));
    return {shortfall * shortfall, V(-2) * y * shortfall, select(shortfall > V(0), V(2), V(0))};
  }
};

// The squared hinge, continued by its tangent from a margin of -1 down.
struct ModifiedHuber {
  static constexpr const char* kName = "modified_huber";
  template <class V>
  static THALWEG_INLINE Terms<V> at(V y, V s, V /*unused*/) {
    const V shortfall = max(V(1) - y * s, V(0));
    const Terms<V> half = Huber::at(V(0), shortfall, V(2));
    return {V(2) * half.value, V(-2) * y * half.slope,
            select(shortfall > V(0), V(2) * half.curvature, V(0))};
  }
};

// log(1 + x) for x in [0, 1], as the series of 2 atanh(z) with z = x / (2 + x). It needs no range
// reduction, and each term is under a ninth of the last.
template <class V>
THALWEG_INLINE V log1p_of_fraction(V x) {
  using T = typename V::value_type;  // NOLINT(readability-redundant-typename): Clang 14
  constexpr Index kPairs = sizeof(T) == sizeof(float) ? 4 : 8;
  const V doubled = x / fma(x, V(0.5), V(1));
  const V square = V(0.25) * doubled * doubled;
  const V fourth = square * square;
  V sum(0);
  unrolled<kPairs>([&](Index i) {
    const auto power = static_cast<T>(4 * (kPairs - i));
    const V pair = fma(square, V(1 / (power + 1)), V(1 / (power - 1)));
    sum = i == 0 ? pair : fma(sum, fourth, pair);
  });
  return fma(doubled * square, sum, doubled);
}

struct LogLoss {
  static constexpr const char* kName = "log_loss";
  template <class V>
  static THALWEG_INLINE Terms<V> at(V y, V s, V /*unused*/) {
    const V margin = y * s;
    const V odds = exp(-abs(margin));
    const V likelier = V(1) / (V(1) + odds);
    const V rarer = odds * likelier;
    return {log1p_of_fraction(odds) + max(-margin, V(0)),
            -y * select(margin > V(0), rarer, likelier), rarer * likelier};
  }
};

// -log((1 + y tanh s) / 2) is the log loss of 2s.
struct CrossEntropy {
  static constexpr const char* kName = "cross_entropy";
  template <class V>
  static THALWEG_INLINE Terms<V> at(V y, V s, V unused) {
    const Terms<V> doubled = LogLoss::at(y, s + s, unused);
    return {doubled.value, V(2) * doubled.slope, V(4) * doubled.curvature};
  }
};

using Losses = List<SquaredError, Quantile, AbsoluteError, EpsilonInsensitive, Huber, Poisson,
                    Hinge, SquaredHinge, ModifiedHuber, LogLoss, CrossEntropy>;

}  // namespace thalweg::THALWEG_TARGET
