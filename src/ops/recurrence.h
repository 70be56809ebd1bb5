// LSTM, GRU and RNN. simplify() splits each into the form of graph/inner_form.h, and lower() makes
// that a bitfold.Recurrence.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "graph/inner_form.h"
#include "ops/layer_weights.h"

namespace bitfold {

/// It carries R as any layer carries its weights, and the other inputs after those of a layer. The
/// attribute "gates" is 4, 3 or 1, and "integer" makes it round the state anew at each step.
inline constexpr std::string_view kRecurrenceOp = "bitfold.Recurrence";

constexpr size_t lowered_input(RecurrenceInput input) {
  return input < kRecurrenceBias ? input : kLayerInputs + (input - kRecurrenceBias);
}

struct GateActivation {
  /// The operator that does the same.
  std::string op;
  std::optional<float> alpha;
  std::optional<float> beta;
};

/// Those that the node lists, for all its directions; none if it keeps to the defaults.
std::vector<GateActivation> gate_activations(const Node& node);

/// Rejects a name that ONNX does not define.
int64_t direction_count(const Node& node);

Step bind_recurrence(const Binding& binding);

}  // namespace bitfold
