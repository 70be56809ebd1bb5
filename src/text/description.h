// Reading the parts of a tokenizer.json. A missing key or a wrong type throws Json::exception.
#pragma once

#include <nlohmann/json.hpp>
#include <string>
#include <string_view>
#include <vector>

#include "text/pattern.h"

namespace bitfold {

using Description = nlohmann::json;

/// The value of a key, which is null if it is missing.
const Description& member(const Description& object, std::string_view key);

template <class T>
T member_or(const Description& object, std::string_view key, T fallback) {
  const Description& value = member(object, key);
  return value.is_null() ? fallback : value.get<T>();
}

std::string_view string_of(const Description& value);
/// Rejects a number that cannot be a token's id.
int32_t id_of(const Description& value);

/// The steps of a stage: none for null, and those that a "Sequence" lists under `key`.
std::vector<const Description*> steps_of(const Description& stage, std::string_view key);

/// The "pattern" of a step.
Pattern pattern_of(const Description& step);

}  // namespace bitfold
