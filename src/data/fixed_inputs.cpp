#include "data/fixed_inputs.h"

#include <algorithm>

#include "data/array_fit.h"
#include "data/batching.h"
#include "data/text.h"

namespace bitfold {
namespace {

/// The input's name follows it.
constexpr std::string_view kFixedInputKey = "bitfold.const.";

Tensor fixed_value(const Port& input, std::string_view text) {
  std::vector<double> numbers;
  for (const std::string_view part : split(text, ",")) {
    const std::optional<double> number =
        part == "true" ? 1 : (part == "false" ? 0 : parse_number<double>(part));
    if (!number) bad_input("'{}' is not a number", part);
    numbers.push_back(*number);
  }
  const Dims dims = input.type.dims.value_or(Dims(numbers.size() > 1 ? 1 : 0));
  const Shape shape = shape_for(dims, std::ssize(numbers));
  if (numbers.size() == 1) numbers.assign(element_count(shape), double{numbers[0]});
  if (std::ssize(numbers) != element_count(shape)) {
    bad_input("{}; give one value, or one for each element", describe_input(input));
  }
  Tensor value(input.type.dtype, shape);
  convert_sample(Tensor::of(shape, numbers), value);
  return value;
}

void fix_input(const std::string& name, const std::string& value, Graph& model) {
  const std::string key = std::string(kFixedInputKey) + name;
  const auto input = std::ranges::find(model.inputs, name, &Port::name);
  if (input != model.inputs.end()) {
    model.constants[name] = fixed_value(*input, value);
    model.inputs.erase(input);
    model.metadata[key] = value;
    return;
  }
  const auto stored = model.metadata.find(key);
  if (stored == model.metadata.end()) {
    bad_input("the model has no such input, only {}", quoted_port_names(model.inputs));
  }
  if (stored->second != value) bad_input("the model was made with it fixed to {}", stored->second);
}

}  // namespace

void fix_inputs(const FixedInputs& values, Graph& model) {
  for (const auto& entry : values) {
    with_context(fmt::format("--const {}={}", entry.first, entry.second),
                 [&] { fix_input(entry.first, entry.second, model); });
  }
}

FixedInputs stored_fixed_inputs(const NameMap<std::string>& metadata) {
  FixedInputs values;
  for (const auto& [key, value] : metadata) {
    if (key.starts_with(kFixedInputKey)) values[key.substr(kFixedInputKey.size())] = value;
  }
  return values;
}

}  // namespace bitfold
