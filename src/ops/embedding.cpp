// bitfold.Embedding: a Gather of rows from packed weights, which decodes only the rows it takes.
#include "base/arithmetic.h"
#include "ops/families.h"
#include "ops/layer_weights.h"

namespace bitfold {
namespace {

std::vector<ValueType> infer_embedding(const Site& site) {
  const Dims table = layer_weight_dims(site);
  Dims dims = site.dims(kLayerInput);
  dims.insert(dims.end(), table.begin() + 1, table.end());
  return {{DType::kFloat32, dims}};
}

Step bind_embedding(const Binding& binding) {
  constexpr int64_t kGrainElements = 8192;
  const auto decoder = binding.cache.get<WeightDecoder>(
      "decoder", [&] { return WeightDecoder(layer_weights(binding, 0)); });
  const auto run = [decoder, rows = layer_weight_dims(binding)[0].value(),
                    count = element_count(binding.shape(kLayerInput)),
                    wide = binding.dtype(kLayerInput) == DType::kInt64](const Call& call) {
    const int64_t size = decoder->row_size();
    call.pool.for_ranges(count, ceil_div(kGrainElements, size), [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        const int64_t index = wide ? call.input<int64_t>(0)[i] : call.input<int32_t>(0)[i];
        if (index < -rows || index >= rows)
          bad_input("index {} is outside its {} rows", index, rows);
        decoder->decode_row((index + rows) % rows, call.output<float>() + i * size);
      }
    });
  };
  return {.run = run,
          .kernel = fmt::format("embedding, {}-bit", binding.node.get<int64_t>("weight_bits"))};
}

}  // namespace

std::span<const Operator> embedding_operators() {
  static constexpr Operator kOperators[] = {{"bitfold.Embedding", infer_embedding, bind_embedding}};
  return kOperators;
}

}  // namespace bitfold
