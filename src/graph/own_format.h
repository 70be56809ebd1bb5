// What Bitfold adds to standard ONNX. The operators are model-local functions made of standard
// ones, so other runtimes need no plug-in; Bitfold knows them by name.
#pragma once

#include <string>
#include <string_view>

namespace bitfold {

/// The metadata key that marks a model as written by Bitfold, and the version of its form.
inline constexpr std::string_view kFormatKey = "bitfold.format";
inline constexpr std::string_view kFormatVersion = "1";

/// With a number of bits from 1 to 8 after it: `(packed labels, table, shape) -> table[labels]`.
inline constexpr std::string_view kDecodeOp = "ai.bitfold.Decode";

inline std::string decode_op(int bits) {
  return std::string(kDecodeOp) + std::to_string(bits);
}

/// `(x, axes, highest code) -> x`, rounded to the affine grid that just covers each slice along
/// `axes`. Those are the last axes: all but the first for each sample, or one for each token. The
/// highest code is a float scalar, such as 255.
inline constexpr std::string_view kDynamicRoundOp = "ai.bitfold.DynamicRound";

/// `(q, k', v, bias, scale) -> softmax(scale q k' + bias) v`, rounded as kernels/attention.h says.
inline constexpr std::string_view kInt8AttentionOp = "ai.bitfold.Int8Attention";

}  // namespace bitfold
