// One description for the weights of every scheme:
//
//     w = (table[label] - zero) * (multiplier * scale)
//
// A linear grid is the table of the integers, and a codebook is any other.
#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "base/tensor.h"

namespace bitfold {

struct EncodedWeights {
  /// At least two axes, as the operator takes them.
  Shape shape;
  /// 1 to 8; or 16 and 32, where `labels` are the float values themselves and all else is absent.
  int bits = 32;
  /// From pack_labels(), in the order of `shape`.
  Tensor labels;
  /// 2^bits entries: int8, int16 or float32. Only int8 ones can compute in integers.
  Tensor table;

  /// That of the output channels: 0, or 1 for a MatMul's matrix.
  int64_t axis = 0;
  /// If not 0, how many entries of the other of the first two axes form a group. The last group may
  /// be short. A tensor "per group" has `shape`, with that axis divided by this.
  int64_t group_size = 0;
  /// float32: a scalar, or one per channel. With groups and no multipliers, one per group, as
  /// float32 or float16. A float32 table may go without, and takes none per group.
  std::optional<Tensor> scales;
  /// uint8 per group, beside scales per channel. Groups can compute in integers this way, if each
  /// `(table[label] - zero) * multiplier` fits an int8.
  std::optional<Tensor> multipliers;
  /// For an int8 table: int8, per group if there are groups, and else shaped as the scales.
  std::optional<Tensor> zeros;

  /// float32 or float16 values as they are.
  static EncodedWeights of_floats(const Tensor& values, int64_t axis);

  int64_t outputs() const { return shape[axis]; }
  /// The shape of a tensor per group.
  Shape group_shape() const;
  /// Whether the table is linear_table().
  bool is_linear() const;
  /// All that is stored.
  int64_t bytes() const;
};

/// The int8 table in which each label stands for itself, read as two's complement.
Tensor linear_table(int bits);

/// Packs the low `bits` of each byte of `labels` (uint8 or int8), lowest bit first. The result is
/// uint8 as [ceil(count / 8), bits].
Tensor pack_labels(const Tensor& labels, int bits);

/// Unpacks `labels.size()` labels from the one at `first` on.
void unpack_labels(const Tensor& packed, int bits, int64_t first, std::span<uint8_t> labels);

/// Works out the real values, one entry of axis 0 at a time.
class WeightDecoder {
 public:
  /// Without `scaled`, gives `(table[label] - zero) * multiplier`.
  explicit WeightDecoder(EncodedWeights weights, bool scaled = true);

  int64_t row_size() const { return row_size_; }
  /// Allocates nothing.
  void decode_row(int64_t row, float* values) const;

 private:
  EncodedWeights weights_;
  int64_t row_size_;
  std::vector<float> table_;
  /// Both per group, per channel, or single.
  std::vector<float> factors_;
  std::vector<float> zeros_;
};

/// The real values, as float32.
Tensor decode_weights(const EncodedWeights& weights);

/// `(table[label] - zero) * multiplier` as int8, which it must fit.
Tensor integer_codes(const EncodedWeights& weights);

/// A scale for each output, for weights that have none per group.
std::vector<float> channel_scales(const EncodedWeights& weights);

/// The factor that `table[label] - zero` takes, as float32: per group if there are groups, and else
/// per channel. Without `scaled`, only the multipliers count.
Tensor weight_factors(const EncodedWeights& weights, bool scaled);

/// The zero points, shaped as weight_factors() is.
Tensor weight_zeros(const EncodedWeights& weights);

}  // namespace bitfold
