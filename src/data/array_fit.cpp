#include "data/array_fit.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/convert.h"
#include "data/array_file.h"
#include "data/batching.h"
#include "data/files.h"
#include "data/numbers.h"
#include "data/text.h"

namespace bitfold {
namespace {

constexpr const char* kLabelsKey = "labels";

bool has_name(std::span<const std::string> names, std::string_view name) {
  return std::find(names.begin(), names.end(), name) != names.end();
}

std::string quoted_names(std::span<const std::string> names) {
  return fmt::format("'{}'", join(names, "', '"));
}

/// The name of the array for each input.
std::vector<std::string> choose_arrays(const ArrayFile& file, std::span<const Port> inputs) {
  std::vector<std::string> wanted;
  for (const Port& input : inputs) wanted.push_back(input.name);
  std::vector<std::string> unlabelled = file.names();
  std::erase(unlabelled, kLabelsKey);
  for (const std::string& name : wanted) {
    if (has_name(file.names(), name)) continue;
    if (inputs.size() == 1 && unlabelled.size() == 1) return unlabelled;
    if (has_name(file.names(), "")) {
      bad_input("it holds one array, but the model has the inputs {}; use an .npz with those names",
                quoted_names(wanted));
    }
    bad_input(
        "it has no array for input '{}', only {}; name each array after its input, and the "
        "labels '{}'",
        name, quoted_names(file.names()), kLabelsKey);
  }
  return wanted;
}

void check_element_type(const StoredArray& array, const Port& input) {
  if (holds_floats(array.dtype) == holds_floats(input.type.dtype)) return;
  bad_input(
      "the array has dtype {}, but {}; {}save it as {}", name_of(array.dtype),
      describe_input(input),
      array.dtype == DType::kUint8 ? "if these are pixels, scale them as in training, and " : "",
      name_of(input.type.dtype));
}

/// Whether the sizes agree from `first_axis` on.
bool sizes_fit(std::span<const int64_t> sizes, const Dims& dims, size_t first_axis) {
  if (sizes.size() != dims.size()) return false;
  for (size_t axis = first_axis; axis < dims.size(); ++axis) {
    if (conflict(sizes[axis], dims[axis])) return false;
  }
  return true;
}

std::string_view shape_remedy(const Shape& shape, const Dims& dims) {
  Shape batched = shape;
  batched.insert(batched.begin(), 1);
  if (sizes_fit(batched, dims, 1)) return "add a first axis, which counts the samples";
  if (shape.size() == 4) {
    if (sizes_fit(Shape{shape[0], shape[3], shape[1], shape[2]}, dims, 1)) {
      return "move the channels first, with transpose(0, 3, 1, 2)";
    }
    if (sizes_fit(Shape{shape[0], shape[2], shape[3], shape[1]}, dims, 1)) {
      return "move the channels last, with transpose(0, 2, 3, 1)";
    }
  }
  return "put the samples along axis 0, or add a first axis that holds a whole feed per entry";
}

void check_shape(const StoredArray& array, const Port& input) {
  if (array.bytes.size() == 0) {
    bad_input("the array for input '{}' is empty, of shape {}", input.name,
              shape_text(array.shape));
  }
  if (!input.type.dims || sizes_fit(array.shape, *input.type.dims, 1)) return;
  if (!array.shape.empty() && sizes_fit(std::span(array.shape).subspan(1), *input.type.dims, 0)) {
    return;
  }
  bad_input("the array has shape {}, but {}; {}", shape_text(array.shape), describe_input(input),
            shape_remedy(array.shape, *input.type.dims));
}

/// The common length of axis 0. An array with no axes serves every sample.
int64_t count_samples(std::span<const StoredArray> arrays, std::span<const Port> inputs) {
  const Port* first = nullptr;
  int64_t count = 1;
  for (size_t i = 0; i < arrays.size(); ++i) {
    if (arrays[i].shape.empty()) continue;
    if (first != nullptr && arrays[i].shape[0] != count) {
      bad_input(
          "it has {} samples for '{}' but {} for '{}'; every array counts the samples along axis "
          "0, "
          "so a state needs one more axis than its input has",
          count, first->name, arrays[i].shape[0], inputs[i].name);
    }
    first = &inputs[i];
    count = arrays[i].shape[0];
  }
  return count;
}

int64_t class_number(std::span<const double> row, int64_t sample) {
  if (row.size() > 1) {
    const auto hot = std::find(row.begin(), row.end(), 1.0);
    if (hot == row.end() || std::count(row.begin(), row.end(), 0.0) != std::ssize(row) - 1) {
      bad_input("the label of sample {} is neither a class number nor a one-hot row", sample);
    }
    return hot - row.begin();
  }
  const std::optional<int64_t> label = as_class_number(row[0]);
  if (!label)
    bad_input("the label of sample {} is {}; labels are class numbers from 0", sample, row[0]);
  return *label;
}

std::vector<int64_t> read_class_numbers(const StoredArray& array, int64_t count) {
  if ((array.shape.empty() ? 1 : array.shape[0]) != count || array.bytes.size() == 0) {
    bad_input("'{}' has shape {}, but there are {} samples; give one label for each", kLabelsKey,
              shape_text(array.shape), count);
  }
  const Tensor values = array.load().cast(DType::kFloat64);
  const int64_t width = values.size() / count;
  std::vector<int64_t> labels(count);
  for (int64_t sample = 0; sample < count; ++sample) {
    labels[sample] = class_number(values.values<double>().subspan(sample * width, width), sample);
  }
  return labels;
}

}  // namespace

bool holds_feeds(const StoredArray& array, const Port& input) {
  return array.shape.empty() || (input.type.dims && array.shape.size() > input.type.dims->size());
}

FittedArrays fit_arrays(const std::filesystem::path& path, std::span<const Port> inputs) {
  const Tensor bytes = map_bytes(path);
  return with_context(path.string(), [&] {
    const ArrayFile file(path, bytes);
    const std::vector<std::string> names = choose_arrays(file, inputs);
    FittedArrays fitted;
    for (size_t i = 0; i < inputs.size(); ++i) {
      const StoredArray& array = fitted.arrays.emplace_back(file.open(names[i]));
      check_shape(array, inputs[i]);
      check_element_type(array, inputs[i]);
      fitted.whole_feeds |= holds_feeds(array, inputs[i]);
    }
    fitted.count = count_samples(fitted.arrays, inputs);
    if (has_name(file.names(), kLabelsKey) && !has_name(names, kLabelsKey)) {
      fitted.labels = read_class_numbers(file.open(kLabelsKey), fitted.count);
    }
    release_pages(bytes);
    return fitted;
  });
}

std::optional<Tensor> first_value(const std::filesystem::path& path, const Port& input) {
  const Tensor bytes = map_bytes(path);
  return with_context(path.string(), [&]() -> std::optional<Tensor> {
    const ArrayFile file(path, bytes);
    if (!has_name(file.names(), input.name)) return std::nullopt;
    const StoredArray array = file.open(input.name);
    check_shape(array, input);
    check_element_type(array, input);
    Shape shape = array.shape;
    std::vector<int64_t> rows{0};
    if (!holds_feeds(array, input)) {
      rows.resize(shape[0] = std::min(shape[0], fixed_batch(input).value_or(1)));
      std::iota(rows.begin(), rows.end(), 0);
    } else if (!shape.empty()) {
      shape.erase(shape.begin());
    }
    Tensor stored(array.dtype, shape);
    array.copy_rows(rows, stored.data());
    Tensor value = stored.cast(input.type.dtype);
    with_context(input.name, [&] { convert_sample(stored, value); });
    return value;
  });
}

void convert_sample(const Tensor& sample, Tensor& target) {
  const bool converts = sample.dtype() != target.dtype();
  if (converts)
    convert(sample.dtype(), sample.data(), target.dtype(), target.data(), sample.size());
  if (holds_floats(target.dtype()) ? all_finite(target) : !converts) return;

  const std::vector<double> before = sample.to_vector<double>();
  const std::vector<double> after = target.to_vector<double>();
  for (size_t i = 0; i < before.size(); ++i) {
    if (!std::isfinite(before[i])) {
      bad_input("it holds {} at element {}; remove or repair the sample",
                std::isnan(before[i]) ? "NaN" : "an infinity", i);
    }
    if (holds_floats(target.dtype()) ? !std::isfinite(after[i]) : after[i] != before[i]) {
      bad_input("it holds {}, which does not fit in {}", before[i], name_of(target.dtype()));
    }
  }
}

}  // namespace bitfold
