#include "measure/latency.h"

#include <algorithm>
#include <chrono>
#include <random>

#include "data/numbers.h"
#include "measure/statistics.h"

#include "base/limits.h"

namespace bitfold {
namespace {

Shape shape_to_time(const Port& port, const InputSizes& sizes) {
  const std::optional<Dims>& dims = port.type.dims;
  if (const auto given = sizes.shapes.find(port.name); given != sizes.shapes.end()) {
    const Shape& shape = given->second;
    const auto fits = [](const Dim& dim, int64_t size) { return !conflict(dim, size); };
    if (dims && !std::equal(dims->begin(), dims->end(), shape.begin(), shape.end(), fits)) {
      bad_input("input '{}' has shape {}, which {} does not fit", port.name, dims_text(*dims),
                shape_text(shape));
    }
    return shape;
  }
  if (!dims) bad_input("input '{0}' has no shape; give one with --shape {0}=SIZES", port.name);
  Shape shape;
  for (const Dim& dim : *dims) {
    if (!dim.is_number() && !shape.empty()) {
      bad_input("input '{0}' has shape {1}; give its sizes with --shape {0}=SIZES", port.name,
                dims_text(*dims));
    }
    shape.push_back(dim.is_number() ? dim.value() : sizes.batch.value_or(1));
  }
  return shape;
}

Tensor seeded_tensor(DType dtype, const Shape& shape, std::mt19937_64& random) {
  constexpr int64_t kMaxElements = int64_t{1} << 30;
  if (element_count(shape) > kMaxElements) {
    bad_input("an input of shape {} is too large to time; the limit is {} elements",
              shape_text(shape), kMaxElements);
  }
  const bool real = holds_floats(dtype);
  Tensor tensor(DType::kFloat32, shape);
  for (float& value : tensor.mutable_values<float>()) {
    value = real ? static_cast<float>(random() >> 40U) * 0x1p-23F - 1 : 1;
  }
  return tensor.cast(dtype);
}

double seconds_since(std::chrono::steady_clock::time_point start) {
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

/// Warms the session up, then calls `measure` for as long as the allowance lasts.
template <class Measure>
void repeat_warm(Session& session, std::span<const Tensor> inputs, const TimeAllowance& allowance,
                 const Measure& measure) {
  const auto repeat = [&](double seconds, int64_t min_runs, const auto& action) {
    const auto start = std::chrono::steady_clock::now();
    for (int64_t runs = 0;
         runs < min_runs || (runs < allowance.max_runs && seconds_since(start) < seconds); ++runs) {
      action();
    }
  };
  session.run(inputs);  // Makes the plan, which may take longer than the whole allowance.
  repeat(allowance.seconds / 10, 0, [&] { session.run(inputs); });
  repeat(allowance.seconds, std::max<int64_t>(allowance.min_runs, 1), measure);
}

}  // namespace

std::vector<Tensor> seeded_inputs(std::span<const Port> inputs, const InputSizes& sizes,
                                  uint64_t seed) {
  if (sizes.batch && *sizes.batch < 1) bad_input("--batch must be at least 1");
  for (const auto& given : sizes.shapes) {
    if (std::ranges::find(inputs, given.first, &Port::name) == inputs.end()) {
      bad_input("the model has no input '{}'; `bitfold inspect` lists its inputs", given.first);
    }
  }
  std::mt19937_64 random(seed);
  std::vector<Tensor> tensors;
  int64_t bytes = 0;
  for (const Port& port : inputs) {
    const Shape shape = shape_to_time(port, sizes);
    if ((bytes += byte_count(port.type.dtype, shape)) > kMostDerivedBytes) {
      bad_input("input '{}' of shape {} is too large to make up: the limit is {} bytes", port.name,
                shape_text(shape), kMostDerivedBytes);
    }
    tensors.push_back(seeded_tensor(port.type.dtype, shape, random));
  }
  const auto has_batch = [&](const Tensor& tensor) {
    return tensor.rank() > 0 && tensor.shape()[0] == sizes.batch;
  };
  if (sizes.batch && !tensors.empty() && std::ranges::none_of(tensors, has_batch)) {
    bad_input("input '{}' is fixed at shape {}, so --batch {} cannot apply", inputs[0].name,
              shape_text(tensors[0].shape()), *sizes.batch);
  }
  return tensors;
}

Latency measure_latency(Session& session, std::span<const Tensor> inputs,
                        const TimeAllowance& allowance) {
  std::vector<double> times;
  repeat_warm(session, inputs, allowance, [&] {
    const auto start = std::chrono::steady_clock::now();
    session.run(inputs);
    times.push_back(1000 * seconds_since(start));
  });
  std::sort(times.begin(), times.end());
  return {.median_ms = median(times),
          .min_ms = times.front(),
          .p90_ms = times[times.size() * 9 / 10],
          .runs = std::ssize(times)};
}

std::vector<double> median_step_seconds(Session& session, std::span<const Tensor> inputs,
                                        const TimeAllowance& allowance) {
  std::vector<std::vector<double>> times;
  repeat_warm(session, inputs, allowance, [&] {
    const std::vector<double> seconds = session.time_steps(inputs);
    times.resize(seconds.size());
    for (size_t step = 0; step < seconds.size(); ++step) times[step].push_back(seconds[step]);
  });
  std::vector<double> medians(times.size());
  std::ranges::transform(times, medians.begin(), median);
  return medians;
}

}  // namespace bitfold
