// Both products multiply rows by a panel, in words of 32 bits: a float, or kGroup integer codes.
#pragma once

#include "kernels/attention.h"
#include "kernels/loops/epilogue.h"
#include "kernels/loops/rows.h"
#include "kernels/loops/transpose.h"

namespace bitfold::BITFOLD_SET {

BITFOLD_INLINE F32 multiply_words(F32 sum, const float* word, F32 panel) {
  return fma(splat(*word), panel, sum);
}

BITFOLD_INLINE I32 multiply_words(I32 sum, const float* word, I32 panel) {
  return dot(sum, splat(load<int32_t>(word)), panel);
}

/// kTileRows rows of `steps` words, times a panel that is indexed [step][column].
struct WordProduct {
  StridedRows<const float> rows;
  StridedRows<const float> panel;
  int64_t steps;
  StridedRows<float> sums;
};

template <class Sum, int kVectors>
[[gnu::noinline]] void multiply_columns(const WordProduct& product, int64_t column) {
  const WordProduct p = product;
  Sum sums[kTileRows][kVectors];
  for_tile<kTileRows, kVectors>([&](int64_t r, int64_t v) BITFOLD_LAMBDA { sums[r][v] = Sum{}; });
  const float* panel = p.panel.data + column;
  const float* word = p.rows.data;
  do {
    Sum columns[kVectors];
    BITFOLD_UNROLL
    for (int64_t v = 0; v < kVectors; ++v) columns[v] = load<Sum>(panel + v * kLanes);
    for_tile<kTileRows, kVectors>([&](int64_t r, int64_t v) BITFOLD_LAMBDA {
      sums[r][v] = multiply_words(sums[r][v], word + r * p.rows.stride, columns[v]);
    });
    panel += p.panel.stride;
  } while (++word != p.rows.data + p.steps);
  for_tile<kTileRows, kVectors>([&](int64_t r, int64_t v) BITFOLD_LAMBDA {
    store(p.sums.data + r * p.sums.stride + column + v * kLanes, sums[r][v]);
  });
}

template <class Sum>
void multiply_words(const WordProduct& product, int64_t columns) {
  constexpr int64_t kWide = int64_t{kTileVectors} * kLanes;
  int64_t column = 0;
  for (; column + kWide - kLanes < columns; column += kWide) {
    multiply_columns<Sum, kTileVectors>(product, column);
  }
  for (; column + kLanes < columns; column += int64_t{2} * kLanes) {
    multiply_columns<Sum, 2>(product, column);
  }
  if (column < columns) multiply_columns<Sum, 1>(product, column);
}

/// Stores each lane as one of dot()'s operands.
BITFOLD_INLINE void store_codes(float* words, int64_t first, I32 codes) {
  using Codes = DotInput __attribute__((vector_size(kLanes * sizeof(DotInput))));
  store(reinterpret_cast<DotInput*>(words) + first, __builtin_convertvector(codes, Codes));
}

inline constexpr float kLeastPeak = 1e-30F;
inline constexpr int64_t kRowsAhead = 12;

/// NaN and infinity become some code, alike in every set.
BITFOLD_INLINE I32 signed_codes(F32 x, float factor) {
  return round_to_int(max(x * factor, splat(-127.0F)));
}

/// Writes the codes of a row plus `zero`.
BITFOLD_INLINE void quantize_row(const float* x, int64_t count, float factor, int32_t zero,
                                 float* words) {
  in_stretches<kLanes>(count, [&](int64_t i, int64_t lanes) BITFOLD_LAMBDA {
    store_codes(words, i, signed_codes(load_floats(x + i, lanes), factor) + zero);
  });
}

/// The rows of a head lie a whole token apart, which the hardware's prefetcher follows badly.
BITFOLD_INLINE void prefetch_row(StridedRows<const float> rows, int64_t row, int64_t count) {
  const uintptr_t first = bits_as<uintptr_t>(rows.data) + 4 * row * rows.stride;
  for (int64_t byte = 0; byte < 4 * count; byte += 64) {
    __builtin_prefetch(bits_as<const void*>(first + byte));
  }
}

/// Finds each row's scale, at which its largest magnitude is 127, and the inverse of that.
inline void measure_rows(StridedRows<const float> x, int64_t rows, int64_t count, float* scales,
                         float* factors) {
  for (int64_t row = 0; row < rows; ++row) {
    prefetch_row(x, row + kRowsAhead, count);
    F32 peaks = splat(kLeastPeak);
    in_stretches<kLanes>(count, [&](int64_t i, int64_t lanes) BITFOLD_LAMBDA {
      peaks = max(magnitude(load_floats(x.data + row * x.stride + i, lanes)), peaks);
    });
    scales[row] = greatest_lane(peaks);
  }
  for (int64_t row = 0; row < rows; row += kLanes) {
    const F32 peaks = load<F32>(scales + row);
    store(factors + row, 127.0F / peaks);
    store(scales + row, peaks * (1.0F / 127));
  }
}

/// Where each part of the scratch starts, in words.
template <int kPerWord>
struct AttentionLayout {
  explicit AttentionLayout(const AttentionSizes& sizes)
      // An odd number of cache lines, so that a panel's steps spread over the cache's sets.
      : keys(padded(sizes.keys) | 16), depth(padded(sizes.depth)), width(padded(sizes.width)) {}

  static int64_t padded(int64_t count) { return (count + 15) / 16 * 16; }

  int64_t keys;
  int64_t depth;
  int64_t width;
  int64_t key_panel = 0;
  int64_t value_panel = key_panel + padded(depth / kPerWord * keys);
  int64_t key_rows = value_panel + padded(keys / kPerWord * width);
  int64_t key_scales = key_rows + (kPerWord > 1 ? padded(depth / kPerWord * keys) : 0);
  int64_t key_sums = key_scales + keys;
  int64_t value_scales = key_sums + keys;
  int64_t query_rows = value_scales + keys;
  int64_t scores = query_rows + kTileRows * depth;
  int64_t weights = scores + kTileRows * keys;
  int64_t results = weights + kTileRows * keys;
  int64_t end = results + kTileRows * width;
};

template <class Sum>
class AttentionHead {
 public:
  static constexpr bool kInteger = std::is_same_v<Sum, I32>;
  static constexpr int kPerWord = kInteger ? kGroup : 1;

  static int64_t scratch_bytes(const AttentionSizes& sizes) {
    return 4 * AttentionLayout<kPerWord>(sizes).end;
  }

  static void run(const AttentionCall& call) {
    const AttentionHead head(call);
    // Tiles multiply whole vectors and all of their rows, which must not hold denormals.
    __builtin_memset(head.at(head.layout_.key_scales), 0,
                     4 * (head.layout_.end - head.layout_.key_scales));
    head.pack_keys();
    head.pack_values();
    for (int64_t first = 0; first < call.queries; first += kTileRows) {
      head.attend(first, min<int64_t>(call.queries - first, kTileRows));
    }
  }

 private:
  static constexpr int32_t kQueryZero = 128;
  /// Rows are measured this many at a time, and are still in the L1 cache when they are rounded.
  static constexpr int64_t kBlock = 16;

  using RowVectors = F32[kTileRows];

  explicit AttentionHead(const AttentionCall& call)
      : call_(call), keys_(call.sizes.keys), layout_(call.sizes) {}

  float* at(int64_t offset) const { return reinterpret_cast<float*>(call_.scratch) + offset; }
  static int64_t steps(int64_t count) { return (count + kPerWord - 1) / kPerWord; }

  void measure_block(StridedRows<const float> x, int64_t first, int64_t count, int64_t scales,
                     float* factors) const {
    measure_rows({x.data + first * x.stride, x.stride}, min(keys_ - first, kBlock), count,
                 at(scales + first), factors);
  }

  void pack_keys() const {
    const int64_t depth = call_.sizes.depth;
    const int64_t words = steps(depth);
    float* panel = at(layout_.key_panel);
    for (int64_t step = 0; step < words; ++step) {
      store(panel + step * layout_.keys + (keys_ - 1) / kLanes * kLanes, F32{});
    }
    if constexpr (!kInteger) {
      transpose(4, call_.k.data, call_.k.stride, panel, layout_.keys, keys_, depth);
    } else {
      const int64_t stride = layout_.depth / kPerWord;
      float factors[kBlock];
      for (int64_t key = 0; key < keys_; ++key) {
        if (key % kBlock == 0) measure_block(call_.k, key, depth, layout_.key_scales, factors);
        quantize_row(call_.k.data + key * call_.k.stride, depth, factors[key % kBlock], 0,
                     at(layout_.key_rows + key * stride));
      }
      transpose(4, at(layout_.key_rows), stride, panel, layout_.keys, keys_, words);
      // What the queries' zero point adds to each key's scores.
      store_codes(at(layout_.query_rows), 0, splat(kQueryZero));
      for (int64_t key = 0; key < keys_; key += kLanes) {
        I32 sums{};
        for (int64_t step = 0; step < words; ++step) {
          sums = multiply_words(sums, at(layout_.query_rows),
                                load<I32>(panel + step * layout_.keys + key));
        }
        store(at(layout_.key_sums + key), sums);
      }
    }
  }

  void pack_values() const {
    const int64_t width = call_.sizes.width;
    float block_factors[kBlock] = {};
    for (int64_t step = 0; step < steps(keys_); ++step) {
      if (kInteger && step * kPerWord % kBlock == 0) {
        measure_block(call_.v, step * kPerWord, width, layout_.value_scales, block_factors);
      }
      // Keys past the last have a weight of 0, so any row will do for them.
      const float* rows[kPerWord];
      float factors[kPerWord];
      BITFOLD_UNROLL
      for (int part = 0; part < kPerWord; ++part) {
        const int64_t key = min(step * kPerWord + part, keys_ - 1);
        rows[part] = call_.v.data + key * call_.v.stride;
        factors[part] = block_factors[key % kBlock];
      }
      float* words = at(layout_.value_panel + step * layout_.width);
      in_stretches<kLanes>(width, [&](int64_t i, int64_t lanes) BITFOLD_LAMBDA {
        if constexpr (kInteger) {
          constexpr int kBits = 32 / kPerWord;
          U32 word{};
          BITFOLD_UNROLL
          for (int part = 0; part < kPerWord; ++part) {
            const I32 codes = signed_codes(load_floats(rows[part] + i, lanes), factors[part]);
            word |= (bits_as<U32>(codes) & ((1U << kBits) - 1)) << (part * kBits);
          }
          store(words + i, word);
        } else {
          store(words + i, load_floats(rows[0] + i, lanes));
        }
      });
    }
  }

  /// Each stage takes all rows of the tile together. Those past `rows` hold old, harmless values.
  void attend(int64_t first, int64_t rows) const {
    float factors[kBlock] = {};
    RowVectors peaks;
    pack_queries(first, rows, factors);
    multiply_words<Sum>({{at(layout_.query_rows), layout_.depth},
                         {at(layout_.key_panel), layout_.keys},
                         steps(call_.sizes.depth),
                         {at(layout_.scores), layout_.keys}},
                        keys_);
    finish_scores(first, rows, factors, peaks);
    exponentiate(peaks, factors);
    if constexpr (kInteger) quantize_weights(peaks, factors);
    multiply_words<Sum>({{at(kInteger ? layout_.weights : layout_.scores), layout_.keys},
                         {at(layout_.value_panel), layout_.width},
                         steps(keys_),
                         {at(layout_.results), layout_.width}},
                        call_.sizes.width);
    for (int64_t r = 0; r < rows; ++r) {
      const float* sums = at(layout_.results + r * layout_.width);
      float* output = call_.output.data + (first + r) * call_.output.stride;
      in_stretches<kLanes>(call_.sizes.width, [&](int64_t i, int64_t lanes) BITFOLD_LAMBDA {
        const F32 sum = __builtin_convertvector(load<Sum>(sums + i), F32);
        store_floats(output + i, sum * factors[r], lanes);
      });
    }
  }

  /// Gives the factor of each row's sums.
  void pack_queries(int64_t first, int64_t rows, float* scales) const {
    const int64_t depth = call_.sizes.depth;
    const StridedRows<const float> q{call_.q.data + first * call_.q.stride, call_.q.stride};
    float factors[kBlock];
    if constexpr (kInteger) measure_rows(q, rows, depth, scales, factors);
    for (int64_t r = 0; r < rows; ++r) {
      float* words = at(layout_.query_rows + r * layout_.depth);
      if constexpr (kInteger) {
        quantize_row(q.data + r * q.stride, depth, factors[r], kQueryZero, words);
      } else {
        __builtin_memcpy(words, q.data + r * q.stride, 4 * depth);
      }
      scales[r] = kInteger ? scales[r] * call_.scale : call_.scale;
    }
  }

  template <class Body>
  static BITFOLD_INLINE void for_rows(const Body& body) {
    for_tile<kTileRows, 1>([&](int64_t r, int64_t) BITFOLD_LAMBDA { body(r); });
  }

  /// Scales the sums and adds their bias. The greatest score, which is finite, fills each `peaks`.
  BITFOLD_INLINE void finish_scores(int64_t first, int64_t rows, const float* factors,
                                    RowVectors& peaks) const {
    float* scores = at(layout_.scores);
    const float* sums = at(layout_.key_sums);
    const float* scales = at(layout_.key_scales);
    const int64_t stride = layout_.keys;
    const StridedRows<const float> bias = call_.bias;
    const float* biases[kTileRows];
    for_rows([&](int64_t r) BITFOLD_LAMBDA {
      biases[r] = bias.data + (first + min(r, rows - 1)) * bias.stride;
      peaks[r] = splat(-__FLT_MAX__);
    });
    in_stretches<kLanes>(keys_, [&](int64_t i, int64_t lanes) BITFOLD_LAMBDA {
      const I32 key_sums = load<I32>(sums + i);
      const F32 key_scales = load<F32>(scales + i);
      for_rows([&](int64_t r) BITFOLD_LAMBDA {
        float* place = scores + r * stride + i;
        F32 score =
            kInteger ? to_float(load<I32>(place) - key_sums) * key_scales : load<F32>(place);
        const F32 shift = bias.data != nullptr ? load_floats(biases[r] + i, lanes) : F32{};
        score = first_lanes_or(fma(score, splat(factors[r]), shift), lanes, -__builtin_inff());
        store(place, score);
        peaks[r] = max(score, peaks[r]);
      });
    });
    for_rows([&](int64_t r) BITFOLD_LAMBDA { peaks[r] = splat(greatest_lane(peaks[r])); });
  }

  /// Turns scores into weights, `peaks` into the greatest in each lane, and gives 1 / their sum.
  BITFOLD_INLINE void exponentiate(RowVectors& peaks, float* factors) const {
    constexpr int kParts = kSoftmaxWidth / kLanes;
    float* scores = at(layout_.scores);
    const float* scales = at(layout_.value_scales);
    const int64_t stride = layout_.keys;
    F32 sums[kTileRows][kParts] = {};
    float tops[kTileRows];
    for_rows([&](int64_t r) BITFOLD_LAMBDA {
      tops[r] = F32{peaks[r]}[0];
      peaks[r] = splat(kLeastPeak);
    });
    for (int64_t i = 0, keys = keys_; i < keys; i += kLanes) {
      RowVectors weights;
      for_rows([&](int64_t r) BITFOLD_LAMBDA {
        weights[r] = binary_exponent(load<F32>(scores + r * stride + i) - tops[r]);
      });
      exp2_of_negative(weights);
      for_rows([&](int64_t r) BITFOLD_LAMBDA {
        sums[r][i / kLanes % kParts] += weights[r];
        if constexpr (kInteger) weights[r] *= load<F32>(scales + i);
        store(scores + r * stride + i, weights[r]);
        peaks[r] = max(weights[r], peaks[r]);
      });
    }
    for_rows([&](int64_t r) BITFOLD_LAMBDA {
      const float sum = total_of(sums[r]);
      factors[r] = sum == 0 ? 0 : 1 / sum;
    });
  }

  /// Multiplies `factors` by the scales of the codes.
  BITFOLD_INLINE void quantize_weights(RowVectors& peaks, float* factors) const {
    const float* weights = at(layout_.scores);
    float* words = at(layout_.weights);
    const int64_t stride = layout_.keys;
    for_rows([&](int64_t r) BITFOLD_LAMBDA {
      const float peak = greatest_lane(peaks[r]);
      factors[r] *= peak * (1.0F / 255);
      peaks[r] = splat(255 / peak);
    });
    for (int64_t i = 0, keys = keys_; i < keys; i += kLanes) {
      for_rows([&](int64_t r) BITFOLD_LAMBDA {
        store_codes(words + r * stride, i,
                    round_to_int(load<F32>(weights + r * stride + i) * peaks[r]));
      });
    }
  }

  const AttentionCall call_;
  const int64_t keys_;
  const AttentionLayout<kPerWord> layout_;
};

template <class Sum>
inline constexpr AttentionKernel kAttention{AttentionHead<Sum>::run,
                                            AttentionHead<Sum>::scratch_bytes};

}  // namespace bitfold::BITFOLD_SET
