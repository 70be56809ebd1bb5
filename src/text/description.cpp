#include "text/description.h"

#include <limits>

#include "base/error.h"

namespace bitfold {

const Description& member(const Description& object, std::string_view key) {
  static const Description missing;
  const auto found = object.find(std::string(key));
  return found == object.end() ? missing : *found;
}

std::string_view string_of(const Description& value) {
  return value.get_ref<const std::string&>();
}

int32_t id_of(const Description& value) {
  if (!value.is_number_unsigned() || value.get<uint64_t>() > std::numeric_limits<int32_t>::max()) {
    bad_input("an id is not a whole number from 0 to 2^31 - 1");
  }
  return value.get<int32_t>();
}

std::vector<const Description*> steps_of(const Description& stage, std::string_view key) {
  std::vector<const Description*> steps;
  for (std::vector<const Description*> open{&stage}; !open.empty();) {
    const Description& step = *open.back();
    open.pop_back();
    if (step.is_null()) continue;
    if (string_of(step.at("type")) != "Sequence") {
      steps.push_back(&step);
      continue;
    }
    const Description& inner = step.at(std::string(key));
    for (size_t i = inner.size(); i > 0; --i) open.push_back(&inner.at(i - 1));
  }
  return steps;
}

Pattern pattern_of(const Description& step) {
  const Description& pattern = step.at("pattern");
  if (pattern.contains("Regex")) return regex_pattern(string_of(pattern.at("Regex")));
  return literal_pattern(pattern.at("String").get<std::string>());
}

}  // namespace bitfold
