#include "data/text_settings.h"

#include <zlib.h>

#include "data/text.h"
#include "text/base64.h"

namespace bitfold {
namespace {

/// Its size, a space, and the file in zlib's format and base64.
constexpr const char* kTokenizerKey = "bitfold.tokenizer";
constexpr const char* kMaxLengthKey = "bitfold.max_length";
constexpr uLongf kLargestTokenizer = uLongf{64} << 20;

std::string packed_tokenizer(const std::string& json) {
  uLongf size = compressBound(json.size());
  std::string packed(size, '\0');
  if (compress(reinterpret_cast<Bytef*>(packed.data()), &size,
               reinterpret_cast<const Bytef*>(json.data()), json.size()) != Z_OK) {
    fail("cannot compress the tokenizer");
  }
  return fmt::format("{} {}", json.size(), to_base64({packed.data(), size}));
}

std::string unpacked_tokenizer(std::string_view text) {
  const size_t space = text.find(' ');
  uLongf size = parse_number<uLongf>(text.substr(0, space)).value_or(0);
  const std::string packed = from_base64(text.substr(space + 1));
  std::string json(std::min(size, kLargestTokenizer), '\0');
  if (size != json.size() ||
      uncompress(reinterpret_cast<Bytef*>(json.data()), &size,
                 reinterpret_cast<const Bytef*>(packed.data()), packed.size()) != Z_OK) {
    bad_input("it is damaged");
  }
  return json;
}

}  // namespace

TextSettings stored_text_settings(const NameMap<std::string>& metadata) {
  TextSettings settings;
  if (const auto found = metadata.find(kTokenizerKey); found != metadata.end()) {
    settings.tokenizer = with_context("the tokenizer stored in the model",
                                      [&] { return unpacked_tokenizer(found->second); });
  }
  if (const auto found = metadata.find(kMaxLengthKey); found != metadata.end()) {
    settings.max_length = parse_number<int32_t>(found->second);
  }
  return settings;
}

void store_text_settings(const TextSettings& settings, int64_t most_bytes,
                         NameMap<std::string>& metadata) {
  if (settings.max_length) metadata[kMaxLengthKey] = std::to_string(*settings.max_length);
  metadata.erase(kTokenizerKey);
  if (settings.tokenizer.empty() || settings.tokenizer.size() > kLargestTokenizer) return;
  std::string packed = packed_tokenizer(settings.tokenizer);
  if (std::ssize(packed) <= most_bytes) metadata[kTokenizerKey] = std::move(packed);
}

}  // namespace bitfold
