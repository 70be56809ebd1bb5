#include "runtime/strips.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <map>

#include "base/arithmetic.h"
#include "ops/window.h"

namespace bitfold {
namespace {

constexpr size_t kLongestChain = 4;
/// What a strip may take of the L2 cache, and how large an image gets out of it.
constexpr int64_t kStripBytes = int64_t{640} << 10;
constexpr int64_t kCachedImageBytes = int64_t{512} << 10;
/// Rough costs on a core of today, for choosing between equivalent plans.
constexpr double kFarBytesPerCycle = 24;
constexpr double kBarrierCycles = 3000;

using Chain = std::span<const PlannedStep>;

const RowSlicing& slicing_of(const PlannedStep& step) {
  return *step.step.slicing;
}

int64_t output_row_bytes(const PlannedStep& step) {
  return step.outputs[0].bytes() / (slicing_of(step).images * slicing_of(step).y.output);
}

/// Some rows of a layer: a smaller window, and where its input and output start.
struct Slice {
  WindowAxis y;
  int64_t first_input;
  int64_t first_output;
};

/// The rows that each layer computes for one of `count` strips.
std::vector<Slice> slice_chain(Chain chain, int64_t strip, int64_t count) {
  std::vector<Slice> slices(chain.size());
  const int64_t height = slicing_of(chain.back()).y.output;
  int64_t first = height * strip / count;
  int64_t end = height * (strip + 1) / count;
  for (size_t i = chain.size(); i-- > 0;) {
    WindowAxis y = slicing_of(chain[i]).y;
    const int64_t top = first * y.stride - y.pad_before;
    const int64_t bottom = top + input_span(y, end - first);
    const int64_t first_output = first;
    y.output = end - first;
    first = std::max<int64_t>(top, 0);
    end = std::min(bottom, y.input);
    y.pad_before = first - top;
    y.pad_after = std::min(bottom - end, y.pad_after);
    y.input = end - first;
    slices[i] = {y, first, first_output};
  }
  return slices;
}

/// The most that two neighbouring layers' strips take together.
int64_t working_bytes(Chain chain, const std::vector<Slice>& slices) {
  int64_t most = 0;
  int64_t previous = 0;
  for (size_t i = 0; i < chain.size(); ++i) {
    const int64_t bytes = slices[i].y.output * output_row_bytes(chain[i]);
    most = std::max(most, bytes + std::exchange(previous, bytes));
  }
  return most;
}

struct StripChoice {
  size_t length = 1;
  /// For each image.
  int64_t strips = 1;
  double saved_cycles = 0;
};

StripChoice weigh_chain(Chain chain, int threads) {
  const int64_t images = slicing_of(chain[0]).images;
  const int64_t height = slicing_of(chain.back()).y.output;
  int64_t strips = 1;
  while (strips < height &&
         (working_bytes(chain, slice_chain(chain, strips / 2, strips)) > kStripBytes ||
          (images * strips % threads != 0 && images * strips < int64_t{8} * threads))) {
    strips += 1 + strips / 16;
  }
  strips = std::min(strips, height);
  if (images * strips < threads) return {};

  const std::vector<Slice> slices = slice_chain(chain, strips / 2, strips);
  const int64_t total = images * strips;
  double saved = 0;
  int64_t weight_bytes = 0;
  for (size_t i = 0; i < chain.size(); ++i) {
    const RowSlicing& layer = slicing_of(chain[i]);
    // Rows that strips share, and a last round of strips that leaves threads idle.
    const double work =
        static_cast<double>(slices[i].y.output * height * round_up(total, threads)) /
        static_cast<double>(slices.back().y.output * layer.y.output * total);
    saved -= layer.cycles * (work - 1);
    weight_bytes += layer.weight_bytes;
    if (i + 1 == chain.size()) break;
    const int64_t bytes = chain[i].outputs[0].bytes();
    if (bytes > kCachedImageBytes * threads)
      saved += static_cast<double>(2 * bytes) / kFarBytesPerCycle;
    if (threads > 1) saved += kBarrierCycles * threads;
  }
  const int64_t weight_reads = weight_bytes > kCachedImageBytes ? total - 1 : threads - 1;
  saved -= static_cast<double>(weight_bytes * weight_reads) / kFarBytesPerCycle / 2;
  return {chain.size(), strips, saved};
}

/// Whether each window has a row of the image under it, so that no slice is empty.
bool can_slice(const PlannedStep& step) {
  if (!step.step.slicing) return false;
  const WindowAxis& y = slicing_of(step).y;
  return std::max(y.pad_before, y.pad_after) < input_span(y, 1);
}

/// Whether `next` alone reads what `step` makes, as its image.
bool feeds(const PlannedStep& step, const PlannedStep& next,
           const std::map<int64_t, int>& readers) {
  return can_slice(step) && can_slice(next) && next.inputs[0].kind == Place::Kind::kArena &&
         next.inputs[0].index == step.outputs[0].index && readers.at(step.outputs[0].index) == 1 &&
         slicing_of(step).images == slicing_of(next).images &&
         slicing_of(step).y.output == slicing_of(next).y.input;
}

/// The step of a chain. Its inputs are those of all layers, one after another.
class StripRunner {
 public:
  StripRunner(Chain chain, int64_t strips)
      : images_(slicing_of(chain[0]).images),
        input_rows_(slicing_of(chain[0]).y.input),
        input_row_bytes_(chain[0].inputs[0].bytes() / (images_ * input_rows_)) {
    size_t first_input = 0;
    for (const PlannedStep& step : chain) {
      const std::optional<size_t> residual = slicing_of(step).residual;
      const int64_t rows = slicing_of(step).y.output;
      layers_.push_back({first_input, residual, rows, output_row_bytes(step),
                         residual ? step.inputs[*residual].bytes() / (images_ * rows) : 0});
      first_input += step.inputs.size();
    }
    std::map<std::array<int64_t, 5>, size_t> known;  // Most strips are alike.
    for (int64_t strip = 0; strip < strips; ++strip) {
      const std::vector<Slice> slices = slice_chain(chain, strip, strips);
      for (size_t i = 0; i < chain.size(); ++i) {
        const WindowAxis& y = slices[i].y;
        const std::array key{static_cast<int64_t>(i), y.input, y.output, y.pad_before, y.pad_after};
        const auto [entry, is_new] = known.emplace(key, steps_.size());
        if (is_new) steps_.push_back(slicing_of(chain[i]).slice(y));
        parts_.push_back({slices[i], entry->second});
        work_bytes_ = std::max(work_bytes_, round_up(steps_[entry->second].scratch_bytes, 64));
        if (i + 1 == chain.size()) continue;
        buffer_bytes_[i % 2] =
            std::max(buffer_bytes_[i % 2], round_up(y.output * layers_[i].row_bytes, 64));
      }
    }
  }

  int64_t thread_bytes() const { return buffer_bytes_[0] + buffer_bytes_[1] + work_bytes_; }

  void operator()(const Call& call) const {
    const auto strips = static_cast<int64_t>(parts_.size() / layers_.size());
    call.pool.for_each(images_ * strips, [&](int64_t task, int thread) {
      run_strip(call, task / strips, &parts_[task % strips * layers_.size()],
                call.scratch + thread * thread_bytes(), thread == 0 ? call.layer_seconds : nullptr);
    });
  }

 private:
  struct Layer {
    size_t first_input;
    std::optional<size_t> residual;
    int64_t rows;
    int64_t row_bytes;
    /// A residual may be floats where the output is bytes, or the reverse.
    int64_t residual_row_bytes;
  };
  struct Part : Slice {
    size_t step;
  };

  void run_strip(const Call& call, int64_t image, const Part* parts, std::byte* scratch,
                 double* seconds) const {
    using Clock = std::chrono::steady_clock;
    std::array<const void*, 8> inputs{
        call.input<std::byte>(0) + (image * input_rows_ + parts[0].first_input) * input_row_bytes_};
    for (size_t i = 0; i < layers_.size(); ++i) {
      const Layer& layer = layers_[i];
      const int64_t row = image * layer.rows + parts[i].first_output;
      if (layer.residual) {
        inputs[*layer.residual] = call.input<std::byte>(layer.first_input + *layer.residual) +
                                  row * layer.residual_row_bytes;
      }
      void* output = i + 1 == layers_.size() ? call.output<std::byte>() + row * layer.row_bytes
                                             : scratch + i % 2 * buffer_bytes_[0];
      const Clock::time_point start = seconds != nullptr ? Clock::now() : Clock::time_point{};
      steps_[parts[i].step].run(
          {inputs, {&output, 1}, scratch + buffer_bytes_[0] + buffer_bytes_[1], *this_thread_});
      if (seconds != nullptr)
        seconds[i] += std::chrono::duration<double>(Clock::now() - start).count();
      inputs[0] = output;
    }
  }

  int64_t images_;
  int64_t input_rows_;
  int64_t input_row_bytes_;
  std::vector<Layer> layers_;
  /// Indexed [strip][layer].
  std::vector<Part> parts_;
  std::vector<Step> steps_;
  /// Layers write to two buffers in turn.
  std::array<int64_t, 2> buffer_bytes_{};
  int64_t work_bytes_ = 0;
  /// A pool of one has no state, so all threads can use it at once.
  std::shared_ptr<ThreadPool> this_thread_ = std::make_shared<ThreadPool>(1);
};

PlannedStep join_chain(Chain chain, int64_t strips, int threads) {
  StripRunner runner(chain, strips);
  PlannedStep joined{chain[0].node, {.scratch_bytes = threads * runner.thread_bytes()}};
  joined.step.run = std::move(runner);
  joined.outputs = chain.back().outputs;
  for (const PlannedStep& step : chain) {
    const size_t first = joined.inputs.size();
    joined.inputs.insert(joined.inputs.end(), step.inputs.begin(), step.inputs.end());
    if (first > 0) joined.inputs[first] = {};
    joined.layers.push_back(step.layers[0]);
    joined.layers.back().kernel += first == 0 ? ", strips" : ", joined";
  }
  return joined;
}

}  // namespace

void join_into_strips(Plan& plan, int threads) {
  std::map<int64_t, int> readers;
  const auto count_readers = [&](const std::vector<Place>& places) {
    for (const Place& place : places) {
      if (place.kind == Place::Kind::kArena) ++readers[place.index];
    }
  };
  for (const PlannedStep& step : plan.steps) count_readers(step.inputs);
  count_readers(plan.outputs);

  // best[i] is the first chain of the best way to run the steps from i on, with that way's saving.
  const Chain steps = plan.steps;
  std::vector<StripChoice> best(steps.size() + 1);
  for (size_t i = steps.size(); i-- > 0;) {
    best[i].saved_cycles = best[i + 1].saved_cycles;
    for (size_t end = i + 2; end <= std::min(i + kLongestChain, steps.size()) &&
                             feeds(steps[end - 2], steps[end - 1], readers);
         ++end) {
      StripChoice choice = weigh_chain(steps.subspan(i, end - i), threads);
      choice.saved_cycles += best[end].saved_cycles;
      if (choice.length > 1 && choice.saved_cycles > best[i].saved_cycles) best[i] = choice;
    }
  }
  std::vector<PlannedStep> joined;
  for (size_t i = 0; i < steps.size(); i += best[i].length) {
    joined.push_back(best[i].length == 1
                         ? std::move(plan.steps[i])
                         : join_chain(steps.subspan(i, best[i].length), best[i].strips, threads));
  }
  plan.steps = std::move(joined);
}

}  // namespace bitfold
