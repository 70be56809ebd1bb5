// GPTQ (Frantar et al., 2022). Weights are rounded one at a time, and those not yet rounded move to
// cancel the error in the output as far as their inputs are correlated with the rounded one's.
//
// With H = R'R and R upper triangular, an error e in a row of weights costs |R e|^2. Entry k of R e
// depends only on the errors from k on. So going from the last weight to the first, each is rounded
// so that its own entry comes nearest to zero. That is GPTQ without the inverse of H.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "quantize/input_moments.h"

namespace bitfold {

/// What errors in a layer's weights cost at its output. All matrices are [depth, outputs].
class ErrorFeedback {
 public:
  /// Takes the values that weights should have, for one input and the outputs from `first` on, and
  /// replaces each by what it is rounded to. It may be called on several threads.
  using Round = std::function<void(int64_t input, int64_t first, std::span<float> values)>;

  /// With null `moments`, inputs count as alike and unrelated. If the layer takes a bias, the mean
  /// of the error is left for that to cancel.
  ErrorFeedback(const Layer& layer, const InputMoments* moments, ThreadPool& pool);

  /// The weights to aim at: the layer's own, moved by least squares to make up for any drift of its
  /// inputs from those of the float model.
  const Matrix& target() const { return target_; }
  /// The cost of a unit of error in each weight, if no other weight makes up for it.
  const Matrix& lone_costs() const { return lone_costs_; }
  /// The same, if round() passes the error on.
  const Matrix& residual_costs() const { return residual_costs_; }

  void round(const Round& round, ThreadPool& pool) const;

  /// R times `weights`. The squares of a column sum to the energy that those weights give an
  /// output.
  Matrix whitened(const Matrix& weights, ThreadPool& pool) const;

 private:
  struct Block {
    int64_t first_output = 0;
    int64_t outputs = 0;
    /// By rising energy, so those that matter most are rounded first, with the most others to help.
    std::vector<int64_t> inputs;
    /// R, in that order.
    Matrix factor;

    /// The block's part of a row.
    std::span<float> part(const Matrix& all, int64_t index) const {
      return all.row(inputs[index]).subspan(first_output, outputs);
    }
  };

  void add_block(const MomentBlock& moments, int64_t outputs, int64_t patches, bool centred,
                 ThreadPool& pool);
  void follow_drift(const Block& block, const MomentBlock& moments, double patches, bool centred,
                    ThreadPool& pool);

  Matrix target_;
  Matrix lone_costs_;
  Matrix residual_costs_;
  std::vector<Block> blocks_;
};

}  // namespace bitfold
