#include "text/tokenizer.h"

#include "base/error.h"
#include "text/added_tokens.h"
#include "text/normalizer.h"
#include "text/post_processor.h"
#include "text/pre_tokenizer.h"
#include "text/subwords.h"
#include "text/unicode.h"

namespace bitfold {
namespace {

TokenPadding padding_of(const Description& file) {
  if (const Description& padding = member(file, "padding"); !padding.is_null()) {
    return {id_of(padding.at("pad_id")), id_of(padding.at("pad_type_id")),
            string_of(padding.at("direction")) == "Left"};
  }
  for (const std::string_view name : {"[PAD]", "<pad>", "<|pad|>", "<|endoftext|>", "</s>"}) {
    for (const Description& token : member(file, "added_tokens")) {
      if (string_of(token.at("content")) == name) return {id_of(token.at("id"))};
    }
  }
  return {};
}

}  // namespace

class Tokenizer::Pipeline {
 public:
  explicit Pipeline(const Description& file)
      : padding(padding_of(file)),
        post_processor(member(file, "post_processor"), member(file, "truncation")),
        normalizer_(make_normalizer(member(file, "normalizer"))),
        raw_tokens_(member(file, "added_tokens"), nullptr),
        normalized_tokens_(member(file, "added_tokens"), normalizer_),
        pre_tokenizer_(make_pre_tokenizer(member(file, "pre_tokenizer"))),
        model_(make_subword_model(file.at("model"))) {
    const Description& truncation = member(file, "truncation");
    if (!truncation.is_null()) max_length = id_of(truncation.at("max_length"));
  }

  std::vector<int32_t> ids_of(std::string_view text) const {
    std::vector<int32_t> ids;
    for (const AddedTokens::Part& part : raw_tokens_.split(text)) {
      if (part.id) {
        ids.push_back(*part.id);
      } else {
        append_normalized(normalizer_(part.text), part.text.data() == text.data(), ids);
      }
    }
    return ids;
  }

  std::optional<int64_t> max_length;
  TokenPadding padding;
  PostProcessor post_processor;

 private:
  void append_normalized(std::string_view text, bool leads, std::vector<int32_t>& ids) const {
    for (const AddedTokens::Part& part : normalized_tokens_.split(text)) {
      if (part.id) {
        ids.push_back(*part.id);
        continue;
      }
      std::vector<Word> words;
      pre_tokenizer_({std::string(part.text), leads && part.text.data() == text.data()}, words);
      for (const Word& word : words) model_(word.text, ids);
    }
  }

  Normalizer normalizer_;
  AddedTokens raw_tokens_;
  AddedTokens normalized_tokens_;
  PreTokenizer pre_tokenizer_;
  SubwordModel model_;
};

Tokenizer::Tokenizer(std::string_view json) {
  try {
    pipeline_ = std::make_shared<Pipeline>(Description::parse(json));
  } catch (const Description::exception& error) {
    const std::string_view cause = error.what();
    bad_input("it is not a tokenizer.json as the `tokenizers` package writes them ({})",
              cause.substr(cause.find(' ') + 1, 200));
  }
}

Encoding Tokenizer::encode(std::span<const std::string> texts, int64_t max_length) const {
  std::vector<std::vector<int32_t>> ids;
  for (const std::string& text : texts) {
    if (valid_utf8_length(text) != text.size()) bad_input("it is not UTF-8; save the file as such");
    ids.push_back(pipeline_->ids_of(text));
  }
  return pipeline_->post_processor.assemble(ids, max_length);
}

std::optional<int64_t> Tokenizer::max_length() const {
  return pipeline_->max_length;
}

const TokenPadding& Tokenizer::padding() const {
  return pipeline_->padding;
}

}  // namespace bitfold
