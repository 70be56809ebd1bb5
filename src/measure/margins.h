// A classifier changes its mind where noise exceeds the margin between its best class and a rival.
// A slice of training data has almost no small margins, so counting changed predictions there says
// little of new data. The noise on the margins, however, shows in every sample.
#pragma once

#include <cstdint>
#include <span>

namespace bitfold {

/// Sums how the margins of a classifier differ from those of its float model.
class MarginNoise {
 public:
  /// Takes one sample's scores, as logits or as probabilities.
  void add(std::span<const float> expected, std::span<const float> actual);

  /// The variance of the noise, over the square of the mean winning margin. A gain that all margins
  /// share is not noise: it changes no prediction.
  double relative_variance() const;

  /// Probabilities near 0 and 1 hide the noise on the logits. This is the noise, as a share of the
  /// signal, that one more sample would add if its best two classes were tied. 0 for logits.
  double near_tie_noise() const;

 private:
  int64_t samples_ = 0;
  int64_t margins_ = 0;
  double winning_sum_ = 0;
  double expected_squares_ = 0;
  double products_ = 0;
  double actual_squares_ = 0;
  /// Of the winning margins that probabilities show precisely.
  int64_t precise_ = 0;
  double precise_errors_ = 0;
};

}  // namespace bitfold
