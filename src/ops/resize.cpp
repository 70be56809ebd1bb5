// Resize, and bitfold.Resize, which interpolates from bytes to bytes. Both work a line at a time: a
// line is the last axis that changes, with all after it, such as a row of a channels-last image.
#include <algorithm>
#include <array>
#include <cstring>

#include "ops/arguments.h"
#include "ops/families.h"
#include "ops/fusion.h"
#include "ops/resampling.h"
#include "ops/strided.h"

namespace bitfold {
namespace {

struct ResizeLines {
  explicit ResizeLines(const Binding& binding) : outer(resize_samples(binding)) {
    for (; outer.size() > 1 && outer.back().changes_nothing(); outer.pop_back())
      inner *= outer.back().input;
    last = std::move(outer.back());
    outer.pop_back();
    for (const AxisSamples& axis : outer) count *= axis.output;
    for (const AxisSamples& axis : outer) taps *= axis.taps;
  }

  int64_t input_size() const { return last.input * inner; }
  int64_t output_size() const { return last.output * inner; }

  struct Source {
    int64_t line = 0;
    float weight = 1;
    bool outside = false;
  };

  /// One of the `taps` lines of the input that a line of the output is made of.
  Source source(int64_t line, int64_t tap) const {
    Source found;
    int64_t unit = 1;
    for (auto axis = outer.rbegin(); axis != outer.rend(); ++axis) {
      const int64_t at = line % axis->output * axis->taps + tap % axis->taps;
      found = {found.line + axis->sources[at] * unit, found.weight * axis->weights[at],
               found.outside || axis->outside[line % axis->output]};
      unit *= axis->input;
      line /= axis->output;
      tap /= axis->taps;
    }
    return found;
  }

  /// Calls `body(line, thread)` for each line of the output.
  template <class Body>
  void for_each(ThreadPool& pool, const Body& body) const {
    const int64_t grain = ceil_div(kTaskElements, output_size());
    pool.for_each(ceil_div(count, grain), [&](int64_t task, int thread) {
      for (int64_t line = task * grain; line < std::min(count, (task + 1) * grain); ++line)
        body(line, thread);
    });
  }

  std::vector<AxisSamples> outer;
  AxisSamples last;
  int64_t inner = 1;
  int64_t count = 1;
  int64_t taps = 1;
};

Step nearest_step(const Binding& binding) {
  return {[lines = ResizeLines(binding),
           element = addressable_bytes(binding.dtype(0))](const Call& call) {
    const int64_t bytes = lines.inner * element;
    lines.for_each(call.pool, [&](int64_t line, int /*thread*/) {
      const std::byte* x =
          call.input<std::byte>(0) + lines.source(line, 0).line * lines.last.input * bytes;
      std::byte* y = call.output<std::byte>() + line * lines.last.output * bytes;
      for (const int64_t source : lines.last.sources) {
        std::memcpy(y, x + source * bytes, bytes);
        y += bytes;
      }
    });
  }};
}

void add_weighted(const float* x, float weight, bool first, float* y, int64_t count) {
  if (first) {
    std::transform(x, x + count, y, [=](float value) { return value * weight; });
  } else {
    std::transform(x, x + count, y, y,
                   [=](float value, float sum) { return sum + value * weight; });
  }
}

class Interpolator {
 public:
  explicit Interpolator(const Binding& binding)
      : lines_(binding),
        fusion_(Fusion::of(binding.node)),
        kernels_(&binding.kernels.elementwise),
        extrapolation_(binding.node.get<float>("extrapolation_value", 0)) {}

  int64_t thread_bytes() const {
    return round_up((2 * lines_.input_size() + lines_.output_size()) * 4, 64);
  }

  void operator()(const Call& call) const {
    lines_.for_each(call.pool, [&](int64_t line, int thread) {
      auto* blend = reinterpret_cast<float*>(call.scratch + thread * thread_bytes());
      const int64_t size = lines_.output_size();
      float* y =
          fusion_.output ? blend + 2 * lines_.input_size() : call.output<float>() + line * size;
      if (lines_.source(line, 0).outside) {
        std::fill_n(y, size, extrapolation_);
      } else {
        blend_lines(call, line, blend);
        resample(blend, y);
      }
      if (!fusion_.output) return;
      kernels_->quantize(y, fusion_.output->scale, fusion_.output->zero_point, fusion_.highest_code,
                         call.output<uint8_t>() + line * size, size);
    });
  }

 private:
  /// `blend` has room for two lines.
  void blend_lines(const Call& call, int64_t line, float* blend) const {
    const int64_t size = lines_.input_size();
    for (int64_t tap = 0; tap < lines_.taps; ++tap) {
      const ResizeLines::Source source = lines_.source(line, tap);
      if (fusion_.input) {
        kernels_->dequantize(call.input<uint8_t>(0) + source.line * size, fusion_.input->scale,
                             fusion_.input->zero_point, blend + size, size);
      }
      const float* x = fusion_.input ? blend + size : call.input<float>(0) + source.line * size;
      add_weighted(x, source.weight, tap == 0, blend, size);
    }
  }

  void resample(const float* x, float* y) const {
    const AxisSamples& axis = lines_.last;
    const int64_t inner = lines_.inner;
    for (int64_t output = 0; output < axis.output; ++output, y += inner) {
      for (int64_t tap = 0, at = output * axis.taps; tap < axis.taps; ++tap, ++at) {
        add_weighted(x + axis.sources[at] * inner, axis.weights[at], tap == 0, y, inner);
      }
      if (axis.outside[output]) std::fill_n(y, inner, extrapolation_);
    }
  }

  ResizeLines lines_;
  Fusion fusion_;
  const ElementwiseKernels* kernels_;
  float extrapolation_;
};

std::vector<ValueType> infer_resize(const Site& site) {
  if (!is_nearest_resize(site.node)) expect_float_first(site);
  // Only the runtime's own form may claim to hold codes.
  if (site.node.has("input_scale") || site.node.has("output_scale"))
    bad_input("it has unknown attributes");
  return {{site.dtype(0), resized_dims(site)}};
}

std::vector<ValueType> infer_byte_resize(const Site& site) {
  return {{DType::kUint8, resized_dims(site)}};
}

Step bind_resize(const Binding& binding) {
  if (is_nearest_resize(binding.node)) return nearest_step(binding);
  const Interpolator interpolator(binding);
  return {.run = interpolator, .scratch_bytes = binding.threads * interpolator.thread_bytes()};
}

std::vector<ValueType> reject_upsample(const Site& /*site*/) {
  bad_input("Upsample ended with opset 9; use Resize");
}

}  // namespace

std::span<const Operator> resize_operators() {
  static constexpr std::array kOperators{
      Operator{"Resize", infer_resize, bind_resize},
      Operator{"Upsample", reject_upsample, nullptr},
      Operator{"bitfold.Resize", infer_byte_resize, bind_resize},
  };
  return kOperators;
}

}  // namespace bitfold
