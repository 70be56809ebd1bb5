#include "quantize/channel_statistics.h"

#include <cmath>

#include "base/arithmetic.h"
#include "base/cluster.h"

namespace bitfold {
namespace {

/// Running results for each column of a matrix. Columns are independent, so the loop vectorises.
struct ColumnSums {
  std::vector<float> low, high, squares;

  explicit ColumnSums(int64_t columns = 0) : low(columns), high(columns), squares(columns) {}

  /// `values` are whole rows, and perhaps the start of another.
  void add(std::span<const float> values) {
    for (size_t start = 0; start < values.size(); start += low.size()) {
      add_row(values.data() + start, std::min(low.size(), values.size() - start), low.data(),
              high.data(), squares.data());
    }
  }

  static void add_row(const float* row, size_t count, float* __restrict low, float* __restrict high,
                      float* __restrict squares) {
    for (size_t i = 0; i < count; ++i) {
      const float value = row[i];
      low[i] = value < low[i] ? value : low[i];
      high[i] = value > high[i] ? value : high[i];
      squares[i] += value * value;
    }
  }
};

int64_t channel_stride(const Observation& seen, ChannelAxis axis) {
  const Shape& shape = seen.value.shape();
  const int64_t index = index_of(axis, seen.value.rank());
  if (!seen.channels_last) return element_count(std::span(shape).subspan(index + 1));
  return index == 1 ? 1 : shape.back();
}

}  // namespace

void ChannelStatistics::add(const Observation& seen, ThreadPool& pool) {
  constexpr int64_t kMinColumns = 16;
  constexpr int64_t kPieceSize = 1 << 16;
  const std::span<const float> values = seen.value.values<float>();
  if (values.empty()) return;

  // The values are cut into pieces of a size that depends on their shape alone. A piece is a plane
  // of one channel, or rows in which the channels take turns.
  const int64_t plane = channels() > 1 ? channel_stride(seen, axis_) : 1;
  const bool planar = plane > 1;
  const int64_t columns = planar ? kMinColumns : round_up(kMinColumns, channels());
  const int64_t piece_size = planar ? plane : round_up(kPieceSize, columns);
  std::vector<ColumnSums> pieces(ceil_div(std::ssize(values), piece_size));
  pool.for_ranges(std::ssize(values), piece_size, [&](int64_t begin, int64_t end) {
    (pieces[begin / piece_size] = ColumnSums(columns)).add(values.subspan(begin, end - begin));
  });

  for (int64_t index = 0; index < std::ssize(pieces); ++index) {
    const ColumnSums& piece = pieces[index];
    for (int64_t column = 0; column < columns; ++column) {
      if (!std::isfinite(piece.squares[column]))
        bad_input("it holds NaN, infinities or huge values");
      Channel& channel = channels_[(planar ? index : column) % channels()];
      channel.range.low = std::min(channel.range.low, piece.low[column]);
      channel.range.high = std::max(channel.range.high, piece.high[column]);
      channel.squares += piece.squares[column];
    }
  }
  count_ += std::ssize(values) / channels();
}

void ChannelStatistics::merge_across_cluster() {
  std::vector<float> extremes;
  std::vector<double> sums;
  for (const Channel& channel : channels_) {
    extremes.insert(extremes.end(), {-channel.range.low, channel.range.high});
    sums.push_back(channel.squares);
  }
  sums.push_back(static_cast<double>(count_));
  cluster().maximize(extremes);
  cluster().sum(sums);
  for (size_t i = 0; i < channels_.size(); ++i) {
    channels_[i] = {{-extremes[2 * i], extremes[2 * i + 1]}, sums[i]};
  }
  count_ = static_cast<int64_t>(sums.back());
}

void ChannelStatistics::divide(std::span<const float> divisors) {
  for (size_t i = 0; i < channels_.size(); ++i) {
    Channel& channel = channels_[i];
    channel.range = {channel.range.low / divisors[i], channel.range.high / divisors[i]};
    channel.squares /= double{divisors[i]} * divisors[i];
  }
}

Range ChannelStatistics::range() const {
  Range whole;
  for (const Channel& channel : channels_) {
    whole = {std::min(whole.low, channel.range.low), std::max(whole.high, channel.range.high)};
  }
  return whole;
}

}  // namespace bitfold
