#include "data/text_dataset.h"

#include <algorithm>
#include <numeric>

#include "data/batching.h"
#include "data/text.h"
#include "data/text_samples.h"
#include "text/tokenizer.h"

namespace bitfold {
namespace {

/// The positions of BERT and most of its kin.
constexpr int64_t kDefaultMaxLength = 512;

enum class TokenField { kId, kMask, kType, kPosition };

TokenField field_of(const Port& input) {
  const std::string name = lower_case(input.name);
  const auto has = [&](std::string_view part) { return name.find(part) != std::string::npos; };
  if (has("mask")) return TokenField::kMask;
  if (has("type") || has("segment")) return TokenField::kType;
  return has("position") ? TokenField::kPosition : TokenField::kId;
}

/// What a model's inputs ask of tokenized text.
struct TokenInputs {
  std::vector<TokenField> fields;
  std::vector<DType> dtypes;
  /// Whether they are [batch, length] rather than [length].
  bool batched = true;
  std::optional<int64_t> batch;
  std::optional<int64_t> length;

  explicit TokenInputs(std::span<const Port> inputs) {
    for (const Port& input : inputs) {
      const Dims dims = input.type.dims.value_or(Dims(2));
      const TokenField field = field_of(input);
      if (dims.empty() || dims.size() > 2 || has(field) || dims.back() == 0) {
        bad_input(
            "{}, which text cannot fill: it gives input_ids, attention_mask, token_type_ids and "
            "position_ids; fix the input with --const, or give an .npz file",
            describe_input(input));
      }
      fields.push_back(field);
      dtypes.push_back(input.type.dtype);
      batched = dims.size() == 2;
      if (batched && dims[0].is_number()) batch = fixed_batch(input);
      if (dims.back().is_number()) length = dims.back().value();
    }
  }

  bool has(TokenField field) const { return std::ranges::count(fields, field) > 0; }
};

class TextDataset final : public Dataset {
 public:
  TextDataset(TokenInputs inputs, std::vector<Encoding> encodings, std::vector<int64_t> labels,
              TokenPadding padding)
      : inputs_(std::move(inputs)),
        encodings_(std::move(encodings)),
        labels_(std::move(labels)),
        padding_(padding) {}

  int64_t size() const override { return std::ssize(encodings_); }
  bool has_labels() const override { return !labels_.empty(); }
  bool whole_feeds() const override { return !inputs_.batched; }
  int64_t batch_size() const override {
    constexpr int64_t kBatchTokens = 1024;
    if (!inputs_.batched || !inputs_.length) return inputs_.batch.value_or(1);
    return inputs_.batch.value_or(std::clamp<int64_t>(kBatchTokens / *inputs_.length, 1, 64));
  }

  Batch read(std::span<const int64_t> samples, ThreadPool& /*pool*/) const override {
    Batch batch{.count = std::ssize(samples)};
    int64_t length = inputs_.length.value_or(0);
    for (const int64_t sample : samples) {
      length = std::max<int64_t>(length, std::ssize(encodings_.at(sample).ids));
      if (has_labels()) batch.labels.push_back(labels_[sample]);
    }
    for (size_t i = 0; i < inputs_.fields.size(); ++i) {
      Tensor values(DType::kInt32, {inputs_.batch.value_or(batch.count), length});
      for (int64_t row = 0; row < batch.count; ++row) {
        fill(inputs_.fields[i], encodings_[samples[row]],
             values.mutable_values<int32_t>().subspan(row * length, length));
      }
      repeat_last_row(values, batch.count);
      if (!inputs_.batched) values = values.reshaped({length});
      batch.inputs.push_back(values.cast(inputs_.dtypes[i]));
    }
    return batch;
  }

 private:
  void fill(TokenField field, const Encoding& encoding, std::span<int32_t> row) const {
    const size_t count = encoding.ids.size();
    const std::span<int32_t> real = padding_.left ? row.last(count) : row.first(count);
    switch (field) {
      case TokenField::kId:
        std::ranges::fill(row, padding_.id);
        std::ranges::copy(encoding.ids, real.begin());
        break;
      case TokenField::kType:
        std::ranges::fill(row, padding_.type);
        std::ranges::copy(encoding.types, real.begin());
        break;
      case TokenField::kMask:
        std::ranges::fill(row, 0);
        std::ranges::fill(real, 1);
        break;
      case TokenField::kPosition:
        std::ranges::fill(row, 0);
        std::iota(real.begin(), row.end(), 0);
        break;
    }
  }

  TokenInputs inputs_;
  std::vector<Encoding> encodings_;
  std::vector<int64_t> labels_;
  TokenPadding padding_;
};

}  // namespace

std::shared_ptr<const Dataset> open_text(const std::filesystem::path& path,
                                         std::span<const Port> inputs, const TextSettings& settings,
                                         const Warn& warn) {
  TokenInputs wanted(inputs);
  const Tokenizer tokenizer =
      with_context("--tokenizer", [&] { return Tokenizer(settings.tokenizer); });
  int64_t max_length = settings.max_length.value_or(
      wanted.length.value_or(tokenizer.max_length().value_or(kDefaultMaxLength)));
  max_length = std::min(max_length, wanted.length.value_or(max_length));

  TextSamples samples = read_text_samples(path, warn);
  std::vector<Encoding> encodings;
  int64_t longest = 0;
  for (const TableRow& row : samples.rows) {
    with_context(fmt::format("{}: line {}", path.string(), row.line), [&] {
      encodings.push_back(tokenizer.encode(row.cells, max_length));
      if (encodings.back().ids.empty()) bad_input("it has no tokens; remove it");
    });
    longest = std::max<int64_t>(longest, std::ssize(encodings.back().ids));
  }
  const int64_t cut = std::ranges::count(encodings, true, &Encoding::truncated);
  if (cut > 0 && !settings.max_length) {
    warn(fmt::format("{} of the samples were cut to {} tokens{}", cut, max_length,
                     wanted.length ? "" : "; --max-length sets another limit"));
  }
  if (settings.uniform && !wanted.length && wanted.has(TokenField::kMask)) wanted.length = longest;
  return std::make_shared<TextDataset>(std::move(wanted), std::move(encodings),
                                       std::move(samples.labels), tokenizer.padding());
}

}  // namespace bitfold
