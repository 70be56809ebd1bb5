#include "report/run_digest.h"

#include <algorithm>

#include "data/numbers.h"

namespace bitfold {
namespace {

constexpr int64_t kValuesShown = 8;
constexpr int64_t kSamplesShown = 8;
constexpr int64_t kClassesShown = 5;

std::vector<ScoredClass> best_classes(const Tensor& scores) {
  std::vector<ScoredClass> classes;
  for (const float score : scores.to_vector<float>())
    classes.push_back({std::ssize(classes), score});
  std::stable_sort(classes.begin(), classes.end(),
                   [](const ScoredClass& a, const ScoredClass& b) { return a.score > b.score; });
  classes.resize(std::min(kClassesShown, std::ssize(classes)));
  return classes;
}

/// Whether it has one row of several floats for each sample, axes of length 1 aside.
bool looks_like_scores(const Tensor& values, int64_t samples) {
  const Shape& shape = values.shape();
  return holds_floats(values.dtype()) && shape.size() > 1 && shape[0] == samples &&
         values.size() > 0 && std::count(shape.begin() + 1, shape.end(), 1) == values.rank() - 2 &&
         all_finite(values);
}

}  // namespace

RunDigest digest_run(std::span<const NamedArray> outputs, int64_t samples) {
  RunDigest digest{samples};
  for (const auto& [name, values] : outputs) {
    const Tensor first =
        values.reshaped({values.size()}).rows(0, std::min(kValuesShown, values.size()));
    OutputDigest output{name, values.dtype(), values.shape(), first.to_vector<double>()};
    if (looks_like_scores(values, samples)) {
      for (int64_t sample = 0; sample < std::min(samples, kSamplesShown); ++sample) {
        output.top_classes.push_back(best_classes(values.rows(sample, sample + 1)));
      }
    }
    digest.outputs.push_back(std::move(output));
  }
  return digest;
}

}  // namespace bitfold
