#include "quantize/layer_walk.h"

#include <algorithm>
#include <numeric>
#include <random>

#include "base/arithmetic.h"
#include "ops/inference.h"
#include "quantize/placement.h"

namespace bitfold {
namespace {

/// The part of a graph that leads from some values to others.
class Stretch {
 public:
  Stretch(const Graph& graph, const NameMap<ValueType>& types, const std::vector<std::string>& from,
          const std::vector<std::string>& to, ThreadPool& pool)
      : to_(to) {
    const NameSet given(from.begin(), from.end());
    const auto port_of = [&](const std::string& value) {
      return Port{value, {types.at(value).dtype, types.at(value).dims}};
    };
    Graph part;
    NameSet needed;
    for (const std::string& value : to) {
      if (!given.contains(value) && needed.insert(value).second) {
        part.outputs.push_back(port_of(value));
      }
    }
    if (needed.empty()) return;
    const auto is_missing = [&](const std::string& value) {
      return needed.contains(value) && !given.contains(value);
    };
    for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
      if (std::ranges::none_of(node->outputs, is_missing)) continue;
      part.nodes.push_back(*node);
      needed.insert(node->inputs.begin(), node->inputs.end());
      needed.erase("");
    }
    std::ranges::reverse(part.nodes);
    for (const std::string& value : needed) {
      if (const Tensor* constant = graph.constant(value)) part.constants.emplace(value, *constant);
      if (given.contains(value)) part.inputs.push_back(port_of(value));
    }
    session_.emplace(Model(std::move(part)), pool);
  }

  NameMap<Tensor> run(NameMap<Tensor> values) {
    if (session_) {
      std::vector<Tensor> inputs;
      for (const Port& port : session_->model().inputs()) inputs.push_back(values.at(port.name));
      const std::span<const Tensor> outputs = session_->run(inputs);
      for (size_t i = 0; i < outputs.size(); ++i) {
        values[session_->model().outputs()[i].name] = outputs[i].copy();
      }
    }
    std::erase_if(values, [&](const auto& entry) { return !std::ranges::count(to_, entry.first); });
    return values;
  }

 private:
  const std::vector<std::string>& to_;
  std::optional<Session> session_;
};

/// Several times the width of a block, as far as that is quick.
int64_t patches_wanted(const Layer& layer) {
  return std::clamp<int64_t>(16 * layer.depth(), 8192, 32768);
}

}  // namespace

int64_t LayerWalk::Held::bytes() const {
  int64_t total = 0;
  for (const auto& entry : exact) total += entry.second.bytes();
  for (const auto& entry : changed) total += entry.second.bytes();
  return total;
}

LayerWalk::LayerWalk(const Graph& graph, const Dataset& data, ThreadPool& pool, int64_t most_bytes)
    : graph_(graph),
      data_(data),
      pool_(pool),
      most_bytes_(most_bytes),
      types_(infer_types(graph)),
      copy_types_(types_),
      samples_(data.size()) {
  std::iota(samples_.begin(), samples_.end(), 0);
  std::mt19937_64 random(samples_.size());
  for (size_t i = samples_.size(); i > 1; --i) std::swap(samples_[i - 1], samples_[random() % i]);
}

LayerWalk::LayerWalk(const Graph& graph, Graph copy, const Dataset& data, ThreadPool& pool)
    : LayerWalk(graph, data, pool) {
  copy_types_ = infer_types(copy);
  copy_ = std::move(copy);
}

void LayerWalk::replace(const Layer& layer, const QuantizedWeights& weights) {
  replace(layer, decode_weights(weights.encoded),
          Tensor::vector(weights.bias).cast(DType::kFloat32));
}

void LayerWalk::replace(const Layer& layer, Tensor weights, Tensor bias) {
  if (!copy_) {
    copy_ = graph_;
    for (Held& batch : batches_) batch.changed = batch.exact;
  }
  Node& node = copy_->nodes[layer.node - graph_.nodes.data()];
  set_constant_input(*copy_, node, layer.weights_input(), std::move(weights));
  if (layer.takes_bias()) set_constant_input(*copy_, node, 2, std::move(bias));
}

// What depends only on shapes is worked out anew in each stretch, since the runtime needs to know
// it when it plans.
std::vector<std::string> LayerWalk::live_values(size_t position) const {
  NameSet computed;
  for (const Port& input : graph_.inputs) computed.insert(input.name);
  const auto is_computed = [&](const std::string& value) { return computed.contains(value); };
  const std::span<const Node> passed = std::span(graph_.nodes).first(position);
  for (const Node& node : passed) {
    if (node.op == "Shape" || node.op == "Size") continue;
    if (std::ranges::none_of(node.inputs, is_computed)) continue;
    computed.insert(node.outputs.begin(), node.outputs.end());
    computed.erase("");
  }
  NameSet needed;
  for (const Node& node : std::span(graph_.nodes).subspan(position)) {
    needed.insert(node.inputs.begin(), node.inputs.end());
  }
  for (auto node = passed.rbegin(); node != passed.rend(); ++node) {
    if (is_computed(node->outputs[0])) continue;
    const auto is_needed = [&](const std::string& value) { return needed.contains(value); };
    if (std::ranges::any_of(node->outputs, is_needed)) {
      needed.insert(node->inputs.begin(), node->inputs.end());
    }
  }
  const std::string& watched = graph_.nodes[position].inputs[0];
  std::erase_if(needed, [&](const auto& value) { return !is_computed(value) && value != watched; });
  return {needed.begin(), needed.end()};
}

LayerWalk::Held LayerWalk::read_batch(int64_t index) const {
  const int64_t first = index * data_.batch_size();
  const int64_t count = std::min(data_.batch_size(), data_.size() - first);
  const Batch batch = data_.read(std::span(samples_).subspan(first, count), pool_);
  Held held;
  for (size_t i = 0; i < batch.inputs.size(); ++i)
    held.exact[graph_.inputs[i].name] = batch.inputs[i];
  if (copy_) held.changed = held.exact;
  return held;
}

void LayerWalk::advance(size_t position) {
  const std::vector<std::string> live = live_values(position);
  const auto mover_from = [&](const std::vector<std::string>& from) {
    std::optional<Stretch> changed;
    if (copy_) changed.emplace(*copy_, copy_types_, from, live, pool_);
    return [exact = Stretch(graph_, types_, from, live, pool_),
            changed = std::move(changed)](Held& batch) mutable {
      batch.exact = exact.run(std::move(batch.exact));
      if (changed) batch.changed = changed->run(std::move(batch.changed));
      return batch.bytes();
    };
  };
  int64_t bytes = 0;
  if (!batches_.empty()) {
    auto move = mover_from(live_);
    for (size_t kept = 0; kept < batches_.size(); ++kept) {
      bytes += move(batches_[kept]);
      if (bytes > most_bytes_) batches_.resize(kept + 1);
    }
  }
  live_ = live;

  // Half the memory stays free, so that what is held can grow without batches leaving and joining.
  const auto has_room = [&] {
    return bytes < most_bytes_ / 2 && std::ssize(batches_) * data_.batch_size() < data_.size();
  };
  if (!has_room()) return;
  std::vector<std::string> inputs;
  for (const Port& input : graph_.inputs) inputs.push_back(input.name);
  auto move = mover_from(inputs);
  while (has_room()) bytes += move(batches_.emplace_back(read_batch(std::ssize(batches_))));
}

std::vector<LayerWalk::PatchPair> LayerWalk::patches(const Layer& layer, int64_t wanted) {
  const size_t position = layer.node - graph_.nodes.data();
  advance(position);
  const Layer in_copy = copy_ ? layer_of(*copy_, copy_->nodes[position]).value_or(layer) : layer;
  const int64_t most = ceil_div(wanted, std::ssize(batches_));
  std::vector<PatchPair> pairs;
  for (const Held& batch : batches_) {
    const auto patches_of = [&](const Layer& reader, const Values& values) {
      std::mt19937_64 random(pairs.size());
      return Patches(reader, {0, values.at(layer.input()), false}, most, random);
    };
    pairs.push_back(
        {patches_of(layer, batch.exact), patches_of(in_copy, copy_ ? batch.changed : batch.exact)});
  }
  return pairs;
}

InputMoments LayerWalk::observe(const Layer& layer) {
  WideMoments moments(layer, pool_);
  for (const PatchPair& pair : patches(layer, patches_wanted(layer))) {
    moments.add(pair.changed, copy_ ? &pair.exact : nullptr);
  }
  return moments.finish();
}

}  // namespace bitfold
