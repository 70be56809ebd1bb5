#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "text/description.h"

namespace bitfold {

using Normalizer = std::function<std::string(std::string_view text)>;

/// From the "normalizer" of a tokenizer.json, which may be null.
Normalizer make_normalizer(const Description& stage);

}  // namespace bitfold
