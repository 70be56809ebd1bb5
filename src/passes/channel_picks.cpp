// A channel shuffle is spelled as Reshapes around a Transpose, and sometimes a Gather after them.
// Rather than list the spellings, this runs such a chain on the channels' numbers. If pixels and
// samples come through untouched, the chain is one Gather, which works in any layout.
#include <algorithm>

#include "ops/arguments.h"
#include "passes/rules.h"

namespace bitfold {
namespace {

/// Follows a batch of images through a chain, with one number in place of each channel's pixels.
class ChannelTracer {
 public:
  ChannelTracer(const Rewrite& rewrite, const Dims& image)
      : rewrite_(rewrite),
        batch_(image[0]),
        pixels_(product_of(std::span(image).subspan(2))),
        samples_(batch_.is_number() ? batch_.value() : 3),
        channels_(image[1].value()) {}

  /// The channel that each one of the result is, if that is the same in every sample.
  std::optional<std::vector<int32_t>> trace(std::span<const Node* const> chain) const {
    constexpr int64_t kMostNumbers = int64_t{1} << 20;
    if (samples_ * channels_ > kMostNumbers || samples_ * channels_ == 0) return {};
    std::optional<Tensor> numbers =
        Tensor::of({samples_, channels_}, first_axes(samples_ * channels_));
    for (size_t i = 0; i < chain.size() && numbers; ++i) numbers = step(*chain[i], *numbers);
    if (!numbers || numbers->rank() != 2 || numbers->shape()[0] != samples_) return {};
    std::vector<int32_t> picks = numbers->to_vector<int32_t>();
    const int64_t count = numbers->shape()[1];
    for (int64_t i = 0; i < std::ssize(picks); ++i) {
      if (picks[i] != i / count * channels_ + picks[i % count] % channels_) return {};
    }
    picks.resize(count);
    return picks;
  }

 private:
  /// The sizes before the axes that hold the pixels.
  std::optional<Shape> leading_sizes(const std::string& value) const {
    Dims dims = rewrite_.type(value).dims.value_or(Dims());
    for (Dim tail = 1; tail != pixels_; dims.pop_back()) {
      if (dims.empty()) return {};
      tail = tail * dims.back();
    }
    for (Dim& dim : dims) dim = dim.is_number() ? dim : dim / batch_ * samples_;
    return numbers_of(dims);
  }

  std::optional<Tensor> step(const Node& node, const Tensor& numbers) const {
    const std::optional<Shape> sizes = leading_sizes(node.outputs[0]);
    if (!sizes) return {};
    if (node.op == "Reshape") {
      return element_count(*sizes) == numbers.size() ? std::optional(numbers.reshaped(*sizes))
                                                     : std::nullopt;
    }
    if (node.op == "Transpose") {
      Shape perm = node.get<Shape>("perm", {});
      while (std::ssize(perm) > numbers.rank() && perm.back() == std::ssize(perm) - 1)
        perm.pop_back();
      if (std::ssize(perm) != numbers.rank() || perm.empty() || std::ranges::min(perm) < 0)
        return {};
      return compute("Transpose", {numbers}, {{"perm", perm}});
    }
    const Tensor* index = rewrite_.graph.constant(node.input(1));
    const auto axis = node.get<int64_t>("axis", 0);
    if (index == nullptr || index->rank() != 0 || axis < 0 || axis >= numbers.rank() ||
        !(*rewrite_.type(node.inputs[0]).dims)[axis].is_number()) {
      return {};
    }
    return compute("Gather", {numbers, *index}, {{"axis", axis}});
  }

  const Rewrite& rewrite_;
  Dim batch_;
  Dim pixels_;
  int64_t samples_;
  int64_t channels_;
};

bool is_same_image(const Dims& a, const Dims& b) {
  return a.size() == b.size() && a[0] == b[0] && a[1].is_number() &&
         std::equal(a.begin() + 2, a.end(), b.begin() + 2);
}

}  // namespace

void recognize_channel_shuffle(Rewrite& rewrite, const Node& node) {
  constexpr size_t kLongestShuffle = 5;
  const auto may_shuffle = [](const Node* link) {
    return link != nullptr &&
           (link->op == "Reshape" || link->op == "Transpose" || link->op == "Gather");
  };
  if (!may_shuffle(&node)) return;
  const Dims image = rewrite.type(node.outputs[0]).dims.value_or(Dims());
  if (image.size() < 3 || product_of(std::span(image).subspan(2)) == 1) return;
  std::vector<const Node*> chain;
  for (const Node* link = &node; may_shuffle(link) && chain.size() < kLongestShuffle;
       link = rewrite.links.producer(link->inputs[0])) {
    chain.insert(chain.begin(), link);
    const Dims source = rewrite.type(link->inputs[0]).dims.value_or(Dims());
    if (chain.size() < 3 || !is_same_image(source, image)) continue;
    if (const auto picks = ChannelTracer(rewrite, source).trace(chain)) {
      rewrite.replace(
          node, "Gather",
          {link->inputs[0], rewrite.patch.add_constant("channels", Tensor::vector(*picks))},
          {{"axis", 1}});
      return;
    }
  }
}

}  // namespace bitfold
