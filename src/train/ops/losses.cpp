// Each loss gives its own gradient too, which is where a backward pass starts.
#include <array>
#include <cmath>
#include <numeric>

#include "train/ops/operators.h"

namespace bitfold {
namespace {

std::vector<ValueType> infer_loss(const Site& site) {
  return {{DType::kFloat32, Dims{}}, {DType::kFloat32, site.dims(0)}};
}

/// The logarithms of the probabilities that one sample's scores give at a temperature.
class LogProbabilities {
 public:
  LogProbabilities(std::span<const float> scores, double temperature)
      : scores_(scores),
        temperature_(temperature),
        offset_(std::ranges::max(scores) / temperature) {
    double sum = 0;
    for (size_t i = 0; i < scores.size(); ++i) sum += std::exp((*this)[i]);
    offset_ += std::log(sum);
  }

  double operator[](size_t index) const { return scores_[index] / temperature_ - offset_; }

 private:
  std::span<const float> scores_;
  double temperature_;
  double offset_;
};

/// Both add `weight` times their gradient, and return that times the loss.
double add_cross_entropy(std::span<const float> scores, int64_t label, double weight,
                         float* gradient) {
  if (label < 0 || label >= std::ssize(scores)) {
    bad_input("a label is {}, but the model has {} classes", label, scores.size());
  }
  const LogProbabilities own(scores, 1);
  for (size_t i = 0; i < scores.size(); ++i) gradient[i] += weight * std::exp(own[i]);
  gradient[label] -= weight;
  return -weight * own[label];
}

/// Times the square of the temperature, which keeps the gradient's size whatever that is.
double add_divergence(std::span<const float> scores, std::span<const float> teacher,
                      double temperature, double weight, float* gradient) {
  const LogProbabilities own(scores, temperature);
  const LogProbabilities wanted(teacher, temperature);
  double divergence = 0;
  for (size_t i = 0; i < scores.size(); ++i) {
    const double probability = std::exp(wanted[i]);
    if (probability > 0) divergence += probability * (wanted[i] - own[i]);
    gradient[i] += weight * temperature * (std::exp(own[i]) - probability);
  }
  return weight * temperature * temperature * divergence;
}

Step bind_class_loss(const Binding& binding) {
  const auto samples = binding.node.get<int64_t>("samples");
  const auto classes = static_cast<size_t>(element_count(binding.shape(0)) / samples);
  const double distill = binding.node.get<float>("distill");
  const double temperature = binding.node.get<float>("temperature");
  const auto run = [=](const Call& call) {
    auto* losses = reinterpret_cast<double*>(call.scratch);
    call.pool.for_each(samples, [&](int64_t sample, int) {
      const auto row = [&](size_t input) {
        return std::span(call.input<float>(input) + sample * classes, classes);
      };
      float* gradient = call.output<float>(1) + sample * classes;
      std::fill_n(gradient, classes, 0.0F);
      const double share = 1 / static_cast<double>(samples);
      losses[sample] =
          distill > 0 ? add_divergence(row(0), row(1), temperature, share * distill, gradient) : 0;
      if (distill == 1) return;
      losses[sample] += add_cross_entropy(row(0), call.input<int64_t>(2)[sample],
                                          share * (1 - distill), gradient);
    });
    *call.output<float>() = static_cast<float>(std::accumulate(losses, losses + samples, 0.0));
  };
  return {.run = run, .scratch_bytes = 8 * samples};
}

Step bind_noise_loss(const Binding& binding) {
  const int64_t count = element_count(binding.shape(0));
  const auto parts = binding.node.get<int64_t>("parts");
  const auto run = [=](const Call& call) {
    const float* y = call.input<float>(0);
    const float* wanted = call.input<float>(1);
    const auto part_of = [&](int64_t i) { return parts > 1 ? call.input<int32_t>(2)[i] : 0; };
    // A mask of infinities is nothing to learn from.
    const auto error_at = [&](int64_t i) {
      return std::isfinite(wanted[i]) ? y[i] - wanted[i] : 0.0;
    };
    auto* signal = reinterpret_cast<double*>(call.scratch);
    double* noise = signal + parts;
    std::fill_n(signal, 2 * parts, 0.0);
    for (int64_t i = 0; i < count; ++i) {
      if (std::isfinite(wanted[i])) signal[part_of(i)] += double{wanted[i]} * wanted[i];
      noise[part_of(i)] += error_at(i) * error_at(i);
    }
    // A part that is all but zero in one batch must not drown the others.
    constexpr double kWorstRatio = 10;
    double loss = 0;
    for (int64_t part = 0; part < parts; ++part) {
      signal[part] = std::max({signal[part], noise[part] / kWorstRatio, 1e-30}) * parts;
      loss += noise[part] / signal[part];
    }
    for (int64_t i = 0; i < count; ++i) {
      call.output<float>(1)[i] = static_cast<float>(2 * error_at(i) / signal[part_of(i)]);
    }
    *call.output<float>() = static_cast<float>(loss);
  };
  return {.run = run, .scratch_bytes = 16 * parts};
}

}  // namespace

std::span<const Operator> loss_operators() {
  static constexpr std::array kOperators{
      Operator{kClassLossOp, infer_loss, bind_class_loss},
      Operator{kNoiseLossOp, infer_loss, bind_noise_loss},
  };
  return kOperators;
}

}  // namespace bitfold
