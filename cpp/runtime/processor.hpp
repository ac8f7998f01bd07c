// The floating-point mode and the spin hint of the current core.
#pragma once

#include <cstdint>

#ifdef THALWEG_X86
#include <xmmintrin.h>
#endif

namespace thalweg {

#ifdef THALWEG_X86
using FloatMode = unsigned;
inline constexpr FloatMode kFlushToZero = _MM_FLUSH_ZERO_ON;
inline FloatMode float_mode() { return _mm_getcsr(); }
inline void set_float_mode(FloatMode mode) { _mm_setcsr(mode); }
inline void relax() { _mm_pause(); }
#else
using FloatMode = std::uint64_t;
inline constexpr FloatMode kFlushToZero = FloatMode{1} << 24;
inline FloatMode float_mode() {
  FloatMode mode = 0;
  asm volatile("mrs %0, fpcr" : "=r"(mode));
  return mode;
}
inline void set_float_mode(FloatMode mode) { asm volatile("msr fpcr, %0" : : "r"(mode)); }
inline void relax() { asm volatile("yield"); }
#endif

class ScopedFloatMode {
 public:
  explicit ScopedFloatMode(FloatMode mode) { set_float_mode(mode); }
  ~ScopedFloatMode() { set_float_mode(saved_); }
  ScopedFloatMode(const ScopedFloatMode&) = delete;
  ScopedFloatMode& operator=(const ScopedFloatMode&) = delete;

 private:
  FloatMode saved_ = float_mode();
};

// Decaying moments and far tails reach denormal numbers, which many CPUs handle 100 times slower.
struct FlushDenormals : ScopedFloatMode {
  FlushDenormals() : ScopedFloatMode(float_mode() | kFlushToZero) {}
};

}  // namespace thalweg
