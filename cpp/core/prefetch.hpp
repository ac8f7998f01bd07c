// Asks for a cache line ahead of its use.
#pragma once

#include "core/values.hpp"

#ifdef _MSC_VER
#include <xmmintrin.h>
#endif

namespace thalweg {

THALWEG_ALWAYS_INLINE void prefetch(const void* address) {
#ifdef _MSC_VER
  _mm_prefetch(static_cast<const char*>(address), _MM_HINT_T0);
#else
  __builtin_prefetch(address);
  // Without this, GCC takes a lambda that only prefetches to have no effect, and deletes it.
  asm volatile("");
#endif
}

}  // namespace thalweg
