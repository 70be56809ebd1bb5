#include "ops/linear/layer.h"

#include "base/arithmetic.h"
#include "base/platform.h"
#include "ops/fusion.h"
#include "ops/layer_weights.h"
#include "ops/linear/depthwise_plan.h"
#include "ops/linear/finishing.h"
#include "ops/linear/flat_depthwise_plan.h"
#include "ops/linear/gemm_plan.h"
#include "ops/linear/packing.h"
#include "ops/linear/winograd_plan.h"

namespace bitfold {
namespace {

/// What a call adds to a layer's epilogue.
struct CallTerms {
  bool residual;
  /// For a dynamic layer, how many outputs share a range; else 0.
  int64_t range_outputs;

  Epilogue complete(Epilogue epilogue, const Call& call) const {
    epilogue.output = call.outputs[0];
    if (residual) epilogue.residual = call.inputs[kLayerResidual];
    if (range_outputs > 0) epilogue.ranges = call.input<DynamicRange>(kLayerRanges);
    epilogue.range_outputs = range_outputs;
    return epilogue;
  }
};

/// `make_plan(shape, threads)` gives the driver, for the whole layer or for some of its rows.
template <class Weights, class MakePlan>
Step layer_step(const LayerShape& shape, int threads, const MakePlan& make_plan,
                const std::shared_ptr<const Weights>& weights,
                const std::shared_ptr<const Finishing>& finishing, CallTerms terms) {
  auto plan = make_plan(shape, threads);
  Step step{.kernel = plan.name(), .scratch_bytes = plan.scratch_bytes(), .macs = shape.macs()};
  const auto slice = [=](const WindowAxis& y) {
    LayerShape part = shape;
    part.images = 1;
    part.window.y = y;
    return layer_step(part, 1, make_plan, weights, finishing, terms);
  };
  if (terms.range_outputs == 0) {
    step.slicing = {shape.images,
                    shape.window.y,
                    terms.residual ? std::optional<size_t>(kLayerResidual) : std::nullopt,
                    plan.cycles(),
                    plan.weight_bytes(),
                    slice};
  }
  step.run = [plan = std::move(plan), weights, finishing, terms](const Call& call) {
    plan.run(call.inputs[kLayerInput], *weights, terms.complete(finishing->epilogue(), call),
             call.scratch, call.pool);
  };
  return step;
}

class LayerBinder {
 public:
  LayerBinder(const Binding& binding, const LayerShape& shape, int64_t weight_axis)
      : binding_(binding),
        shape_(shape),
        weights_(layer_weights(binding, weight_axis)),
        integer_(binding.dtype(kLayerInput) == DType::kUint8),
        terms_{binding.has(kLayerResidual), 0} {
    if (element_count(weights_.shape) == 0) bad_input("its weights are empty");
    if (binding.has(kLayerRanges)) {
      terms_.range_outputs = element_count(binding.output_shape()) / binding.shape(kLayerRanges)[0];
    } else {
      input_zero_ = Fusion::of(binding.node).input.value_or(QuantParams{}).zero_point;
    }
  }

  Step bind() const {
    const bool depthwise =
        shape_.groups > 1 && shape_.group_inputs() == 1 && shape_.group_outputs() == 1;
    const std::optional<WinogradChoice> winograd = winograd_choice();
    Step step = depthwise ? bind_depthwise() : winograd ? bind_winograd(*winograd) : bind_gemm();
    step.integer = integer_;
    if (!input_zero_) step.kernel += ", dynamic";
    release_mapped_pages({weights_.labels.data(), static_cast<size_t>(weights_.labels.bytes())});
    return step;
  }

 private:
  std::shared_ptr<const Finishing> finishing(int64_t groups, int64_t group_columns) const {
    return binding_.cache.get<Finishing>(
        "finishing", [&] { return Finishing(binding_, weights_, groups, group_columns); });
  }

  Step bind_flat_depthwise() const {
    const auto packed = binding_.cache.get<Tensor>(
        "weights", [&] { return FlatDepthwisePlan::pack(shape_, integer_codes(weights_)); });
    const auto make_plan = [kernels = &binding_.kernels, zero = input_zero_.value_or(0)](
                               const LayerShape& part, int threads) {
      return FlatDepthwisePlan(part, *kernels, zero, threads);
    };
    return layer_step(shape_, binding_.threads, make_plan, packed,
                      finishing(1, FlatDepthwisePlan::padded_columns(shape_)), terms_);
  }

  Step bind_depthwise() const {
    const KernelSet& kernels = binding_.kernels;
    if (integer_ && FlatDepthwisePlan::suits(shape_, kernels)) return bind_flat_depthwise();
    const DepthwiseKernel kernel = integer_ ? kernels.int8_depthwise : kernels.float_depthwise;
    const auto packed = binding_.cache.get<Tensor>("weights", [&] {
      return pack_depthwise(integer_ ? integer_codes(weights_) : decode_weights(weights_), kernel);
    });
    const auto make_plan = [kernel, zero = input_zero_.value_or(0), bytes = integer_ ? 1 : 4](
                               const LayerShape& part, int threads) {
      return DepthwisePlan(part, kernel, bytes, zero, threads);
    };
    return layer_step(shape_, binding_.threads, make_plan, packed,
                      finishing(1, round_up(shape_.outputs, kernel.block)), terms_);
  }

  std::optional<WinogradChoice> winograd_choice() const {
    const bool fits = binding_.node.has(kWinogradKey) && integer_ && input_zero_ &&
                      shape_.groups == 1 && weights_.shape.size() == 4 &&
                      suits_winograd(shape_.window) &&
                      shape_.window.channels <= WinogradPlan::kMostChannels &&
                      integer_fit(weights_) == IntegerFit::kDirect;
    if (!fits && binding_.node.has(kWinogradKey))
      bad_input(
          "it cannot use Winograd's algorithm, as its metadata says; quantize the model again");
    return WinogradChoice::of(binding_.node);
  }

  /// It has no slices, since a result depends on where its tile starts.
  Step bind_winograd(const WinogradChoice& choice) const {
    const auto weights = binding_.cache.get<WinogradWeights>("weights", [&] {
      return WinogradWeights(choice, integer_codes(weights_).reshaped(weights_.shape),
                             binding_.constant(kLayerBias).to_vector<int32_t>(),
                             input_zero_.value_or(0), binding_.kernels);
    });
    const auto ending = finishing(1, std::ssize(weights->bias));
    const WinogradPlan plan(shape_, *weights, binding_.kernels, binding_.node.has(kPoolsByTwo),
                            binding_.threads);
    const auto run = [=, terms = terms_](const Call& call) {
      Epilogue epilogue = terms.complete(ending->epilogue(), call);
      epilogue.bias = weights->bias.data();
      plan.run(call.input<uint8_t>(kLayerInput), *weights, epilogue, call.scratch, call.pool);
    };
    return {.run = run,
            .kernel = plan.name(),
            .scratch_bytes = plan.scratch_bytes(),
            .macs = shape_.macs()};
  }

  /// Narrower weights stay packed instead.
  bool can_pair(const PanelLayout& layout) const {
    if (binding_.node.get<int64_t>(kNarrowInput, 0) == 0 ||
        binding_.kernels.paired_gemm.run == nullptr || !gains_by_paired_products() || !integer_ ||
        weights_.bits < 7 || shape_.groups > 1 ||
        layout.run_taps * shape_.group_inputs() % (int64_t{2} * layout.kernel.group) != 0 ||
        !suits_paired_products(shape_.pixels(), layout.depth, shape_.outputs)) {
      return false;
    }
    return *binding_.cache.get<bool>("has 7 bits", [&] {
      if (integer_fit(weights_) != IntegerFit::kDirect) return false;
      const Tensor codes = integer_codes(weights_);
      uint8_t shifted = 0;
      for (const int8_t code : codes.values<int8_t>()) shifted |= static_cast<uint8_t>(code + 64);
      return shifted < 128;
    });
  }

  Step bind_gemm() const {
    const KernelSet* kernels = &binding_.kernels;
    PanelLayout layout(shape_, integer_ ? kernels->int8_gemm : kernels->float_gemm);
    layout.paired = can_pair(layout);
    const bool zeros_apart = integer_ && integer_fit(weights_) == IntegerFit::kZerosApart;
    // Its sums read the weights in order, which brings them into the cache for packing.
    const auto ending = finishing(layout.groups, layout.group_columns);
    const auto panels =
        binding_.cache.get<Panels>(layout.paired ? "paired weights" : "weights", [&] {
          EncodedWeights multiplied = weights_;
          if (zeros_apart) multiplied.zeros.reset();
          return Panels(shape_, layout, multiplied, *kernels);
        });
    const auto make_plan = [=, zero = input_zero_](const LayerShape& part, int threads) {
      return GemmPlan(part, layout, *kernels, zero, panels->packed_bits(), threads);
    };
    if (zeros_apart) return with_window_sums(make_plan(shape_, binding_.threads), panels, ending);
    return layer_step(shape_, binding_.threads, make_plan, panels, ending, terms_);
  }

  /// `sum (w - Zw) x = sum w x - Zw sum x`, and the last sum is a layer whose weights are all 1.
  Step with_window_sums(const GemmPlan& plan, const std::shared_ptr<const Panels>& panels,
                        const std::shared_ptr<const Finishing>& ending) const {
    const KernelSet& kernels = binding_.kernels;
    LayerShape summed = shape_;
    summed.outputs = 1;
    const PanelLayout layout(summed, kernels.int8_gemm);
    const GemmPlan summing(summed, layout, kernels, input_zero_, 0, binding_.threads);
    const Tensor ones =
        Tensor::vector(std::vector<int8_t>(summed.taps() * summed.group_inputs(), 1));
    const Tensor packed_ones = pack_panels(summed, layout, {ones.data(), ones.size(), 1}, kernels);
    const Tensor no_bias = Tensor::zeros(DType::kInt32, {layout.group_columns});
    const Tensor no_scale = Tensor::vector(std::vector<float>(layout.group_columns, 1));
    const int64_t sums_bytes = round_up(shape_.pixels() * 4, 64);

    const auto run = [=, terms = terms_, outputs = shape_.outputs](const Call& call) {
      Epilogue epilogue = terms.complete(ending->epilogue(), call);
      summing.run(call.inputs[kLayerInput], Panels(packed_ones.data()),
                  {.bias = no_bias.data(),
                   .scale = no_scale.values<float>().data(),
                   .ranges = epilogue.ranges,
                   .output = call.scratch},
                  call.scratch + sums_bytes, call.pool);
      epilogue.window_sums = reinterpret_cast<const float*>(call.scratch);
      epilogue.pixel_outputs = outputs;
      plan.run(call.inputs[kLayerInput], *panels, epilogue, call.scratch + sums_bytes, call.pool);
    };
    return {.run = run,
            .kernel = plan.name() + ", affine",
            .scratch_bytes = sums_bytes + std::max(plan.scratch_bytes(), summing.scratch_bytes()),
            .macs = shape_.macs()};
  }

  const Binding& binding_;
  LayerShape shape_;
  EncodedWeights weights_;
  bool integer_;
  CallTerms terms_;
  /// Absent if it is found at run time.
  std::optional<int32_t> input_zero_;
};

}  // namespace

Step bind_layer(const Binding& binding, const LayerShape& shape, int64_t weight_axis) {
  if (binding.has(kLayerResidual) && binding.shape(kLayerResidual) != binding.output_shape()) {
    bad_input("cannot add {} to its output of {}, which the model declares to be of equal size",
              shape_text(binding.shape(kLayerResidual)), shape_text(binding.output_shape()));
  }
  return LayerBinder(binding, shape, weight_axis).bind();
}

}  // namespace bitfold
