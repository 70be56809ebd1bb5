#pragma once

#include <string>
#include <string_view>

namespace bitfold {

std::string to_base64(std::string_view bytes);
/// Rejects other characters.
std::string from_base64(std::string_view text);

}  // namespace bitfold
