// The outputs of a ConvTranspose whose positions leave the same remainder by the stride form a
// phase, and each phase is an ordinary convolution of the input with every stride-th tap. So one
// Conv computes all phases as channels, and a Transpose weaves them together. Every scheme and
// kernel then serves it as any other layer.
#include <algorithm>

#include "base/arithmetic.h"
#include "ops/arguments.h"
#include "ops/transposed_window.h"
#include "ops/unary.h"
#include "passes/rules.h"

namespace bitfold {
namespace {

/// One axis of the Conv, and how much of the woven result to drop at each end.
struct PhaseAxis {
  int64_t kernel;
  int64_t dilation;
  int64_t pad_before;
  int64_t pad_after;
  int64_t drop_before;
  int64_t drop_after;
};

PhaseAxis phase_axis(const TransposedAxis& axis) {
  const int64_t stride = axis.stride;
  const int64_t span = ceil_div((axis.kernel - 1) * axis.dilation + 1, stride);
  const int64_t before = span - 1 - axis.pad_before / stride;
  const int64_t reach = axis.pad_before + axis.excess;
  const int64_t after = reach > 0 ? ceil_div(reach, stride) : 0;
  return {.kernel = stride == 1 ? axis.kernel : span,
          .dilation = stride == 1 ? axis.dilation : 1,
          .pad_before = std::max<int64_t>(before, 0),
          .pad_after = after,
          .drop_before = axis.pad_before % stride + std::max<int64_t>(-before, 0) * stride,
          .drop_after = after * stride - reach};
}

class PhaseBuilder {
 public:
  PhaseBuilder(Rewrite& rewrite, const Node& node, const Dims& input, const Shape& weights)
      : rewrite_(rewrite),
        node_(node),
        axes_(transposed_axes(node, Dims(input.begin() + 2, input.end()),
                              std::span(weights).subspan(2))),
        groups_(node.get<int64_t>("group", 1)),
        group_inputs_(weights[0] / groups_),
        group_outputs_(weights[1]),
        taps_(element_count(std::span(weights).subspan(2))) {
    for (const TransposedAxis& axis : axes_) phase_axes_.push_back(phase_axis(axis));
    for (const TransposedAxis& axis : axes_) strides_.push_back(axis.stride);
    phases_ = element_count(strides_);
  }

  void build() {
    Shape pads = each(&PhaseAxis::pad_before);
    std::ranges::copy(each(&PhaseAxis::pad_after), std::back_inserter(pads));
    Node conv{"Conv",
              {node_.inputs[0], weights()},
              {rewrite_.patch.fresh_name(node_.outputs[0])},
              {{"group", groups_}, {"pads", pads}, {"dilations", each(&PhaseAxis::dilation)}},
              node_.label()};
    if (!node_.input(2).empty()) conv.inputs.push_back(for_each_phase(node_.inputs[2]));
    std::string value = conv.outputs[0];
    rewrite_.patch.replace(node_, std::move(conv));

    // An activation goes before the weaving, where it can join the layer's kernel.
    const Node* last = &node_;
    if (const Node* next = rewrite_.links.sole_consumer(node_.outputs[0]);
        next != nullptr && next->inputs[0] == node_.outputs[0] &&
        unary_of(*next, rewrite_.graph.constant(next->input(1)),
                 rewrite_.graph.constant(next->input(2)))) {
      std::vector<std::string> inputs = next->inputs;
      inputs[0] = value;
      value = add(next->op, inputs, next->attributes);
      rewrite_.patch.remove(*next);
      last = next;
    }
    value = phases_ > 1 ? weave(value) : trim(value, 2);
    rewrite_.patch.add({"Identity", {value}, {last->outputs[0]}});
  }

 private:
  Shape each(int64_t PhaseAxis::*field) const {
    Shape values;
    for (const PhaseAxis& axis : phase_axes_) values.push_back(axis.*field);
    return values;
  }
  std::string list(const Shape& values) {
    return rewrite_.patch.add_constant("list", Tensor::vector(values));
  }
  std::string add(std::string op, std::vector<std::string> inputs,
                  NameMap<Attribute> attributes = {}) {
    return rewrite_.add(std::move(op), node_.outputs[0], std::move(inputs), std::move(attributes));
  }
  std::string reshape(const std::string& value, const Shape& shape) {
    return add("Reshape", {value, list(shape)});
  }

  /// For each phase and tap of the Conv, the original tap, or `taps_` if none falls there.
  Tensor tap_sources() const {
    constexpr int64_t kMostTaps = int64_t{1} << 20;
    const int64_t taps = element_count(each(&PhaseAxis::kernel));
    if (element_count(Shape{phases_, taps}) > kMostTaps) bad_input("its window is too large");
    Shape sources;
    for (int64_t index = 0; index < phases_ * taps; ++index) {
      int64_t phase = index / taps;
      int64_t tap = index % taps;
      int64_t source = 0;
      int64_t unit = 1;
      for (size_t i = axes_.size(); i-- > 0 && source < taps_;) {
        const TransposedAxis& axis = axes_[i];
        const PhaseAxis& conv = phase_axes_[i];
        const int64_t at = phase % axis.stride +
                           (conv.kernel - 1 - tap % conv.kernel) * conv.dilation * axis.stride;
        const bool exists = at % axis.dilation == 0 && at / axis.dilation < axis.kernel;
        source = exists ? source + at / axis.dilation * unit : taps_;
        unit *= axis.kernel;
        phase /= axis.stride;
        tap /= conv.kernel;
      }
      sources.push_back(source);
    }
    return Tensor::of({phases_, taps}, sources);
  }

  /// The Conv's outputs are ordered by group, phase and channel.
  std::string rearranged(std::string value) {
    value = reshape(value, {groups_, group_inputs_, group_outputs_, taps_});
    value = add("Pad", {value, list({0, 0, 0, 0, 0, 0, 0, 1})});
    value =
        add("Gather", {value, rewrite_.patch.add_constant("taps", tap_sources())}, {{"axis", 3}});
    value = add("Transpose", {value}, {{"perm", Shape{0, 3, 2, 1, 4}}});
    Shape shape = each(&PhaseAxis::kernel);
    shape.insert(shape.begin(), {groups_ * phases_ * group_outputs_, group_inputs_});
    return reshape(value, shape);
  }

  /// Repeats one value for each output channel.
  std::string for_each_phase(const std::string& value) {
    const std::string grouped = reshape(value, {groups_, 1, group_outputs_});
    return reshape(add("Expand", {grouped, list({groups_, phases_, group_outputs_})}), {-1});
  }

  /// Symmetric int8 weights stay so.
  std::string weights() {
    const Node* dequantize = rewrite_.links.producer(node_.inputs[1], "DequantizeLinear");
    if (dequantize == nullptr) return rearranged(node_.inputs[1]);
    const Tensor* scale = rewrite_.float_constant(dequantize->input(1));
    const Tensor* zero = rewrite_.graph.constant(dequantize->input(2));
    const bool symmetric = zero != nullptr && zero->dtype() == DType::kInt8 &&
                           std::ranges::count(zero->values<int8_t>(), 0) == zero->size();
    const bool by_output = scale != nullptr && scale->rank() == 1 && groups_ == 1 &&
                           dequantize->get<int64_t>("axis", 1) == 1;
    if (!symmetric || scale == nullptr || (scale->size() != 1 && !by_output)) {
      return rearranged(node_.inputs[1]);
    }
    const std::string& scales = dequantize->inputs[1];
    return add(
        "DequantizeLinear",
        {rearranged(dequantize->inputs[0]), scale->size() == 1 ? scales : for_each_phase(scales)},
        {{"axis", 0}});
  }

  /// With the channels last, as the runtime has them, so that the outer Transposes cancel there.
  std::string weave(const std::string& phased) {
    const int64_t rank = std::ssize(axes_);
    Shape to_last = first_axes(rank + 2);
    std::rotate(to_last.begin() + 1, to_last.begin() + 2, to_last.end());
    std::string value = add("Transpose", {phased}, {{"perm", to_last}});

    Shape factors = strides_;
    factors.insert(factors.begin(), 1);
    const std::string sizes = add("Mul", {add("Shape", {value}, {{"end", -1}}), list(factors)});
    Shape split(rank + 1, 0);
    split.push_back(groups_);
    split.insert(split.end(), strides_.begin(), strides_.end());
    split.push_back(group_outputs_);
    Shape order{0};
    for (int64_t i = 1; i <= rank; ++i) order.insert(order.end(), {i, rank + 1 + i});
    order.insert(order.end(), {rank + 1, 2 * rank + 2});
    value = add("Transpose", {reshape(value, split)}, {{"perm", order}});
    value = add("Reshape",
                {value, add("Concat", {sizes, list({groups_ * group_outputs_})}, {{"axis", 0}})});
    return add("Transpose", {trim(value, 1)}, {{"perm", inverse_permutation(to_last)}});
  }

  std::string trim(const std::string& value, int64_t first_axis) {
    Shape starts;
    Shape ends;
    Shape axes;
    for (int64_t i = 0; i < std::ssize(axes_); ++i) {
      const PhaseAxis& axis = phase_axes_[i];
      if (axis.drop_before == 0 && axis.drop_after == 0) continue;
      starts.push_back(axis.drop_before);
      ends.push_back(axis.drop_after > 0 ? -axis.drop_after : INT64_MAX);
      axes.push_back(first_axis + i);
    }
    return axes.empty() ? value : add("Slice", {value, list(starts), list(ends), list(axes)});
  }

  Rewrite& rewrite_;
  const Node& node_;
  std::vector<TransposedAxis> axes_;
  std::vector<PhaseAxis> phase_axes_;
  Shape strides_;
  int64_t groups_;
  int64_t group_inputs_;
  int64_t group_outputs_;
  int64_t taps_;
  int64_t phases_;
};

}  // namespace

void split_conv_transpose(Rewrite& rewrite, const Node& node) {
  if (node.op != "ConvTranspose") return;
  if (!rewrite.type(node.input(0)).dims || !rewrite.type(node.input(1)).is_concrete() ||
      !rewrite.type(node.outputs[0]).dims) {
    bad_input("the shapes of its inputs are unknown; declare those of the model's inputs");
  }
  PhaseBuilder(rewrite, node, *rewrite.type(node.inputs[0]).dims,
               rewrite.type(node.inputs[1]).shape())
      .build();
}

}  // namespace bitfold
