// Our few words over xsimd. Everything lives in the target's namespace, so that the linker can
// never hand one target's copy of a function to another.
#pragma once

#include <cstddef>
#include <type_traits>

// GCC 12 warns about the deliberately undefined vectors in its own AVX-512 header.
#if defined(__GNUC__) && !defined(__clang__)
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#pragma GCC diagnostic ignored "-Wuninitialized"
#include <xsimd/xsimd.hpp>
#pragma GCC diagnostic pop
#else
#include <xsimd/xsimd.hpp>
#endif

#include "core/prefetch.hpp"
#include "core/views.hpp"

#ifdef THALWEG_SANITIZED
#define THALWEG_INLINE inline
#else
#define THALWEG_INLINE XSIMD_INLINE
#endif

// Kernels are built from lambdas, which must all be inlined for vectors to stay in registers.
#ifdef _MSC_VER
#define THALWEG_FLATTEN
#define THALWEG_OUT_OF_LINE __declspec(noinline)
#elif defined(THALWEG_SANITIZED)
// Instrumenting whole flattened kernels takes the compiler many minutes.
#define THALWEG_FLATTEN
#define THALWEG_OUT_OF_LINE
#else
#define THALWEG_FLATTEN __attribute__((flatten))
#define THALWEG_OUT_OF_LINE __attribute__((noinline, flatten))
#endif

namespace thalweg::THALWEG_TARGET {

#if XSIMD_WITH_AVX512DQ
using Arch = xsimd::avx512dq;
inline constexpr int kRegisters = 32;
#elif XSIMD_WITH_AVX2
using Arch = xsimd::fma3<xsimd::avx2>;
inline constexpr int kRegisters = 16;
#elif XSIMD_WITH_NEON64
using Arch = xsimd::neon64;
inline constexpr int kRegisters = 32;
#else
using Arch = xsimd::sse2;
inline constexpr int kRegisters = 16;
#endif

template <class T>
using Vec = xsimd::batch<T, Arch>;

template <class T>
inline constexpr Index kLanes = static_cast<Index>(Vec<T>::size);

using xsimd::abs;
using xsimd::copysign;
using xsimd::exp;
using xsimd::expm1;
using xsimd::fma;
using xsimd::log;
using xsimd::log1p;
using xsimd::max;
using xsimd::min;
using xsimd::reduce_add;
using xsimd::select;
using xsimd::sqrt;

THALWEG_INLINE Index smaller(Index a, Index b) { return a < b ? a : b; }

template <class T>
THALWEG_INLINE Index vectors_in(Index count) {
  return (count + kLanes<T> - 1) / kLanes<T>;
}

template <class T>
THALWEG_INLINE Vec<T> splat(double value) {
  return Vec<T>(static_cast<T>(value));
}

template <class T>
THALWEG_INLINE Vec<T> load(const T* from) {
  return Vec<T>::load_unaligned(from);
}

template <class T>
THALWEG_INLINE void store(T* to, Vec<T> value) {
  value.store_unaligned(to);
}

// Loads a whole vector of T from numbers of a type that is no wider.
template <class T, class Source>
THALWEG_INLINE Vec<T> load_as(const Source* from) {
  if constexpr (std::is_same_v<T, Source>) {
    return load(from);
  } else {
#if XSIMD_WITH_AVX512DQ
    return _mm512_cvtps_pd(_mm256_loadu_ps(from));
#elif XSIMD_WITH_AVX2
    return _mm256_cvtps_pd(_mm_loadu_ps(from));
#else
    return Vec<T>(from[0], from[1]);
#endif
  }
}

// Loads `count` numbers and zeros, touching no memory past them. xsimd has no run-time mask.
template <class T, class Source>
THALWEG_INLINE Vec<T> load_first(const Source* from, Index count) {
#if XSIMD_WITH_AVX512DQ
  const auto mask = (1U << count) - 1;
  if constexpr (std::is_same_v<T, float>) {
    return _mm512_maskz_loadu_ps(static_cast<__mmask16>(mask), from);
  } else if constexpr (std::is_same_v<Source, double>) {
    return _mm512_maskz_loadu_pd(static_cast<__mmask8>(mask), from);
  } else {
    return _mm512_cvtps_pd(_mm256_maskz_loadu_ps(static_cast<__mmask8>(mask), from));
  }
#elif XSIMD_WITH_AVX2
  const auto words = static_cast<int>(count * sizeof(Source) / 4);
  const __m256i mask =
      _mm256_cmpgt_epi32(_mm256_set1_epi32(words), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
  if constexpr (std::is_same_v<T, float>) {
    return _mm256_maskload_ps(from, mask);
  } else if constexpr (std::is_same_v<Source, double>) {
    return _mm256_maskload_pd(from, mask);
  } else {
    return _mm256_cvtps_pd(_mm_maskload_ps(from, _mm256_castsi256_si128(mask)));
  }
#else
  const auto at = [&](Index i) { return i < count ? static_cast<T>(from[i]) : T(0); };
  if constexpr (kLanes<T> == 4) {
    return Vec<T>(at(0), at(1), at(2), at(3));
  } else {
    return Vec<T>(at(0), at(1));
  }
#endif
}

template <class T>
THALWEG_INLINE void store_first(T* to, Vec<T> value, Index count) {
#if XSIMD_WITH_AVX512DQ
  const auto mask = (1U << count) - 1;
  if constexpr (std::is_same_v<T, float>) {
    _mm512_mask_storeu_ps(to, static_cast<__mmask16>(mask), value);
  } else {
    _mm512_mask_storeu_pd(to, static_cast<__mmask8>(mask), value);
  }
#else
  T lanes[kLanes<T>];
  store(lanes, value);
  for (Index i = 0; i < kLanes<T>; ++i) {
    if (i < count) to[i] = lanes[i];
  }
#endif
}

template <std::size_t First>
struct EverySecond {
  static constexpr std::size_t get(std::size_t lane, std::size_t /*lanes*/) {
    return 2 * lane + First;
  }
};

// Lanes First, First + 2, ... of `low` followed by `high`.
template <std::size_t First, class T>
THALWEG_INLINE Vec<T> every_second(Vec<T> low, Vec<T> high) {
  using Lane = xsimd::as_unsigned_integer_t<T>;
  return xsimd::shuffle(low, high, xsimd::make_batch_constant<Lane, EverySecond<First>, Arch>());
}

// The sums of neighbouring lanes of `low`, then those of `high`.
template <class T>
THALWEG_INLINE Vec<T> pair_sums(Vec<T> low, Vec<T> high) {
  return every_second<0>(low, high) + every_second<1>(low, high);
}

// Calls `body(0)` to `body(Count - 1)` with no loop, so that arrays of vectors stay in registers.
template <Index Count, class Body>
THALWEG_INLINE void unrolled(const Body& body) {
  if constexpr (Count > 0) {
    unrolled<Count - 1>(body);
    body(Count - 1);
  }
}

template <class T, Index Span = kLanes<T>>
THALWEG_INLINE void transpose(Vec<T> (&square)[kLanes<T>]) {
  if constexpr (Span > 1) {
    Vec<T> next[kLanes<T>];
    unrolled<kLanes<T> / 2>([&](Index i) {
      next[i] = every_second<0>(square[2 * i], square[2 * i + 1]);
      next[i + kLanes<T> / 2] = every_second<1>(square[2 * i], square[2 * i + 1]);
    });
    unrolled<kLanes<T>>([&](Index i) { square[i] = next[i]; });
    transpose<T, Span / 2>(square);
  }
}

// Memory access for a whole vector, and for the part of one at an array's edge.
struct Whole {
  template <class T>
  THALWEG_INLINE Vec<T> get(const T* from) const {
    return load(from);
  }
  template <class T>
  THALWEG_INLINE void put(T* to, Vec<T> value) const {
    store(to, value);
  }
};

struct Part {
  Index count;
  template <class T>
  THALWEG_INLINE Vec<T> get(const T* from) const {
    return load_first<T>(from, count);
  }
  template <class T>
  THALWEG_INLINE void put(T* to, Vec<T> value) const {
    store_first(to, value, count);
  }
};

// Calls `body(offset, access)` over arrays that have no padding.
template <class T, class Body>
THALWEG_INLINE void for_each_vector(Index size, const Body& body) {
  Index i = 0;
  for (; i + kLanes<T> <= size; i += kLanes<T>) body(i, Whole{});
  if (i < size) body(i, Part{size - i});
}

}  // namespace thalweg::THALWEG_TARGET
