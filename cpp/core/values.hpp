// The types in which X may be stored.
#pragma once

#include <cstdint>
#include <cstring>
#include <type_traits>

// No copy of such a function is emitted, so none can carry one SIMD target's code to another.
#ifdef _MSC_VER
#define THALWEG_ALWAYS_INLINE __forceinline
#else
#define THALWEG_ALWAYS_INLINE inline __attribute__((always_inline))
#endif

namespace thalweg {

// IEEE 754 binary16: a sign, five bits of exponent and ten of fraction.
struct Half {
  std::uint16_t bits;

  // NOLINTNEXTLINE(google-explicit-constructor): it stands in for a number
  THALWEG_ALWAYS_INLINE operator float() const {
    const std::uint32_t size = bits & 0x7FFFU;
    const std::uint32_t wide = (size << 13) + ((size < 0x7C00U ? 127U - 15U : 255U - 31U) << 23);
    float value = 0;
    std::memcpy(&value, &wide, sizeof value);
    if (size < 0x400U) value = static_cast<float>(size) * 0x1p-24F;
    return size == bits ? value : -value;
  }
};

// NumPy takes any byte but zero as true.
struct Flag {
  std::uint8_t byte;

  // NOLINTNEXTLINE(google-explicit-constructor): it stands in for a number
  THALWEG_ALWAYS_INLINE operator float() const { return byte != 0 ? 1.0F : 0.0F; }
};

// Sparse values are of the first two types.
enum class ValueType : std::uint8_t {
  kDouble,
  kFloat,
  kHalf,
  kFlag,
  kInt8,
  kUint8,
  kInt16,
  kUint16,
  kInt32,
  kUint32,
  kInt64,
  kUint64,
};

// Returns `body(Value{})`.
template <class Body>
THALWEG_ALWAYS_INLINE auto with_value_type(ValueType type, const Body& body) {
  // clang-format off
  // NOLINTBEGIN(bugprone-branch-clone): the types differ
  switch (type) {
    case ValueType::kFloat: return body(float{});
    case ValueType::kHalf: return body(Half{});
    case ValueType::kFlag: return body(Flag{});
    case ValueType::kInt8: return body(std::int8_t{});
    case ValueType::kUint8: return body(std::uint8_t{});
    case ValueType::kInt16: return body(std::int16_t{});
    case ValueType::kUint16: return body(std::uint16_t{});
    case ValueType::kInt32: return body(std::int32_t{});
    case ValueType::kUint32: return body(std::uint32_t{});
    case ValueType::kInt64: return body(std::int64_t{});
    case ValueType::kUint64: return body(std::uint64_t{});
    default: return body(double{});
  }
  // NOLINTEND(bugprone-branch-clone)
  // clang-format on
}

// Whether a float holds every value of a type exactly.
template <class Value>
inline constexpr bool kFitsFloat = sizeof(Value) <= 2;
template <>
inline constexpr bool kFitsFloat<float> = true;

// Whether rows of a type have kernels that read them where they lie. The others are packed first.
template <class Value>
inline constexpr bool kHasRowKernels = sizeof(Value) == 1 || !std::is_integral_v<Value>;

}  // namespace thalweg
