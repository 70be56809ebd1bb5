#include "ops/recurrence.h"

#include <algorithm>
#include <array>

#include "ops/families.h"

namespace bitfold {
namespace {

struct KnownActivation {
  std::string_view op;
  bool has_alpha = false;
  bool has_beta = false;
};

constexpr std::array<KnownActivation, 9> kGateActivations{{{"Sigmoid"},
                                                           {"Tanh"},
                                                           {"Relu"},
                                                           {"Softsign"},
                                                           {"Softplus"},
                                                           {"LeakyRelu", true},
                                                           {"ThresholdedRelu", true},
                                                           {"Elu", true},
                                                           {"HardSigmoid", true, true}}};

void expect_sizes(const Site& site, size_t input, const Dims& sizes) {
  if (!site.has(input)) return;
  const Dims& dims = site.dims(input);
  if (!std::ranges::equal(dims, sizes, std::not_fn(conflict))) {
    bad_input("'{}' has shape {}, not {}", site.node.input(input), dims_text(dims),
              dims_text(sizes));
  }
}

/// Y, then the last states.
std::vector<ValueType> recurrence_results(const Dims& y, const Dims& state, int64_t gates) {
  std::vector<ValueType> results(gates == 4 ? 3 : 2, {DType::kFloat32, state});
  results[0].dims = y;
  return results;
}

std::vector<ValueType> infer_standard_recurrence(const Site& site) {
  const Dims& x = site.dims(0);
  const Dims& r = site.dims(2);
  if (x.size() != 3 || r.size() != 3) {
    bad_input("its input is {} and R is {}, but each needs three axes", dims_text(x), dims_text(r));
  }
  const Dim ways = direction_count(site.node);
  const int64_t gates = gate_count(site.node.op);
  expect_sizes(site, 1, {ways, r[2] * gates, x[2]});
  expect_sizes(site, 2, {ways, r[2] * gates, r[2]});
  if (site.node.get<int64_t>("layout", 0) != 0) {
    return recurrence_results({x[0], x[1], ways, r[2]}, {x[0], ways, r[2]}, gates);
  }
  return recurrence_results({x[0], ways, x[1], r[2]}, {ways, x[1], r[2]}, gates);
}

/// For both the inner form and the lowered one.
std::vector<ValueType> infer_recurrence(const Site& site) {
  const bool lowered = site.node.op == kRecurrenceOp;
  const int64_t gates = lowered ? site.node.get<int64_t>("gates") : gate_count(site.node.op);
  const Dim size = site.node.get<int64_t>("hidden_size");
  const Dims& x = site.dims(kRecurrenceGates);
  if (x.size() != 3) bad_input("its input has {} axes, not three", x.size());
  expect_sizes(site, kRecurrenceGates, {x[0], x[1], size * gates});
  if (!std::ranges::equal(layer_weight_dims(site), Dims{size * gates, size},
                          std::not_fn(conflict))) {
    bad_input("R has shape {}, but 'hidden_size' is {}", dims_text(layer_weight_dims(site)),
              size.text());
  }
  const auto expect = [&](RecurrenceInput input, const Dims& sizes, DType dtype) {
    const size_t index = lowered ? lowered_input(input) : input;
    expect_sizes(site, index, sizes);
    if (site.has(index) && site.dtype(index) != dtype) {
      bad_input("'{}' must be {}", site.node.input(index), name_of(dtype));
    }
  };
  expect(kRecurrenceGates, x, DType::kFloat32);
  expect(kRecurrenceBias, {1, size * (2 * gates)}, DType::kFloat32);
  expect(kRecurrenceLengths, {x[1]}, DType::kInt32);
  expect(kRecurrenceHidden, {1, x[1], size}, DType::kFloat32);
  expect(kRecurrenceCell, {1, x[1], size}, DType::kFloat32);
  expect(kRecurrencePeepholes, {1, size * 3}, DType::kFloat32);
  return recurrence_results({x[0], 1, x[1], size}, {1, x[1], size}, gates);
}

}  // namespace

std::vector<GateActivation> gate_activations(const Node& node) {
  // Each function takes the next entry of a list only if it has such a parameter.
  struct Parameters {
    std::vector<float> values;
    size_t used = 0;
    std::optional<float> next(bool wanted) {
      return wanted && used < values.size() ? std::optional(values[used++]) : std::nullopt;
    }
  };
  Parameters alphas{node.get<std::vector<float>>("activation_alpha", {})};
  Parameters betas{node.get<std::vector<float>>("activation_beta", {})};
  const auto same_letter = [](unsigned char a, unsigned char b) {
    return std::tolower(a) == std::tolower(b);
  };
  std::vector<GateActivation> activations;
  for (const std::string& name : node.get<std::vector<std::string>>("activations", {})) {
    const auto known = std::ranges::find_if(kGateActivations, [&](const KnownActivation& one) {
      return std::ranges::equal(one.op, name, same_letter);
    });
    if (known == kGateActivations.end()) bad_input("activation '{}' is not supported", name);
    activations.push_back(
        {std::string(known->op), alphas.next(known->has_alpha), betas.next(known->has_beta)});
  }
  return activations;
}

int64_t direction_count(const Node& node) {
  const auto direction = node.get<std::string>("direction", "forward");
  if (direction == "bidirectional") return 2;
  if (direction != "forward" && direction != "reverse") {
    bad_input("direction '{}' is unknown", direction);
  }
  return 1;
}

std::span<const Operator> recurrence_operators() {
  static constexpr Operator kOperators[] = {
      {"GRU", infer_standard_recurrence, nullptr},
      {"LSTM", infer_standard_recurrence, nullptr},
      {"RNN", infer_standard_recurrence, nullptr},
      {"inner.GRU", infer_recurrence, nullptr},
      {"inner.LSTM", infer_recurrence, nullptr},
      {"inner.RNN", infer_recurrence, nullptr},
      {kRecurrenceOp, infer_recurrence, bind_recurrence},
  };
  return kOperators;
}

}  // namespace bitfold
