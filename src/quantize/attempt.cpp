#include "quantize/attempt.h"

#include "onnx/model_file.h"
#include "quantize/search.h"

namespace bitfold {

Attempt written(Attempt attempt) {
  attempt.bytes = serialize_model(attempt.quantized.graph);
  attempt.unwritten = std::exchange(attempt.quantized.graph, parse_onnx(attempt.bytes));
  return attempt;
}

Attempt build_attempt(WeightCache& cache, const Recipe& recipe) {
  const Calibration& calibration = cache.calibration();
  return written(
      {.float_graph = calibration.graph,
       .quantized = apply_recipe(cache, recipe),
       .calibration_samples = calibration.data != nullptr ? calibration.data->size() : 0});
}

void verify_attempt(QuantizeJob& job, Attempt& attempt) {
  if (!job.reference) const Model must_load(attempt.quantized.graph);
  if (job.reference)
    attempt.evaluation = compare(attempt.quantized.graph, *job.reference, job.progress);
}

Attempt attempt_options(QuantizeJob& job, const QuantizeOptions& options) {
  const std::shared_ptr<const Dataset>& data = job.samples.calibration;
  if (data && leaves_a_search(options)) return search_budget(job, options);
  const Recipe recipe = sparing(job.unreached, pinned_recipe(job.model, options, data != nullptr));
  const Calibration calibration =
      data ? calibrate(job.model, leaving_out(job.unreached, recipe), *data, job.pool, job.progress)
           : Calibration{job.model};
  WeightCache cache(calibration, job.pool, job.progress);
  Attempt attempt = build_attempt(cache, recipe);
  verify_attempt(job, attempt);
  return attempt;
}

}  // namespace bitfold
