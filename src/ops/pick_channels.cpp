// bitfold.PickChannels: a Gather along the last axis, by constant indices.
#include <algorithm>
#include <array>

#include "ops/families.h"
#include "ops/strided.h"

namespace bitfold {
namespace {

/// Where each byte of an output pixel lies in the input's.
Shape byte_indices(const Binding& binding) {
  const int64_t channels = binding.shape(0).back();
  const int size = addressable_bytes(binding.dtype(0));
  Shape bytes;
  for (const int64_t index : binding.constant(1).to_vector<int64_t>()) {
    if (index < -channels || index >= channels) {
      bad_input("index {} is out of range for an axis of size {}", index, channels);
    }
    for (int i = 0; i < size; ++i) bytes.push_back((index + channels) % channels * size + i);
  }
  return bytes;
}

/// Cuts the outputs of `pixels` neighbouring pixels into as few picks as their sources allow.
std::vector<BytePick> plan_picks(const Shape& indices, int64_t channels, int64_t pixels) {
  const int64_t count = std::ssize(indices);
  Shape sources;
  for (int64_t i = 0; i < pixels * count; ++i)
    sources.push_back(i / count * channels + indices[i % count]);
  std::vector<BytePick> picks;
  for (int64_t first = 0; first < std::ssize(sources); first += picks.back().count) {
    auto part = std::span(sources).subspan(
        first, std::min<int64_t>(kPickOutputs, std::ssize(sources) - first));
    while (std::ranges::max(part) - std::ranges::min(part) >= kPickReach)
      part = part.first(part.size() - 1);
    BytePick& pick = picks.emplace_back(BytePick{std::ranges::min(part), first, std::ssize(part)});
    std::ranges::transform(part, pick.indices, [&](int64_t source) { return source - pick.input; });
  }
  return picks;
}

std::vector<ValueType> infer_pick_channels(const Site& site) {
  Dims dims = site.dims(0);
  if (dims.empty() || site.dims(1).size() != 1) bad_input("it takes an axis, and a list");
  dims.back() = site.dims(1)[0];
  return {{site.dtype(0), dims}};
}

Step bind_pick_channels(const Binding& binding) {
  const Shape indices = byte_indices(binding);
  const int64_t inputs = binding.shape(0).back() * addressable_bytes(binding.dtype(0));
  const int64_t outputs = std::ssize(indices);
  const int64_t pixels = element_count(binding.shape(0)) / binding.shape(0).back();
  const int64_t together =
      std::max<int64_t>(std::min(kPickOutputs / outputs, kPickReach / inputs), 1);
  // The kernel reads a whole reach, so the last pixels go one byte at a time.
  const int64_t rows = std::max<int64_t>(pixels - ceil_div(kPickReach, inputs), 0) / together;
  const auto run = [=, picks = plan_picks(indices, inputs, together),
                    kernel = binding.kernels.pick_bytes](const Call& call) {
    const auto* x = call.input<uint8_t>(0);
    auto* y = call.output<uint8_t>();
    call.pool.for_ranges(
        rows, ceil_div(kTaskElements, together * inputs), [&](int64_t begin, int64_t end) {
          for (const BytePick& pick : picks) {
            kernel(pick, x + begin * together * inputs, together * inputs,
                   y + begin * together * outputs, together * outputs, end - begin);
          }
        });
    for (int64_t pixel = rows * together; pixel < pixels; ++pixel) {
      for (int64_t i = 0; i < outputs; ++i) {
        y[pixel * outputs + i] = x[pixel * inputs + indices[i]];
      }
    }
  };
  return {.run = run};
}

}  // namespace

std::span<const Operator> pick_channels_operators() {
  static constexpr std::array kOperators{
      Operator{"bitfold.PickChannels", infer_pick_channels, bind_pick_channels}};
  return kOperators;
}

}  // namespace bitfold
