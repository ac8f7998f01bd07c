// Arithmetic on plain vectors.
#pragma once

#include "simd/vector.hpp"

namespace thalweg::THALWEG_TARGET {

template <class T>
THALWEG_FLATTEN void add(T* sum, const T* first, const T* second, Index size) {
  for_each_vector<T>(size, [=](Index i, auto access) {
    access.put(sum + i, access.get(first + i) + access.get(second + i));
  });
}

template <class T>
THALWEG_FLATTEN double sum_of_squares(const T* values, Index size) {
  constexpr Index kSums = 4;  // independent sums hide the latency of each addition
  constexpr Index kWidth = kLanes<double>;
  Vec<double> sums[kSums];
  unrolled<kSums>([&](Index s) { sums[s] = Vec<double>(0); });
  const auto add_square = [&](Index s, Vec<double> value) { sums[s] = fma(value, value, sums[s]); };
  Index i = 0;
  for (; i + kSums * kWidth <= size; i += kSums * kWidth) {
    unrolled<kSums>([&](Index s) { add_square(s, load_as<double>(values + i + s * kWidth)); });
  }
  for (; i < size; i += kWidth) {
    add_square(0, load_first<double>(values + i, smaller(kWidth, size - i)));
  }
  return reduce_add((sums[0] + sums[1]) + (sums[2] + sums[3]));
}

THALWEG_FLATTEN inline double add_and_dot(double* target, double factor, const double* addend,
                                          const double* other, Index size) {
  Vec<double> sum(0);
  for_each_vector<double>(size, [&](Index i, auto access) {
    Vec<double> value = access.get(target + i);
    if (addend != nullptr) {
      value = fma(Vec<double>(factor), access.get(addend + i), value);
      access.put(target + i, value);
    }
    sum += value * access.get(other + i);
  });
  return reduce_add(sum);
}

}  // namespace thalweg::THALWEG_TARGET
