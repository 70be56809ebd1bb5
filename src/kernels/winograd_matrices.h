// Winograd's F(n, 3) gives n outputs of a three-tap filter from n + 2 products:
//
//     y = A' ((G g) * (B' d))
//
// Each product evaluates both polynomials at one point. F(2, 3) takes 0, +-1 and infinity. For
// F(4, 3), 0, +-2/3, +-3/2 and infinity amplify rounding errors about 6 dB less than the textbook's
// 0, +-1, +-2.
#pragma once

namespace bitfold::winograd {

/// Of F(4, 3).
inline constexpr int kPoints = 6;
inline constexpr int kOutputs = 4;
inline constexpr int kFilterTaps = 3;
/// The products of one tile of an image.
inline constexpr int kTaps = kPoints * kPoints;
inline constexpr double kNearPoint = 2.0 / 3;
inline constexpr double kFarPoint = 1.5;

/// A row for each point.
struct Transform {
  int columns;
  float at[kPoints][kPoints];
};

namespace derivation {

/// All but infinity.
struct Points {
  int count;
  double at[kPoints - 1];
};

inline constexpr Points kForTwo{3, {0, 1, -1}};
inline constexpr Points kForFour{5, {0, kNearPoint, -kNearPoint, kFarPoint, -kFarPoint}};

/// Powers of each point; if `interpolating`, over its distances to the other points.
consteval Transform evaluation(const Points& points, int columns, bool interpolating) {
  Transform transform{columns, {}};
  for (int point = 0; point < points.count; ++point) {
    double power = 1;
    for (int other = 0; interpolating && other < points.count; ++other) {
      if (other != point) power /= points.at[point] - points.at[other];
    }
    for (int column = 0; column < columns; ++column, power *= points.at[point]) {
      transform.at[point][column] = static_cast<float>(power);
    }
  }
  transform.at[points.count][columns - 1] = 1;
  return transform;
}

/// The coefficients of the polynomial whose roots are all the other finite points.
consteval Transform interpolation(const Points& points) {
  Transform transform{points.count + 1, {}};
  for (int point = 0; point <= points.count; ++point) {
    double terms[kPoints] = {1};
    for (int root = 0; root < points.count; ++root) {
      for (int i = points.count; root != point && i >= 0; --i) {
        terms[i] = (i > 0 ? terms[i - 1] : 0) - points.at[root] * terms[i];
      }
    }
    for (int i = 0; i <= points.count; ++i) {
      const bool cancels = terms[i] * terms[i] < 1e-20;
      transform.at[point][i] = cancels ? 0 : static_cast<float>(terms[i]);
    }
  }
  return transform;
}

}  // namespace derivation

/// A, G and B' of F(4, 3).
inline constexpr Transform kOutput = derivation::evaluation(derivation::kForFour, kOutputs, false);
inline constexpr Transform kFilter =
    derivation::evaluation(derivation::kForFour, kFilterTaps, true);
inline constexpr Transform kInput = derivation::interpolation(derivation::kForFour);

/// G and B' of F(2, 3).
inline constexpr Transform kSmallFilter =
    derivation::evaluation(derivation::kForTwo, kFilterTaps, true);
inline constexpr Transform kSmallInput = derivation::interpolation(derivation::kForTwo);

}  // namespace bitfold::winograd
