// The choice of SIMD target, and look-ups in its table.
#pragma once

#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "core/kernel_table.hpp"

namespace thalweg {

// Best first.
std::vector<std::string> supported_targets();
void choose_target(std::string_view name);
const KernelTable& kernel_table();

template <class T>
const Kernels<T>& kernels() {
  if constexpr (std::is_same_v<T, float>) {
    return kernel_table().single;
  } else {
    return kernel_table().twice;
  }
}

// Positions in `Kernels::losses` and `Kernels::rules`, the same for every target and precision.
Index find_loss(std::string_view name);
Index find_rule(std::string_view name);

}  // namespace thalweg
