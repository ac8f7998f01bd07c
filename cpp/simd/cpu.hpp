// What the running CPU and its operating system support.
#pragma once

#include <xsimd/xsimd.hpp>

namespace thalweg {

// Every CPU with AVX2 and FMA has F16C too.
inline bool cpu_has_avx2() { return xsimd::available_architectures().fma3_avx2 != 0; }

// Every CPU with the DQ and BW extensions has VL too.
inline bool cpu_has_avx512() {
  const auto cpu = xsimd::available_architectures();
  return cpu_has_avx2() && cpu.avx512f != 0 && cpu.avx512dq != 0 && cpu.avx512bw != 0;
}

}  // namespace thalweg
