// Loads of vectors from numbers of any type that X may be stored in.
#pragma once

#include <cstring>

#include "core/values.hpp"
#include "simd/vector.hpp"

namespace thalweg::THALWEG_TARGET {

// A vector of floats from as many values of one or two bytes, which start at the low end of `raw`.
#if XSIMD_WITH_AVX512DQ
template <class Source>
THALWEG_INLINE Vec<float> floats_from(__m256i raw) {
  __m128i bytes = _mm256_castsi256_si128(raw);
  if constexpr (std::is_same_v<Source, Flag>) bytes = _mm_min_epu8(bytes, _mm_set1_epi8(1));
  constexpr bool kSigned = std::is_signed_v<Source>;
  if constexpr (std::is_same_v<Source, Half>) {
    return _mm512_cvtph_ps(raw);
  } else if constexpr (sizeof(Source) == 1) {
    return _mm512_cvtepi32_ps(kSigned ? _mm512_cvtepi8_epi32(bytes) : _mm512_cvtepu8_epi32(bytes));
  } else {
    return _mm512_cvtepi32_ps(kSigned ? _mm512_cvtepi16_epi32(raw) : _mm512_cvtepu16_epi32(raw));
  }
}
#elif XSIMD_WITH_AVX2
template <class Source>
THALWEG_INLINE Vec<float> floats_from(__m128i raw) {
  if constexpr (std::is_same_v<Source, Flag>) raw = _mm_min_epu8(raw, _mm_set1_epi8(1));
  constexpr bool kSigned = std::is_signed_v<Source>;
  if constexpr (std::is_same_v<Source, Half>) {
    return _mm256_cvtph_ps(raw);
  } else if constexpr (sizeof(Source) == 1) {
    return _mm256_cvtepi32_ps(kSigned ? _mm256_cvtepi8_epi32(raw) : _mm256_cvtepu8_epi32(raw));
  } else {
    return _mm256_cvtepi32_ps(kSigned ? _mm256_cvtepi16_epi32(raw) : _mm256_cvtepu16_epi32(raw));
  }
}
#endif

#if XSIMD_WITH_AVX2
// The same floats, or the first half of them as doubles.
template <class T>
THALWEG_INLINE Vec<T> first_as(Vec<float> floats) {
  if constexpr (std::is_same_v<T, float>) {
    return floats;
  } else {
#if XSIMD_WITH_AVX512DQ
    return _mm512_cvtps_pd(_mm512_castps512_ps256(floats));
#else
    return _mm256_cvtps_pd(_mm256_castps256_ps128(floats));
#endif
  }
}

// The low `Bytes` of a register for `floats_from`.
template <std::size_t Bytes>
THALWEG_INLINE auto load_bytes(const void* from) {
  __m128i low = _mm_setzero_si128();
  std::memcpy(&low, from, Bytes < sizeof low ? Bytes : sizeof low);
#if XSIMD_WITH_AVX512DQ
  return Bytes > sizeof low ? _mm256_loadu_si256(static_cast<const __m256i*>(from))
                            : _mm256_castsi128_si256(low);
#else
  return low;
#endif
}
#endif

// `count` values and then zeros, touching no memory past them.
template <class T, class Source>
THALWEG_INLINE Vec<T> widen_first(const Source* from, Index count) {
  if constexpr (std::is_floating_point_v<Source>) {
    return load_first<T>(from, count);
#if XSIMD_WITH_AVX512DQ
  } else if constexpr (sizeof(Source) <= 2) {
    const auto mask = static_cast<__mmask32>((std::uint64_t{1} << (count * sizeof(Source))) - 1);
    return first_as<T>(floats_from<Source>(_mm256_maskz_loadu_epi8(mask, from)));
  } else if constexpr (sizeof(Source) == 4) {
    const __m256i raw = _mm256_maskz_loadu_epi32(static_cast<__mmask8>((1U << count) - 1), from);
    return std::is_signed_v<Source> ? _mm512_cvtepi32_pd(raw) : _mm512_cvtepu32_pd(raw);
  } else {
    const __m512i raw = _mm512_maskz_loadu_epi64(static_cast<__mmask8>((1U << count) - 1), from);
    return std::is_signed_v<Source> ? _mm512_cvtepi64_pd(raw) : _mm512_cvtepu64_pd(raw);
#else
  } else {
    T lanes[kLanes<T>];
    unrolled<kLanes<T> >([&](Index i) { lanes[i] = i < count ? static_cast<T>(from[i]) : T(0); });
    return load(lanes);
#endif
  }
}

template <class T, class Source>
THALWEG_INLINE Vec<T> widen(const Source* from) {
  if constexpr (std::is_floating_point_v<Source>) {
    return load_as<T>(from);
#if XSIMD_WITH_AVX2
  } else if constexpr (sizeof(Source) <= 2) {
    return first_as<T>(floats_from<Source>(load_bytes<kLanes<T> * sizeof(Source)>(from)));
#endif
  } else {
    return widen_first<T>(from, kLanes<T>);
  }
}

}  // namespace thalweg::THALWEG_TARGET
