// The summaries of `run`, `bench` and `inspect`.
#include <algorithm>

#include "data/text.h"
#include "report/summary.h"
#include "report/table.h"
#include "report/wording.h"

namespace bitfold {
namespace {

std::string port_text(const Port& port) {
  return fmt::format("{}: {} {}", port.name, name_of(port.type.dtype),
                     port.type.dims ? dims_text(*port.type.dims) : "of any shape");
}

std::string values_view(const OutputDigest& output, int64_t samples) {
  std::vector<std::string> values;
  for (const double value : output.first_values) values.push_back(fmt::format("{:.6g}", value));
  if (std::ssize(values) < element_count(output.shape)) values.emplace_back("...");
  if (output.top_classes.empty()) return fmt::format("  {}\n", join(values, ", "));

  Table table(std::string(output.top_classes[0].size() + 1, 'l'));
  for (size_t sample = 0; sample < output.top_classes.size(); ++sample) {
    std::vector<std::string> cells{fmt::format("sample {}:", sample)};
    for (const ScoredClass& scored : output.top_classes[sample]) {
      cells.push_back(fmt::format("class {} ({:.3g})", scored.index, scored.score));
    }
    table.add(cells);
  }
  const int64_t hidden = samples - std::ssize(output.top_classes);
  return table.text("  ") + (hidden > 0 ? fmt::format("  and {} more\n", count_text(hidden)) : "");
}

std::string timed_layers(const std::vector<TimedStep>& layers) {
  double total_ms = 0;
  for (const TimedStep& layer : layers) total_ms += layer.median_ms;
  Table table("lllrrrl");
  table.add({"Layer", "kernel", "output", "ms", "of time", "of limit", "limit"});
  for (const auto& [step, median_ms, bytes, share, limit] : layers) {
    table.add({short_name(step.name), step.kernel, shape_text(step.output_shape),
               fmt::format("{:.4f}", median_ms),
               fmt::format("{:.1f}%", 100 * median_ms / std::max(total_ms, 1e-9)),
               share ? fmt::format("{:.0f}%", *share) : "", limit.value_or("")});
  }
  return table.text();
}

std::string inspected_layers(const Inspection& result) {
  Table table("llrrrrl");
  table.add({"Layer", "op", "parameters", "bits", "bytes", "MACs", result.macs ? "kernel" : ""});
  for (const InspectedLayer& layer : result.layers) {
    const auto figure = [](int64_t count) { return count > 0 ? count_text(count) : ""; };
    const StepInfo step = layer.step.value_or(StepInfo{.kernel = result.macs ? "folded" : ""});
    table.add({short_name(layer.name), layer.op, figure(layer.parameters),
               figure(layer.weight_bits.value_or(0)), figure(layer.bytes), figure(step.macs),
               step.kernel});
  }
  return table.text();
}

}  // namespace

std::string summary_of(const RunDigest& result) {
  constexpr size_t kArraysShown = 16;
  std::string text;
  for (size_t i = 0; i < std::min(result.outputs.size(), kArraysShown); ++i) {
    const OutputDigest& output = result.outputs[i];
    text += printable(port_text({output.name, ValueType::of(output.dtype, output.shape)})) + '\n';
    if (result.written.empty()) text += values_view(output, result.samples);
  }
  if (result.outputs.size() > kArraysShown) {
    text += fmt::format("and {} more\n", result.outputs.size() - kArraysShown);
  }
  return text;
}

std::string summary_of(const Benchmark& result) {
  const Latency& latency = result.latency;
  const double gmacs = static_cast<double>(result.macs) / 1e6 / latency.median_ms;
  Table figures("ll");
  for (const Port& input : result.inputs) figures.add({"Input", port_text(input)});
  figures.add({"Kernels", fmt::format("{}, {}", result.isa, count_text(result.threads, "thread"))});
  figures.add({"Latency",
               fmt::format("{} (median of {}; best {}, 90% under {})",
                           milliseconds_text(latency.median_ms), count_text(latency.runs, "call"),
                           milliseconds_text(latency.min_ms), milliseconds_text(latency.p90_ms))});
  figures.add({"Rate", fmt::format("{:.1f} GMAC/s; the int8 peak is {:.0f} a core", gmacs,
                                   result.int8_peak_gmacs)});
  figures.add({"Load", milliseconds_text(result.load_ms)});
  figures.add({"Peak memory", bytes_text(result.peak_rss_bytes)});
  return (result.layers.empty() ? "" : timed_layers(result.layers) + '\n') + figures.text();
}

std::string summary_of(const Inspection& result) {
  Table figures("ll");
  for (const Port& input : result.inputs) figures.add({"Input", port_text(input)});
  for (const Port& output : result.outputs) figures.add({"Output", port_text(output)});
  figures.add({"File", fmt::format("{}, opset {}", bytes_text(result.bytes), result.opset)});
  figures.add({"Parameters", count_text(result.parameters)});
  figures.add({"MACs", result.macs ? count_text(*result.macs) : "unknown"});
  figures.add({"Kernels", result.isa});
  for (const auto& [key, value] : result.metadata) {
    if (key.starts_with("bitfold.")) figures.add({"Metadata", fmt::format("{}: {}", key, value)});
  }
  for (const std::string& problem : result.problems) figures.add({"Problem", problem});
  if (result.problems.empty()) figures.add({"Problems", "none"});
  return inspected_layers(result) + '\n' + figures.text();
}

}  // namespace bitfold
