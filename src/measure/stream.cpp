#include "measure/stream.h"

#include <algorithm>
#include <map>
#include <mutex>

#include "data/batching.h"
#include "runtime/session.h"

namespace bitfold {
namespace {

size_t place_of_port(std::span<const Port> ports, const std::string& name, std::string_view kind) {
  const auto found = std::ranges::find(ports, name, &Port::name);
  if (found == ports.end()) {
    bad_input("--state: the model has no {} '{}', only {}; write OUTPUT:INPUT", kind, name,
              quoted_port_names(ports));
  }
  return found - ports.begin();
}

bool is_state(std::span<const StateLink> links, const Port& input) {
  return std::ranges::count(links, input.name, &StateLink::input) > 0;
}

class RolledFrames final : public Dataset {
 public:
  using States = std::vector<Tensor>;

  /// `frames` feeds those of `inputs` that are no states. `first` has a state for each link.
  RolledFrames(std::shared_ptr<const Dataset> frames, Model model, std::span<const Port> inputs,
               std::span<const StateLink> links, States first)
      : frames_(std::move(frames)),
        inputs_(inputs.begin(), inputs.end()),
        links_(links.begin(), links.end()),
        session_(std::move(model), pool_) {
    constexpr int64_t kMostBytes = int64_t{64} << 20;
    int64_t bytes = 256;
    for (const Tensor& state : first) bytes += state.bytes();
    stride_ = 1 + frames_->size() * bytes / kMostBytes;
    known_[0] = std::move(first);
  }

  int64_t size() const override { return frames_->size(); }
  bool has_labels() const override { return frames_->has_labels(); }
  bool whole_feeds() const override { return true; }
  int64_t batch_size() const override { return 1; }
  std::span<const StateLink> states() const override { return links_; }

  Batch read(std::span<const int64_t> samples, ThreadPool& pool) const override {
    const std::lock_guard lock(mutex_);
    auto at = std::prev(known_.upper_bound(samples[0]));
    while (at->first < samples[0]) {
      States next = step(feed(at->first, at->second, pool));
      const int64_t frame = at->first + 1;
      if (latest_ % stride_ != 0) known_.erase(latest_);
      at = known_.emplace(latest_ = frame, std::move(next)).first;
    }
    return feed(samples[0], at->second, pool);
  }

 private:
  Batch feed(int64_t frame, const States& states, ThreadPool& pool) const {
    Batch batch = frames_->read({&frame, 1}, pool);
    for (size_t i = 0; i < inputs_.size(); ++i) {
      const auto link = std::ranges::find(links_, inputs_[i].name, &StateLink::input);
      if (link == links_.end()) continue;
      batch.inputs.insert(batch.inputs.begin() + i, states[link - links_.begin()]);
    }
    return batch;
  }

  States step(const Batch& batch) const {
    const Model& model = session_.model();
    std::vector<Tensor> inputs;
    for (const Port& input : model.inputs()) {
      inputs.push_back(batch.inputs[place_of_port(inputs_, input.name, "input")]);
    }
    const std::span<const Tensor> outputs =
        with_context("--state", [&] { return session_.run(inputs); });
    States states;
    for (const StateLink& link : links_) {
      states.push_back(outputs[place_of_port(model.outputs(), link.output, "output")].copy());
    }
    return states;
  }

  std::shared_ptr<const Dataset> frames_;
  std::vector<Port> inputs_;
  std::vector<StateLink> links_;
  ThreadPool pool_{1};
  mutable std::mutex mutex_;
  mutable Session session_;
  /// The states before every `stride_`th frame so far, and before the one reached last.
  mutable std::map<int64_t, States> known_;
  mutable int64_t latest_ = 0;
  int64_t stride_ = 1;
};

void check_link(const Model& model, std::span<const StateLink> links, const StateLink& link) {
  const ValueType& from =
      model.outputs()[place_of_port(model.outputs(), link.output, "output")].type;
  const Port& to = model.inputs()[place_of_port(model.inputs(), link.input, "input")];
  if (std::ranges::count(links, link.input, &StateLink::input) > 1) {
    bad_input("--state names input '{}' twice", link.input);
  }
  const bool shapes_differ = from.dims && to.type.dims &&
                             !std::ranges::equal(*from.dims, *to.type.dims, std::not_fn(conflict));
  if (shapes_differ || from.dtype != to.type.dtype) {
    bad_input("--state: output '{}' is {} {}, but {}", link.output, name_of(from.dtype),
              dims_text(from.dims.value_or(Dims{})), describe_input(to));
  }
}

}  // namespace

std::shared_ptr<const Dataset> open_stream(const std::filesystem::path& path, Model model,
                                           std::span<const Port> inputs,
                                           std::span<const StateLink> links,
                                           const DataOptions& options) {
  for (const StateLink& link : links) check_link(model, links, link);
  std::vector<Port> others(inputs.begin(), inputs.end());
  std::erase_if(others, [&](const Port& input) { return is_state(links, input); });
  std::shared_ptr<const Dataset> frames = open_dataset(path, others, options);
  ThreadPool pool(1);
  const Tensor frame = first_sample(*frames, pool).inputs[0];
  const int64_t batch = frame.rank() > 1 ? frame.shape()[0] : 1;
  if (batch > 1 && !frames->whole_feeds()) {
    bad_input("{}; with --state, give its array one more axis, with a whole frame per entry",
              describe_input(others[0]));
  }

  RolledFrames::States first;
  for (const StateLink& link : links) {
    const Port& input = inputs[place_of_port(inputs, link.input, "input")];
    const std::optional<Tensor> given = first_entry(path, input);
    if (!given && !input.type.dims) {
      bad_input("{}, so put its first value in the data", describe_input(input));
    }
    first.push_back(given ? *given
                          : Tensor::zeros(input.type.dtype,
                                          settled_shape(input.type.dims.value_or(Dims{}), batch)));
  }
  return std::make_shared<RolledFrames>(std::move(frames), std::move(model), inputs, links,
                                        std::move(first));
}

Feedback::Feedback(const Dataset& data, const Model& model) : data_(data) {
  for (const StateLink& link : data.states()) {
    outputs_.push_back(place_of_port(model.outputs(), link.output, "output"));
    inputs_.push_back(place_of_port(model.inputs(), link.input, "input"));
  }
}

std::vector<Tensor> Feedback::inputs(const Batch& batch) const {
  std::vector<Tensor> inputs = batch.inputs;
  if (states_.empty() || data_.origin(frame_) != data_.origin(frame_ - 1) + 1) return inputs;
  for (size_t i = 0; i < states_.size(); ++i) inputs[inputs_[i]] = states_[i];
  return inputs;
}

void Feedback::advance(std::span<const Tensor> outputs) {
  states_.clear();
  for (const size_t output : outputs_) states_.push_back(outputs[output].copy());
  ++frame_;
}

}  // namespace bitfold
