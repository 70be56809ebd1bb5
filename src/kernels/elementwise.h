// Loops over flat arrays. An output may be one of the inputs, but must not overlap one otherwise.
#pragma once

#include <cstdint>

namespace bitfold {

enum class UnaryOp {
  kClip,         // to [alpha, beta]
  kLeakyRelu,    // with slope alpha
  kHardSigmoid,  // clip(alpha x + beta) to [0, 1]
  kHardSwish,
  kGelu,
  kGeluTanh,
  kSigmoid,
  kSwish,  // x sigmoid(x)
  kTanh,
  kExp,
  kSqrt,
  kAbs,
  kNeg,
  kReciprocal,
  kLog,
  kErf,
  kFloor,
  kCeil,
  kRound,
  kSoftplus,
  kElu,  // with alpha, and then times beta
};

struct Unary {
  UnaryOp op;
  float alpha = 0;
  float beta = 0;
};

enum class BinaryOp { kAdd, kSub, kMul, kDiv, kMin, kMax, kPRelu };

/// An operand of a loop: an array, or one value that stands for all.
template <class T>
struct Stream {
  const T* data;
  bool repeated = false;
};

/// `round(a_scale (a - a_zero) op b_scale (b - b_zero)) + zero_point`, for kAdd, kSub and kMul.
struct ByteBinary {
  BinaryOp op;
  float a_scale;
  int32_t a_zero;
  float b_scale;
  int32_t b_zero;
  int32_t zero_point;
  /// The limits of the result, before the zero point is added.
  float low;
  float high;
};

struct Extremes {
  float low;
  float high;
};

struct ElementwiseKernels {
  void (*unary)(Unary unary, const float* x, float* y, int64_t count);
  void (*binary)(BinaryOp op, Stream<float> a, Stream<float> b, float* y, int64_t count);
  void (*byte_binary)(const ByteBinary& binary, Stream<uint8_t> a, Stream<uint8_t> b, uint8_t* y,
                      int64_t count);
  /// `y = table[x]`, with 256 entries.
  void (*lookup)(const uint8_t* table, const uint8_t* x, uint8_t* y, int64_t count);
  /// To codes from 0 to `highest`.
  void (*quantize)(const float* x, float scale, int32_t zero_point, int32_t highest, uint8_t* y,
                   int64_t count);
  void (*dequantize)(const uint8_t* x, float scale, int32_t zero_point, float* y, int64_t count);
  /// `y[c * y_stride + r] = x[r * x_stride + c]`, on elements of 1, 2, 4 or 8 bytes.
  void (*transpose)(int element_bytes, const void* x, int64_t x_stride, void* y, int64_t y_stride,
                    int64_t rows, int64_t columns);
  /// Of the values and zero. NaN is passed over.
  Extremes (*extremes)(const float* x, int64_t count);
};

}  // namespace bitfold
