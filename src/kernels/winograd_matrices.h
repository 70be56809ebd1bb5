// Winograd's F(4, 3) gives four outputs of a three-tap filter from six products:
//
//     y = A' ((G g) * (B' d))
//
// Each product evaluates both polynomials at one point. The points 0, +-2/3, +-3/2 and infinity
// amplify rounding errors about 6 dB less than the textbook's 0, +-1, +-2.
#pragma once

namespace bitfold::winograd {

inline constexpr int kPoints = 6;
inline constexpr int kOutputs = 4;
inline constexpr int kFilterTaps = 3;
/// The products of one tile of an image.
inline constexpr int kTaps = kPoints * kPoints;

/// A row for each point.
struct Transform {
  int columns;
  float at[kPoints][kPoints];
};

namespace derivation {

inline constexpr int kFinite = kPoints - 1;
inline constexpr double kAt[kFinite] = {0, 2.0 / 3, -2.0 / 3, 1.5, -1.5};

/// Powers of each point; if `interpolating`, over its distances to the other points.
consteval Transform evaluation(int columns, bool interpolating) {
  Transform transform{columns, {}};
  for (int point = 0; point < kFinite; ++point) {
    double power = 1;
    for (int other = 0; interpolating && other < kFinite; ++other) {
      if (other != point) power /= kAt[point] - kAt[other];
    }
    for (int column = 0; column < columns; ++column, power *= kAt[point]) {
      transform.at[point][column] = static_cast<float>(power);
    }
  }
  transform.at[kFinite][columns - 1] = 1;
  return transform;
}

/// The coefficients of the polynomial whose roots are all the other finite points.
consteval Transform interpolation() {
  Transform transform{kPoints, {}};
  for (int point = 0; point < kPoints; ++point) {
    double terms[kPoints] = {1};
    for (int root = 0; root < kFinite; ++root) {
      for (int i = kPoints - 1; root != point && i >= 0; --i) {
        terms[i] = (i > 0 ? terms[i - 1] : 0) - kAt[root] * terms[i];
      }
    }
    for (int i = 0; i < kPoints; ++i) {
      const bool cancels = terms[i] * terms[i] < 1e-20;
      transform.at[point][i] = cancels ? 0 : static_cast<float>(terms[i]);
    }
  }
  return transform;
}

}  // namespace derivation

/// A, G and B'.
inline constexpr Transform kOutput = derivation::evaluation(kOutputs, false);
inline constexpr Transform kFilter = derivation::evaluation(kFilterTaps, true);
inline constexpr Transform kInput = derivation::interpolation();

}  // namespace bitfold::winograd
