#include "base/convert.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>

namespace bitfold {
namespace {

float from_float16(uint16_t half) {
  // Moved into a float's fields, the value is 2^112 too small, subnormals included.
  const uint32_t fields = uint32_t{half & 0x7FFFU} << 13;
  const float magnitude = (half & 0x7C00U) == 0x7C00U ? std::bit_cast<float>(fields | 0x7F800000U)
                                                      : std::bit_cast<float>(fields) * 0x1p112F;
  return (half & 0x8000U) != 0 ? -magnitude : magnitude;
}

uint16_t to_float16(float value) {
  const uint32_t sign = (std::bit_cast<uint32_t>(value) >> 16) & 0x8000U;
  const float magnitude = std::abs(value);
  if (std::isnan(value)) return sign | 0x7E00U;
  if (magnitude >= 65520.0F) return sign | 0x7C00U;
  if (magnitude < 0x1p-14F) return sign | static_cast<uint32_t>(std::rint(magnitude * 0x1p24F));
  const uint32_t fields = std::bit_cast<uint32_t>(magnitude) - (112U << 23);
  return sign | ((fields + 0xFFFU + ((fields >> 13) & 1U)) >> 13);
}

uint16_t to_bfloat16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  return std::isnan(value) ? 0x7FC0U : (bits + 0x7FFFU + ((bits >> 16) & 1U)) >> 16;
}

template <class To, class From>
To convert_one(From value) {
  if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To> &&
                !std::is_same_v<To, bool>) {
    using Limits = std::numeric_limits<To>;
    if (std::isnan(value)) return 0;
    if (value >= static_cast<From>(Limits::max())) return Limits::max();
    if (value <= static_cast<From>(Limits::min())) return Limits::min();
  }
  return static_cast<To>(value);
}

/// Whether C++ has no type for these elements, so that they pass through float.
bool is_packed(DType dtype) {
  return dtype == DType::kFloat16 || dtype == DType::kBfloat16 || bits_of(dtype) == 4;
}

void unpack(DType from, const void* source, float* target, int64_t count) {
  const auto* halves = static_cast<const uint16_t*>(source);
  const auto* bytes = static_cast<const uint8_t*>(source);
  for (int64_t i = 0; i < count; ++i) {
    if (from == DType::kFloat16) {
      target[i] = from_float16(halves[i]);
    } else if (from == DType::kBfloat16) {
      target[i] = std::bit_cast<float>(uint32_t{halves[i]} << 16);
    } else {
      const int nibble = (bytes[i / 2] >> (i % 2 * 4)) & 15;
      target[i] = static_cast<float>(from == DType::kInt4 ? (nibble ^ 8) - 8 : nibble);
    }
  }
}

void pack(const float* source, DType to, void* target, int64_t count) {
  auto* halves = static_cast<uint16_t*>(target);
  auto* bytes = static_cast<uint8_t*>(target);
  for (int64_t i = 0; i < count; ++i) {
    if (to == DType::kFloat16) {
      halves[i] = to_float16(source[i]);
    } else if (to == DType::kBfloat16) {
      halves[i] = to_bfloat16(source[i]);
    } else {
      const int nibble = convert_one<int32_t>(source[i]) & 15;
      bytes[i / 2] = i % 2 == 0 ? nibble : bytes[i / 2] | (nibble << 4);
    }
  }
}

void convert_through_float(DType from, const void* source, DType to, void* target, int64_t count) {
  constexpr int64_t kChunk = 256;
  std::array<float, kChunk> floats{};
  for (int64_t begin = 0; begin < count; begin += kChunk) {
    const int64_t size = std::min(kChunk, count - begin);
    const auto* in = static_cast<const std::byte*>(source) + begin * bits_of(from) / 8;
    auto* out = static_cast<std::byte*>(target) + begin * bits_of(to) / 8;
    if (is_packed(from)) {
      unpack(from, in, floats.data(), size);
    } else {
      convert(from, in, DType::kFloat32, floats.data(), size);
    }
    if (is_packed(to)) {
      pack(floats.data(), to, out, size);
    } else {
      convert(DType::kFloat32, floats.data(), to, out, size);
    }
  }
}

}  // namespace

void convert(DType from, const void* source, DType to, void* target, int64_t count) {
  if (is_packed(from) || is_packed(to)) {
    convert_through_float(from, source, to, target, count);
    return;
  }
  visit_dtype(from, [&]<class From>(From) {
    visit_dtype(to, [&]<class To>(To) {
      const auto* in = static_cast<const From*>(source);
      std::transform(in, in + count, static_cast<To*>(target), convert_one<To, From>);
    });
  });
}

}  // namespace bitfold
