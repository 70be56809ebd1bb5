#include "train/feed.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <random>

#include "base/cluster.h"
#include "graph/patch.h"
#include "measure/predictions.h"
#include "measure/statistics.h"
#include "passes/rewrite.h"
#include "runtime/session.h"

namespace bitfold {
namespace {

/// One sample as planes of pixels, which are several bytes each.
struct Planes {
  int64_t count, height, width, pixel_bytes, colours;
};

std::optional<Planes> planes_of(const Batch& batch) {
  constexpr int64_t kLeastSide = 8;
  if (batch.inputs.size() != 1 || batch.inputs[0].rank() != 4) return std::nullopt;
  const Shape& shape = batch.inputs[0].shape();
  const int64_t bytes = bits_of(batch.inputs[0].dtype()) / 8;
  for (const Planes planes : {Planes{shape[1], shape[2], shape[3], bytes, shape[1]},
                              Planes{1, shape[1], shape[2], shape[3] * bytes, shape[3]}}) {
    if ((planes.colours == 1 || planes.colours == 3) &&
        std::min(planes.height, planes.width) >= kLeastSide) {
      return planes;
    }
  }
  return std::nullopt;
}

/// The edge repeats into what a shift uncovers.
template <class Pixel>
void move_image(const Planes& planes, int64_t down, int64_t right, bool mirrored,
                const std::byte* source, std::byte* target, Pixel pixel_bytes) {
  for (int64_t plane = 0; plane < planes.count; ++plane) {
    for (int64_t y = 0; y < planes.height; ++y) {
      const int64_t line =
          plane * planes.height + std::clamp<int64_t>(y - down, 0, planes.height - 1);
      for (int64_t x = 0; x < planes.width; ++x, target += pixel_bytes) {
        const int64_t column =
            std::clamp<int64_t>((mirrored ? planes.width - 1 - x : x) - right, 0, planes.width - 1);
        std::memcpy(target, source + (line * planes.width + column) * pixel_bytes, pixel_bytes);
      }
    }
  }
}

/// Sample i draws from the seed `first_seed + i`.
Batch augmented(Batch batch, Augmentation augmentation, uint64_t first_seed, ThreadPool& pool) {
  const std::optional<Planes> found = planes_of(batch);
  if (!found || augmentation == Augmentation::kNone) return batch;
  const Planes planes = *found;
  const Tensor source = batch.inputs[0];
  Tensor target(source.dtype(), source.shape());
  const int64_t bytes = source.bytes() / source.shape()[0];
  pool.for_each(source.shape()[0], [&](int64_t sample, int) {
    std::mt19937_64 random(first_seed + sample);
    const auto shift = [&](int64_t side) {
      const int64_t most = augmentation == Augmentation::kFlip ? 0 : side / 8;
      return static_cast<int64_t>(random() % (2 * most + 1)) - most;
    };
    const int64_t down = shift(planes.height);
    const int64_t right = shift(planes.width);
    const bool mirrored = augmentation != Augmentation::kCrop && random() % 2 == 1;
    const auto move = [&](auto pixel_bytes) {
      move_image(planes, down, right, mirrored, source.data() + sample * bytes,
                 target.data() + sample * bytes, pixel_bytes);
    };
    planes.pixel_bytes == 4 ? move(std::integral_constant<int, 4>()) : move(planes.pixel_bytes);
  });
  batch.inputs[0] = target;
  return batch;
}

/// One batch of the real samples of all.
Batch stacked(const std::vector<Batch>& pieces) {
  Batch whole;
  for (size_t i = 0; i < pieces[0].inputs.size(); ++i) {
    std::vector<Tensor> parts;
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

Batch first_sample(const Dataset& data, ThreadPool& pool) {
  const int64_t first = 0;
  return data.read({&first, 1}, pool);
}

/// Whether `open` gives, for `pair`, what `graph` gives for each of its two samples.
bool keeps_samples_apart(const Graph& graph, const Graph& open, const std::vector<Batch>& pair,
                         ThreadPool& pool) {
  constexpr double kSameDb = 60;
  Session together(Model(open), pool);
  Session alone(Model(graph), pool);
  const Batch both = stacked(pair);
  const std::span<const Tensor> outputs = together.run(both.inputs);
  for (int64_t sample = 0; sample < 2; ++sample) {
    const std::span<const Tensor> expected = alone.run(pair[sample].inputs);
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
  if (stacks_) calls = {stacked(calls)};
  uint64_t seed = seed_ + step * batch_ + begin;
  for (Batch& call : calls) {
    call = augmented(std::move(call), augmentation_, seed, pool);
    seed += call.count;
  }
  return calls;
}

bool holds_images(const Batch& batch) {
  return planes_of(batch).has_value();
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
    if (keeps_samples_apart(graph, open, pair, pool)) return open;
  } catch (const Error&) {
    // Something else in the graph counts on the batch's size.
    return std::nullopt;
  }
  return std::nullopt;
}

Augmentation suitable_augmentation(const Graph& judge, const std::shared_ptr<const Dataset>& data,
                                   bool uses_labels, ThreadPool& pool) {
  constexpr int64_t kTrialSamples = 256;
  constexpr double kMostLost = 0.04;
  const std::optional<Planes> planes = planes_of(first_sample(*data, pool));
  if (!planes || data->whole_feeds()) return Augmentation::kNone;
  if (!uses_labels) return Augmentation::kCropFlip;

  std::vector<int64_t> samples = shuffled_indices(data->size(), 0);
  samples.resize(std::min(data->size(), kTrialSamples));
  Session session(Model(judge), pool);
  int64_t classes = 1;
  const auto accuracy = [&](Augmentation augmentation) {
    double right = 0;
    uint64_t seed = 0;
    for_each_batch(*subset(data, samples), pool, [&](const Batch& batch) {
      const Tensor images = augmented(batch, augmentation, seed += batch.count, pool).inputs[0];
      const std::optional<Predictions> seen =
          predictions_of(session.run({&images, 1}), images.shape()[0]);
      for (int64_t i = 0; seen && i < batch.count; ++i) right += seen->top[i] == batch.labels[i];
      if (seen) classes = seen->classes;
    });
    return right / static_cast<double>(samples.size());
  };
  const double plain = accuracy(Augmentation::kNone);
  // A model that has yet to learn cannot tell. Photos are in colour, and most scripts in grey.
  if (plain < 0.3 + 0.7 / static_cast<double>(classes)) {
    return planes->colours == 3 ? Augmentation::kCropFlip : Augmentation::kCrop;
  }
  const bool crops = accuracy(Augmentation::kCrop) > plain - kMostLost;
  const bool flips = accuracy(Augmentation::kFlip) > plain - kMostLost;
  return crops ? (flips ? Augmentation::kCropFlip : Augmentation::kCrop)
               : (flips ? Augmentation::kFlip : Augmentation::kNone);
}

}  // namespace bitfold
