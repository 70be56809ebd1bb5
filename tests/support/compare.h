#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <string>
#include <vector>

#include "base/tensor.h"

namespace bitfold::test {

inline testing::AssertionResult same_type(const Tensor& actual, const Tensor& expected) {
  if (actual.dtype() == expected.dtype() && actual.shape() == expected.shape()) {
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure()
         << "got " << name_of(actual.dtype()) << shape_text(actual.shape()) << ", expected "
         << name_of(expected.dtype()) << shape_text(expected.shape());
}

/// Whether types and shapes match, and each element is within `tolerance * max(1, |expected|)`.
inline testing::AssertionResult all_close(const Tensor& actual, const Tensor& expected,
                                          double tolerance = 1e-5) {
  if (testing::AssertionResult result = same_type(actual, expected); !result) return result;
  const std::vector<double> a = actual.to_vector<double>();
  const std::vector<double> e = expected.to_vector<double>();
  for (size_t i = 0; i < a.size(); ++i) {
    if (a[i] == e[i] || (std::isnan(a[i]) && std::isnan(e[i]))) continue;
    if (!(std::abs(a[i] - e[i]) / std::max(1.0, std::abs(e[i])) <= tolerance)) {
      return testing::AssertionFailure() << "element " << i << " is " << a[i] << ", not " << e[i];
    }
  }
  return testing::AssertionSuccess();
}

/// Whether types, shapes and all bits match.
inline testing::AssertionResult identical(const Tensor& actual, const Tensor& expected) {
  if (testing::AssertionResult result = all_close(actual, expected, 0); !result) return result;
  if (std::equal(actual.data(), actual.data() + actual.bytes(), expected.data())) {
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure() << "the values are equal, but their bits are not";
}

/// The power of `expected` over that of the error, in decibels; infinite if there is no error.
inline double sqnr_db(const Tensor& actual, const Tensor& expected) {
  const std::vector<double> a = actual.reshaped(expected.shape()).to_vector<double>();
  const std::vector<double> e = expected.to_vector<double>();
  double signal = 0;
  double noise = 0;
  for (size_t i = 0; i < e.size(); ++i) {
    signal += e[i] * e[i];
    noise += (a[i] - e[i]) * (a[i] - e[i]);
  }
  return 10 * std::log10(signal / noise);
}

/// Whether `action` rejects its input with a message that contains `text`.
template <class Action>
testing::AssertionResult rejects(const Action& action, std::string_view text) {
  try {
    action();
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::kBadInput &&
        std::string_view(error.what()).find(text) != std::string_view::npos) {
      return testing::AssertionSuccess();
    }
    return testing::AssertionFailure()
           << "error of kind " << static_cast<int>(error.kind()) << ": " << error.what();
  }
  return testing::AssertionFailure() << "nothing was rejected";
}

}  // namespace bitfold::test
