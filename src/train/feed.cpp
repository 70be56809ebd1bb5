#include "train/feed.h"

#include <algorithm>
#include <bit>
#include <random>

#include "base/cluster.h"
#include "graph/patch.h"
#include "measure/statistics.h"
#include "passes/rewrite.h"
#include "runtime/session.h"
#include "train/augmentation.h"

namespace bitfold {
namespace {

/// One batch of the real samples of all.
Batch stacked(const std::vector<Batch>& pieces) {
  Batch whole;
  for (size_t i = 0; i < pieces[0].inputs.size(); ++i) {
    std::vector<Tensor> parts;
    parts.reserve(pieces.size());
    for (const Batch& piece : pieces) parts.push_back(piece.inputs[i].rows(0, piece.count));
    whole.inputs.push_back(compute("Concat", parts, {{"axis", int64_t{0}}}));
  }
  for (const Batch& piece : pieces) {
    whole.labels.insert(whole.labels.end(), piece.labels.begin(), piece.labels.end());
    whole.count += piece.count;
  }
  return whole;
}

std::vector<Batch> read_pieces(const Dataset& data, std::span<const int64_t> samples,
                               ThreadPool& pool) {
  std::vector<Batch> pieces;
  while (!samples.empty()) {
    const size_t count = std::min<size_t>(samples.size(), data.batch_size());
    pieces.push_back(data.read(samples.first(count), pool));
    samples = samples.subspan(count);
  }
  return pieces;
}

/// Whether `open` gives, for `pair`, what `graph` gives for each of its two samples in its fixed
/// batch.
bool keeps_samples_apart(const Graph& graph, size_t fixed, const Graph& open,
                         const std::vector<Batch>& pair, ThreadPool& pool) {
  constexpr double kSameDb = 60;
  Session together(Model(open), pool);
  Session alone(Model(graph), pool);
  const Batch both = stacked(pair);
  const std::span<const Tensor> outputs = together.run(both.inputs);
  for (int64_t sample = 0; sample < 2; ++sample) {
    Batch one = pair[sample];
    one.count = 1;
    const std::span<const Tensor> expected = alone.run(stacked(std::vector(fixed, one)).inputs);
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (outputs[i].rank() == 0 || outputs[i].shape()[0] != 2 || expected[i].shape()[0] == 0 ||
          outputs[i].size() / 2 != expected[i].rows(0, 1).size()) {
        return false;
      }
      ErrorSums error;
      error.add(expected[i].rows(0, 1).to_vector<float>(),
                outputs[i].rows(sample, sample + 1).to_vector<float>());
      if (error.sqnr_db() < kSameDb) return false;
    }
  }
  return true;
}

}  // namespace

Feed::Feed(std::shared_ptr<const Dataset> data, int64_t batch, bool stacks,
           Augmentation augmentation, uint64_t seed)
    : data_(std::move(data)),
      batch_(std::min(batch, data_->size())),
      stacks_(stacks),
      augmentation_(augmentation),
      seed_(std::mt19937_64(seed)()) {}

std::vector<Batch> Feed::read(int64_t step, ThreadPool& pool) {
  if (const int64_t epoch = step / steps_per_epoch(); epoch != shuffled_epoch_) {
    order_ = shuffled_indices(data_->size(), seed_ + epoch);
    shuffled_epoch_ = epoch;
  }
  const int64_t begin = batch_ * cluster().rank() / cluster().size();
  const int64_t end = batch_ * (cluster().rank() + 1) / cluster().size();
  std::vector<Batch> calls = read_pieces(
      *data_, std::span(order_).subspan(step % steps_per_epoch() * batch_ + begin, end - begin),
      pool);
  if (stacks_ && !calls.empty()) calls = {stacked(calls)};
  uint64_t seed = seed_ + step * batch_ + begin;
  for (Batch& call : calls) {
    call = augmented(std::move(call), augmentation_, seed, pool);
    seed += call.count;
  }
  return calls;
}

Batch Feed::typical_batch(ThreadPool& pool) const {
  std::vector<int64_t> samples = shuffled_indices(data_->size(), seed_);
  samples.resize(stacks_ ? batch_ : std::min(batch_, data_->batch_size()));
  const std::vector<Batch> pieces = read_pieces(*data_, samples, pool);
  return stacks_ ? stacked(pieces) : pieces[0];
}

int64_t default_training_batch(const Dataset& data, ThreadPool& pool) {
  constexpr int64_t kBatchElements = 5'000'000;
  constexpr int64_t kFewestSteps = 32;
  int64_t elements = 1;
  for (const Tensor& input : first_sample(data, pool).inputs) {
    elements += data.whole_feeds() || input.rank() == 0 ? input.size() : input.rows(0, 1).size();
  }
  const int64_t most = std::min(kBatchElements / elements, data.size() / kFewestSteps);
  return static_cast<int64_t>(std::bit_floor<uint64_t>(std::clamp<int64_t>(most, 8, 128)));
}

std::optional<Graph> with_open_batch(Graph graph, const Dataset& data, ThreadPool& pool) {
  const auto has_axis = [](const Port& port) { return port.type.dims && !port.type.dims->empty(); };
  if (data.whole_feeds() || !std::ranges::all_of(graph.inputs, has_axis)) return std::nullopt;
  const Dim fixed = graph.inputs.at(0).type.dims.value()[0];
  const int64_t last = data.size() - 1;
  const std::vector<Batch> pair{first_sample(data, pool), data.read({&last, 1}, pool)};
  const auto has_open_sizes = [](const Port& port) {
    const Dims dims = port.type.dims.value_or(Dims{1});
    return !numbers_of({dims.begin() + 1, dims.end()});
  };
  if (data.batch_size() == 1 && std::ranges::any_of(graph.inputs, has_open_sizes))
    return std::nullopt;
  if (!fixed.is_number()) return graph;

  Graph open = graph;
  for (Port& input : open.inputs) input.type.dims.value()[0] = Dim::symbol("batch");
  for (Port& output : open.outputs) output.type.dims.reset();
  Patch patch(open);
  for (const Node& node : open.nodes) {
    const Tensor* sizes = node.op == "Reshape" ? open.constant(node.inputs[1]) : nullptr;
    if (sizes == nullptr || sizes->size() == 0) continue;
    Shape shape = sizes->to_vector<int64_t>();
    if (shape[0] != fixed.value()) continue;
    shape[0] = std::ranges::count(shape, -1) > 0 ? 0 : -1;
    patch.replace(node, {node.op,
                         {node.inputs[0], patch.add_constant("sizes", Tensor::vector(shape))},
                         node.outputs,
                         {},
                         node.name});
  }
  open = patch.apply();
  try {
    if (keeps_samples_apart(graph, fixed.value(), open, pair, pool)) return open;
  } catch (const Error&) {
    // Something else in the graph counts on the batch's size.
    return std::nullopt;
  }
  return std::nullopt;
}

}  // namespace bitfold
