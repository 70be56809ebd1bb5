#include "measure/value_errors.h"

#include <deque>

#include "runtime/session.h"

namespace bitfold {
namespace {

/// A copy of an observed value in which axis 1 of the graph's value comes last. Most are so
/// already.
Tensor channels_last_copy(const Observation& seen) {
  const Tensor& value = seen.value;
  if (seen.channels_last || value.rank() < 3 || value.size() == 0) return value.copy();
  const int64_t channels = value.shape()[1];
  const int64_t places = value.size() / value.shape()[0] / channels;
  Tensor copy(DType::kFloat32, {value.shape()[0], places, channels});
  const float* from = value.values<float>().data();
  const std::span<float> to = copy.mutable_values<float>();
  for (int64_t start = 0; start < value.size(); start += places * channels) {
    for (int64_t channel = 0; channel < channels; ++channel) {
      for (int64_t place = 0; place < places; ++place) {
        to[start + place * channels + channel] = *from++;
      }
    }
  }
  return copy;
}

}  // namespace

std::vector<ErrorSums> value_errors(const WatchedGraph& expected, const WatchedGraph& actual,
                                    const Dataset& data, ThreadPool& pool) {
  Session expected_session(Model(expected.graph, {.observed = expected.values}), pool);
  Session actual_session(Model(actual.graph, {.observed = actual.values}), pool);
  std::vector<ErrorSums> errors(expected.values.size());
  for (int64_t sample = 0; sample < data.size(); ++sample) {
    const Batch batch = data.read({&sample, 1}, pool);
    // A loop shows a value many times. The models may also part ways, in their branches or in sizes
    // that depend on the data, and then there is nothing to compare.
    std::vector<std::deque<Tensor>> kept(errors.size());
    expected_session.run(batch.inputs, [&](const Observation& seen) {
      kept[seen.index].push_back(channels_last_copy(seen));
    });
    actual_session.run(batch.inputs, [&](const Observation& seen) {
      std::deque<Tensor>& twins = kept[seen.index];
      if (twins.empty()) return;
      if (const Tensor value = channels_last_copy(seen); value.size() == twins.front().size()) {
        errors[seen.index].add(twins.front().values<float>(), value.values<float>());
      }
      twins.pop_front();
    });
  }
  return errors;
}

}  // namespace bitfold
