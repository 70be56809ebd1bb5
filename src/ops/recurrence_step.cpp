// Each time step is one product of the state with R, on the kernels of any layer, and then the
// gates. Those are laid out gate by gate, so that one call of an activation serves a whole batch.
#include <algorithm>

#include "base/arithmetic.h"
#include "ops/inference.h"
#include "ops/linear/layer.h"
#include "ops/recurrence.h"
#include "ops/registry.h"
#include "ops/unary.h"

namespace bitfold {
namespace {

/// `state R'` for all rows of the batch.
class StateProduct {
 public:
  StateProduct(const Binding& binding, int64_t rows, int64_t size, int64_t gates) {
    std::vector<Operand> operands(binding.inputs.begin(), binding.inputs.begin() + kLayerInputs);
    operands[kLayerInput] = {ValueType::of(DType::kFloat32, {rows, size})};
    if (binding.node.has("integer")) {
      const Node node{"bitfold.DynamicQuantize", {"state", "axes", "highest"}, {"codes", "ranges"}};
      const Tensor axes = Tensor::vector(Shape{-1});
      const Tensor highest = Tensor::scalar(255.0F);
      const std::vector<Operand> inputs{
          operands[kLayerInput], {ValueType::of(axes), &axes}, {ValueType::of(highest), &highest}};
      const std::vector<ValueType> types = infer_node(node, inputs);
      round_ = find_operator(node.op)->bind(
          {{node, inputs}, types, binding.kernels, binding.threads, binding.cache});
      operands[kLayerInput] = {types[0]};
      operands[kLayerRanges] = {types[1]};
      ranges_at_ = round_up(rows * size, 64);
      work_at_ = ranges_at_ + round_up(rows * int64_t{sizeof(DynamicRange)}, 64);
    }
    const ValueType result = ValueType::of(DType::kFloat32, {rows, gates * size});
    multiply_ = bind_layer(
        {{binding.node, operands}, {&result, 1}, binding.kernels, binding.threads, binding.cache},
        LayerShape::of_product(rows, size, gates * size), 0);
  }

  const Step& step() const { return multiply_; }
  int64_t scratch_bytes() const {
    return work_at_ + std::max(multiply_.scratch_bytes, round_.scratch_bytes);
  }

  void run(const float* state, float* result, std::byte* scratch, ThreadPool& pool) const {
    std::array<const void*, kLayerInputs> inputs{state};
    if (round_.run) {
      const std::array<void*, 2> rounded{scratch, scratch + ranges_at_};
      round_.run({inputs, rounded, scratch + work_at_, pool});
      inputs[kLayerInput] = rounded[0];
      inputs[kLayerRanges] = rounded[1];
    }
    const std::array<void*, 1> outputs{result};
    multiply_.run({inputs, outputs, scratch + work_at_, pool});
  }

 private:
  Step round_;
  Step multiply_;
  int64_t ranges_at_ = 0;
  int64_t work_at_ = 0;
};

std::vector<Unary> gate_functions(const Node& node, int64_t gates) {
  const std::vector<GateActivation> all_defaults{{"Sigmoid"}, {"Tanh"}, {"Tanh"}};
  const std::span defaults =
      gates == 1 ? std::span(all_defaults).last(1) : std::span(all_defaults).first(gates - 1);
  std::vector<GateActivation> activations = gate_activations(node);
  if (activations.empty()) activations.assign(defaults.begin(), defaults.end());
  if (activations.size() < defaults.size()) bad_input("it lists too few activations");
  std::vector<Unary> functions;
  for (const auto& [op, alpha, beta] : activations) {
    Node function{op, {"x"}, {"y"}};
    if (alpha) function.attributes["alpha"] = *alpha;
    if (beta) function.attributes["beta"] = *beta;
    const std::optional<Unary> unary = unary_of(function, nullptr, nullptr);
    if (!unary) bad_input("activation '{}' is not supported", op);
    functions.push_back(*unary);
  }
  return functions;
}

/// What a node fixes for all calls.
struct RecurrenceSetup {
  int64_t steps;
  int64_t rows;
  int64_t size;
  int64_t gates;
  bool reverse;
  /// An LSTM's "input_forget", or a GRU's "linear_before_reset".
  bool variant;
  std::optional<float> clip;
  std::vector<Unary> functions;
  StateProduct product;
  decltype(ElementwiseKernels::unary) unary;
  Tensor no_bias;

  int64_t cells() const { return rows * size; }
  /// The gates, their products, and three states.
  int64_t own_bytes() const { return round_up((2 * gates + 3) * cells() * 4, 64); }
};

class RecurrenceCall {
 public:
  RecurrenceCall(const RecurrenceSetup& setup, const Call& call)
      : s_(setup),
        call_(call),
        cells_(setup.cells()),
        bias_(given<float>(kRecurrenceBias)),
        lengths_(given<int32_t>(kRecurrenceLengths)),
        gates_(reinterpret_cast<float*>(call.scratch)),
        products_(gates_ + s_.gates * cells_),
        hidden_(products_ + s_.gates * cells_),
        cell_(hidden_ + cells_),
        spare_(cell_ + cells_) {
    if (bias_ == nullptr) bias_ = s_.no_bias.values<float>().data();
  }

  void run() {
    start(hidden_, kRecurrenceHidden);
    start(cell_, kRecurrenceCell);
    for (int64_t row = 0; row < s_.rows; ++row) {
      if (length(row) < 0 || length(row) > s_.steps) {
        bad_input("a sequence has length {}, but there are {} steps", length(row), s_.steps);
      }
    }
    for (size_t i = 0; i < call_.outputs.size() && (lengths_ != nullptr || s_.steps == 0); ++i) {
      std::fill_n(call_.output<float>(i), i == 0 ? s_.steps * cells_ : cells_, 0.0F);
    }
    for (step_ = 0; step_ < s_.steps; ++step_) {
      multiply(hidden_);
      s_.gates == 4 ? lstm() : s_.gates == 3 ? gru() : rnn();
      emit();
    }
  }

 private:
  template <class T>
  const T* given(RecurrenceInput input) const {
    return call_.input<T>(lowered_input(input));
  }

  void start(float* state, RecurrenceInput input) const {
    const auto* first = given<float>(input);
    first != nullptr ? std::copy_n(first, cells_, state) : std::fill_n(state, cells_, 0.0F);
  }

  int64_t length(int64_t row) const { return lengths_ != nullptr ? lengths_[row] : s_.steps; }

  /// A row that has ended runs on with the others, but nothing of it is emitted.
  int64_t time(int64_t row) const {
    return s_.reverse ? std::max<int64_t>(length(row) - 1 - step_, 0) : step_;
  }

  float* gate(int64_t index) const { return gates_ + index * cells_; }

  void multiply(const float* state) const {
    s_.product.run(state, products_, call_.scratch + s_.own_bytes(), call_.pool);
  }

  /// Fills a gate with `combine(cell, the input's part, the state's part)`, each with its bias.
  template <class Combine>
  void gather(int64_t index, const Combine& combine) const {
    const int64_t size = s_.size;
    const int64_t width = s_.gates * size;
    const float* input_bias = bias_ + index * size;
    const float* state_bias = input_bias + width;
    for (int64_t row = 0; row < s_.rows; ++row) {
      const float* x =
          given<float>(kRecurrenceGates) + (time(row) * s_.rows + row) * width + index * size;
      const float* h = products_ + row * width + index * size;
      float* __restrict to = gate(index) + row * size;
      for (int64_t i = 0; i < size; ++i) {
        to[i] = combine(row * size + i, x[i] + input_bias[i], h[i] + state_bias[i]);
      }
    }
  }

  void gather_sums(int64_t first, int64_t end) const {
    for (int64_t index = first; index < end; ++index) {
      gather(index, [](int64_t, float x, float h) { return x + h; });
    }
  }

  void activate(size_t function, int64_t first, int64_t count = 1) const {
    float* values = gate(first);
    if (s_.clip) s_.unary({UnaryOp::kClip, -*s_.clip, *s_.clip}, values, values, count * cells_);
    s_.unary(s_.functions[function], values, values, count * cells_);
  }

  void rnn() const {
    gather_sums(0, 1);
    activate(0, 0);
    std::copy_n(gate(0), cells_, hidden_);
  }

  void gru() const {
    enum : int64_t { kUpdate, kReset, kNew };
    gather_sums(kUpdate, kNew);
    activate(0, kUpdate, 2);
    const float* reset = gate(kReset);
    if (s_.variant) {
      gather(kNew, [=](int64_t cell, float x, float h) { return x + reset[cell] * h; });
    } else {
      std::transform(reset, reset + cells_, hidden_, spare_, std::multiplies());
      multiply(spare_);
      gather_sums(kNew, kNew + 1);
    }
    activate(1, kNew);
    const float* update = gate(kUpdate);
    const float* fresh = gate(kNew);
    float* __restrict hidden = hidden_;
    for (int64_t i = 0; i < cells_; ++i) hidden[i] = fresh[i] + update[i] * (hidden[i] - fresh[i]);
  }

  void lstm() const {
    enum : int64_t { kIn, kOut, kForget, kNew };
    const auto* peepholes = given<float>(kRecurrencePeepholes);
    const auto peep = [&](int64_t index) {
      for (int64_t i = 0; i < cells_; ++i)
        gate(index)[i] += peepholes[index * s_.size + i % s_.size] * cell_[i];
      activate(0, index);
    };
    gather_sums(kIn, kNew + 1);
    if (peepholes != nullptr) {
      peep(kIn);
      peep(kForget);
    } else {
      activate(0, kIn, 3);
    }
    activate(1, kNew);
    const float* in = gate(kIn);
    const float* fresh = gate(kNew);
    float* forget = gate(kForget);
    if (s_.variant) std::transform(in, in + cells_, forget, [](float x) { return 1 - x; });
    float* __restrict cell = cell_;
    for (int64_t i = 0; i < cells_; ++i) cell[i] = forget[i] * cell[i] + in[i] * fresh[i];
    if (peepholes != nullptr) peep(kOut);
    s_.unary(s_.functions[2], cell, spare_, cells_);
    std::transform(spare_, spare_ + cells_, gate(kOut), hidden_, std::multiplies());
  }

  void emit() const {
    for (int64_t row = 0; row < s_.rows; ++row) {
      if (step_ >= length(row)) continue;
      const int64_t at = row * s_.size;
      std::copy_n(hidden_ + at, s_.size, call_.output<float>() + time(row) * cells_ + at);
      for (size_t i = 1; i < call_.outputs.size() && step_ + 1 == length(row); ++i) {
        std::copy_n((i == 1 ? hidden_ : cell_) + at, s_.size, call_.output<float>(i) + at);
      }
    }
  }

  const RecurrenceSetup& s_;
  const Call& call_;
  int64_t cells_;
  const float* bias_;
  const int32_t* lengths_;
  float* gates_;
  float* products_;
  float* hidden_;
  float* cell_;
  float* spare_;
  int64_t step_ = 0;
};

}  // namespace

Step bind_recurrence(const Binding& binding) {
  const Node& node = binding.node;
  const Shape y = binding.output_shape();
  const auto gates = node.get<int64_t>("gates");
  RecurrenceSetup setup{
      .steps = y[0],
      .rows = y[2],
      .size = y[3],
      .gates = gates,
      .reverse = node.get<std::string>("direction", "") == "reverse",
      .variant = node.get<int64_t>(gates == 4 ? "input_forget" : "linear_before_reset", 0) != 0,
      .clip = node.has("clip") ? std::optional(node.get<float>("clip")) : std::nullopt,
      .functions = gate_functions(node, gates),
      .product = {binding, y[2], y[3], gates},
      .unary = binding.kernels.elementwise.unary,
      .no_bias = Tensor::zeros(DType::kFloat32, {2 * gates * y[3]})};
  const Step& product = setup.product.step();
  Step step{.kernel = "recurrent " + product.kernel,
            .scratch_bytes = setup.own_bytes() + setup.product.scratch_bytes(),
            .macs = product.macs * setup.steps,
            .integer = product.integer};
  step.run = [setup = std::move(setup)](const Call& call) { RecurrenceCall(setup, call).run(); };
  return step;
}

}  // namespace bitfold
