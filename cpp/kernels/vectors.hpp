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
