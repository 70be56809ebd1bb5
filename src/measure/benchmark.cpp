#include "measure/benchmark.h"

#include <algorithm>
#include <chrono>

#include "base/platform.h"
#include "kernels/peak.h"
#include "measure/model_loading.h"
#include "measure/traffic.h"

namespace bitfold {
namespace {

/// Calls `action`, and adds the time that it takes to `milliseconds`.
template <class Action>
auto counting_time(double& milliseconds, const Action& action) {
  const auto start = std::chrono::steady_clock::now();
  auto result = action();
  milliseconds +=
      std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count();
  return result;
}

}  // namespace

Benchmark benchmark(const std::filesystem::path& path, const BenchmarkOptions& options,
                    ThreadPool& pool) {
  Benchmark result{.threads = pool.threads()};
  Session session = counting_time(result.load_ms, [&] { return Session(load_model(path), pool); });
  const Model& model = session.model();
  const std::vector<Tensor> inputs =
      options.inputs ? options.inputs(model) : seeded_inputs(model.inputs(), options.sizes);
  const std::vector<StepInfo> steps =
      counting_time(result.load_ms, [&] { return session.steps(inputs); });

  for (size_t i = 0; i < inputs.size(); ++i) {
    result.inputs.push_back(
        {model.inputs()[i].name, ValueType::of(inputs[i].dtype(), inputs[i].shape())});
  }
  for (const StepInfo& step : steps) result.macs += step.macs;
  result.latency = measure_latency(session, inputs, options.allowance);
  result.peak_rss_bytes = peak_resident_bytes();
  result.isa = model.kernels().name;
  result.int8_peak_gmacs = measure_int8_peak(model.kernels());
  if (!options.layers) return result;

  TimeAllowance allowance = options.allowance;
  allowance.seconds /= 2;
  const std::vector<double> seconds = median_step_seconds(session, inputs, allowance);
  const double peak = result.int8_peak_gmacs * 1e9 * pool.threads();
  const std::vector<Traffic> traffic = traffic_of(model, inputs, steps);
  const std::vector<double> moving = least_seconds_to_move(traffic, pool);
  for (size_t i = 0; i < steps.size(); ++i) {
    TimedStep& layer = result.layers.emplace_back(
        TimedStep{steps[i], seconds[i] * 1e3, traffic[i].weights + traffic[i].values});
    const double multiplying = static_cast<double>(steps[i].macs) / peak;
    const double least = std::max(multiplying, moving[i]);
    if ((steps[i].macs > 0 && !steps[i].integer) || least == 0 || seconds[i] == 0) continue;
    layer.share_of_limit = 100 * least / seconds[i];
    layer.limit = multiplying > moving[i] ? "compute" : "memory";
  }
  return result;
}

}  // namespace bitfold
