#include "quantize/prune/readings.h"

#include <algorithm>
#include <cmath>
#include <random>

#include "base/arithmetic.h"
#include "quantize/patches.h"
#include "quantize/prune/damping.h"

namespace bitfold {
namespace {

std::vector<ChannelReading> empty_readings(const ChannelTies& ties) {
  constexpr int64_t kWidest = 512;
  std::vector<ChannelReading> readings;
  for (const Layer& reader : ties.readers) {
    int64_t first_weight = 0;
    for (const ChannelRun& run : ties.layouts.at(reader.input()).runs) {
      const int64_t places = run.repeat * reader.taps;
      for (int64_t first = 0; run.set && first < run.channels;) {
        const int64_t left = run.channels - first;
        const int64_t channels = left / ceil_div(left, kWidest);
        readings.push_back({reader, *run.set, first, channels, first_weight + first * places,
                            places, std::vector<double>(channels), Matrix(channels, channels)});
        first += channels;
      }
      first_weight += run.channels * places;
    }
  }
  return readings;
}

/// Sums the moments of a reading about the mean of its first rows, where floats lose no digits.
class ReadingSums {
 public:
  explicit ReadingSums(ChannelReading& reading) : reading_(reading), sums_(reading.channels) {}

  void add(const Patches& patches, ThreadPool& pool) {
    const Matrix rows = gather(patches, pool);
    if (rows_ == 0 && reading_.reader.takes_bias()) reading_.means = column_means(rows);
    for (int64_t row = 0; row < rows.rows(); ++row) {
      for (int64_t i = 0; i < reading_.channels; ++i) {
        sums_[i] += rows(row, i) -= static_cast<float>(reading_.means[i]);
      }
    }
    add_gram(reading_.covariance, rows, pool);
    rows_ += rows.rows();
  }

  void finish() {
    const auto count = static_cast<double>(std::max<int64_t>(rows_, 1));
    for (double& sum : sums_) sum = reading_.reader.takes_bias() ? sum / count : 0;
    const Matrix& covariance = reading_.covariance;
    for (int64_t i = 0; i < reading_.channels; ++i) {
      reading_.means[i] += sums_[i];
      for (int64_t j = i; j < reading_.channels; ++j) {
        covariance(j, i) = covariance(i, j) =
            static_cast<float>(covariance(i, j) / count - sums_[i] * sums_[j]);
      }
      if (!std::isfinite(covariance(i, i))) {
        bad_input(
            "the input of {} is not finite, or too large to square; check the data's "
            "preprocessing",
            reading_.reader.node->description());
      }
      covariance(i, i) = std::max(covariance(i, i), 0.0F);
    }
    damp_covariance(covariance, rows_);
  }

 private:
  /// A row for each place of each patch.
  Matrix gather(const Patches& patches, ThreadPool& pool) const {
    constexpr int64_t kPatchesPerTask = 16;
    const int64_t places = reading_.places;
    Matrix rows(patches.count() * places, reading_.channels);
    pool.for_ranges(patches.count(), kPatchesPerTask, [&](int64_t begin, int64_t end) {
      std::vector<float> values(reading_.channels * places);
      for (int64_t patch = begin; patch < end; ++patch) {
        patches.gather(patch, reading_.first_weight, values);
        for (int64_t place = 0; place < places; ++place) {
          for (int64_t i = 0; i < reading_.channels; ++i) {
            rows(patch * places + place, i) = values[i * places + place];
          }
        }
      }
    });
    return rows;
  }

  ChannelReading& reading_;
  std::vector<double> sums_;
  int64_t rows_ = 0;
};

Matrix entries_at(const Matrix& matrix, std::span<const int64_t> rows,
                  std::span<const int64_t> columns) {
  Matrix part(std::ssize(rows), std::ssize(columns));
  for (int64_t i = 0; i < part.rows(); ++i) {
    for (int64_t j = 0; j < part.columns(); ++j) part(i, j) = matrix(rows[i], columns[j]);
  }
  return part;
}

/// Moves the weights of the channels that go onto those that predict them, and onto the bias.
void bypass(const ChannelReading& reading, std::span<const int64_t> kept, const Matrix& columns,
            std::span<float> bias, ThreadPool& pool) {
  std::vector<int64_t> staying;
  std::vector<int64_t> going;
  for (int64_t i = 0; i < reading.channels; ++i) {
    (std::ranges::binary_search(kept, reading.first_channel + i) ? staying : going).push_back(i);
  }
  if (going.empty()) return;
  const Matrix weights = reading.weights(columns);
  const auto add_to_bias = [&](std::span<const float> row, double factor) {
    for (size_t i = 0; i < row.size(); ++i)
      bias[i % bias.size()] += static_cast<float>(factor * row[i]);
  };
  const Matrix lost(std::ssize(going), weights.columns());
  for (int64_t i = 0; i < lost.rows(); ++i) {
    std::ranges::swap_ranges(weights.row(going[i]), lost.row(i));
    add_to_bias(lost.row(i), reading.means[going[i]]);
  }
  if (staying.empty()) return;

  const Matrix shares = entries_at(reading.covariance, staying, going);
  solve_cholesky(factor_covariance(entries_at(reading.covariance, staying, staying), pool), shares,
                 pool);
  const Matrix gained(shares.rows(), weights.columns());
  add_product(gained, 1, shares, lost, pool);
  for (int64_t i = 0; i < gained.rows(); ++i) {
    const std::span<float> row = weights.row(staying[i]);
    std::ranges::transform(row, gained.row(i), row.begin(), std::plus());
    add_to_bias(gained.row(i), -reading.means[staying[i]]);
  }
}

}  // namespace

Matrix ChannelReading::weights(const Matrix& columns) const {
  return Matrix(Tensor::view(DType::kFloat32, {channels, places * reader.outputs},
                             &columns(first_weight, 0)));
}

std::vector<ChannelReading> take_readings(const Graph& graph, const ChannelTies& ties,
                                          const Dataset& data, ThreadPool& pool) {
  constexpr int64_t kRowsWanted = 32768;
  constexpr int64_t kFewestPatches = 256;
  std::vector<ChannelReading> readings = empty_readings(ties);
  std::vector<ReadingSums> sums(readings.begin(), readings.end());
  ModelOptions options;
  for (const ChannelReading& reading : readings) {
    const std::string& input = reading.reader.input();
    if (std::ranges::count(options.observed, input) == 0) options.observed.push_back(input);
  }
  const int64_t batches = ceil_div(data.size(), data.batch_size());
  Session session(Model(graph, options), pool);
  std::mt19937_64 random(readings.size());
  const auto observe = [&](const Observation& seen) {
    for (size_t i = 0; i < readings.size(); ++i) {
      if (readings[i].reader.input() != options.observed[seen.index]) continue;
      const int64_t wanted = std::max(kRowsWanted / readings[i].places, kFewestPatches);
      sums[i].add(Patches(readings[i].reader, seen, ceil_div(wanted, batches), random), pool);
    }
  };
  for_each_batch(data, pool, [&](const Batch& batch) { session.run(batch.inputs, observe); });
  for (ReadingSums& sum : sums) sum.finish();
  return readings;
}

Graph bypass_channels(const Graph& graph, std::span<const ChannelReading> readings,
                      const KeptChannels& kept, ThreadPool& pool) {
  Graph result = graph;
  for (const ChannelReading& reading : readings) {
    const std::vector<int64_t>& staying = kept[reading.set];
    const auto place_of = [&](int64_t channel) {
      return std::ranges::lower_bound(staying, channel);
    };
    const int64_t end = reading.first_channel + reading.channels;
    if (place_of(end) - place_of(reading.first_channel) == reading.channels) continue;

    Node& node = result.nodes[reading.reader.node - graph.nodes.data()];
    const Layer layer = layer_of(result, node).value_or(reading.reader);
    LayerParameters parameters = parameters_of(layer);
    bypass(reading, staying, parameters.columns, parameters.bias, pool);
    set_parameters(result, node, layer, parameters);
  }
  return result;
}

}  // namespace bitfold
