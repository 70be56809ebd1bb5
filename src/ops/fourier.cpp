// The discrete Fourier transform, and the mel filters that often follow it.
#include <algorithm>
#include <array>
#include <cmath>
#include <complex>
#include <numbers>

#include "ops/arguments.h"
#include "ops/families.h"
#include "ops/strided.h"

namespace bitfold {
namespace {

using Complex = std::complex<double>;

/// Cooley and Tukey's recursion, over whatever prime factors the length has.
class FourierTransform {
 public:
  FourierTransform(int64_t length, bool is_inverse) {
    const double turn = (is_inverse ? 2 : -2) * std::numbers::pi / static_cast<double>(length);
    for (int64_t k = 0; k < length; ++k)
      roots_.push_back(std::polar(1.0, turn * static_cast<double>(k)));
  }

  /// `spare` is as long as the transform.
  void operator()(const Complex* x, Complex* y, Complex* spare) const {
    transform(x, std::ssize(roots_), 1, y, spare);
  }

 private:
  void transform(const Complex* x, int64_t count, int64_t stride, Complex* y,
                 Complex* spare) const {
    if (count == 1) {
      *y = *x;
      return;
    }
    int64_t parts = 2;
    while (count % parts != 0) ++parts;
    const int64_t each = count / parts;
    for (int64_t part = 0; part < parts; ++part) {
      transform(x + part * stride, each, stride * parts, spare + part * each, y + part * each);
    }
    for (int64_t first = 0; first < count; first += each) {
      for (int64_t i = 0; i < each; ++i) {
        Complex sum = spare[i];
        int64_t power = 0;
        for (int64_t part = 1; part < parts; ++part) {
          power += first + i;
          if (power >= count) power -= count;
          sum += spare[part * each + i] * roots_[power * stride];
        }
        y[first + i] = sum;
      }
    }
  }

  std::vector<Complex> roots_;
};

/// What a DFT node asks for. A one-sided spectrum leaves out the half that mirrors the other.
struct FourierRequest {
  explicit FourierRequest(const Site& site)
      : is_inverse(site.node.get<int64_t>("inverse", 0) != 0),
        is_one_sided(site.node.get<int64_t>("onesided", 0) != 0) {
    const Dims& dims = site.dims(0);
    const Dim named = single_entry(site, 2, -2);
    if (dims.size() < 2 || (conflict(dims.back(), 1) && conflict(dims.back(), 2))) {
      bad_input("the last axis of {} must hold a real or a complex number", dims_text(dims));
    }
    if (!named.is_number()) return;
    axis = resolve_axis(named.value(), std::ssize(dims));
    if (axis + 1 == std::ssize(dims)) bad_input("it cannot run along the last axis");
    length = single_entry(site, 1, gives_reals() ? (dims[axis] - 1) * 2 : dims[axis]);
    if (length.is_number() && length.value() < 1) bad_input("its length is {}", length.value());
  }

  bool gives_reals() const { return is_inverse && is_one_sided; }

  bool is_inverse;
  bool is_one_sided;
  /// Negative until it is known.
  int64_t axis = -1;
  Dim length;
};

std::vector<ValueType> infer_dft(const Site& site) {
  expect_float_first(site);
  const FourierRequest request(site);
  Dims dims = request.axis < 0 ? Dims(site.dims(0).size()) : site.dims(0);
  if (request.axis >= 0) {
    dims[request.axis] =
        request.is_one_sided && !request.is_inverse ? request.length / 2 + 1 : request.length;
  }
  dims.back() = request.gives_reals() ? 1 : 2;
  return {{DType::kFloat32, dims}};
}

Step bind_dft(const Binding& binding) {
  constexpr int64_t kLongest = int64_t{1} << 24;
  const FourierRequest request(binding);
  const int64_t length = request.length.value();
  if (length > kLongest) bad_input("its length is {}; the limit is {}", length, kLongest);
  const AroundAxis from = around_axis(binding.shape(0), request.axis);
  const AroundAxis to = around_axis(binding.output_shape(), request.axis);
  const int64_t parts_in = binding.shape(0).back();
  const int64_t parts_out = binding.output_shape().back();
  const int64_t lines = from.inner / parts_in;
  const bool mirrors = request.gives_reals();
  const int64_t given = std::min(from.size, mirrors ? length / 2 + 1 : length);
  const double scale = request.is_inverse ? 1 / static_cast<double>(length) : 1;
  const auto run = [=, transform = FourierTransform(length, request.is_inverse)](const Call& call) {
    call.pool.for_each(from.outer * lines, [&](int64_t line, int thread) {
      Complex* x = reinterpret_cast<Complex*>(call.scratch) + 3 * length * thread;
      Complex* y = x + length;
      std::fill_n(x, length, Complex());
      for (int64_t i = 0; i < given; ++i) {
        const float* value = call.input<float>(0) +
                             ((line / lines * from.size + i) * lines + line % lines) * parts_in;
        x[i] = {value[0], parts_in == 2 ? value[1] : 0};
        if (mirrors && i > 0) x[length - i] = std::conj(x[i]);
      }
      transform(x, y, y + length);
      for (int64_t i = 0; i < to.size; ++i) {
        float* value = call.output<float>() +
                       ((line / lines * to.size + i) * lines + line % lines) * parts_out;
        value[0] = static_cast<float>(y[i].real() * scale);
        if (parts_out == 2) value[1] = static_cast<float>(y[i].imag() * scale);
      }
    });
  };
  return {.run = run, .scratch_bytes = 3 * length * binding.threads * int64_t{sizeof(Complex)}};
}

std::vector<ValueType> infer_mel_matrix(const Site& site) {
  for (size_t i = 0; i < 5; ++i) {
    if (conflict(product_of(site.dims(i)), 1))
      bad_input("input '{}' must be one value", site.node.input(i));
  }
  if (site.node.get<int64_t>("output_datatype", 1) != 1) bad_input("it can give only floats");
  return {
      {DType::kFloat32, Dims{single_entry(site, 1, Dim()) / 2 + 1, single_entry(site, 0, Dim())}}};
}

/// Triangles whose corners lie evenly on the mel scale, rounded down to whole bins of the spectrum.
Step bind_mel_matrix(const Binding& binding) {
  const Shape shape = binding.output_shape();
  const auto number = [&](size_t index) { return binding.constant(index).to_vector<double>()[0]; };
  const auto mel = [](double hertz) { return std::log10(1 + hertz / 700); };
  const double step = (mel(number(4)) - mel(number(3))) / static_cast<double>(shape[1] + 2);
  const auto corner = [step, first = mel(number(3)),
                       bins = (number(1) + 1) / number(2)](int64_t i) {
    return std::floor(700 * (std::pow(10, first + static_cast<double>(i) * step) - 1) * bins);
  };
  return {[=](const Call& call) {
    for (int64_t filter = 0; filter < shape[1]; ++filter) {
      const double peak = corner(filter + 1);
      const std::array feet{corner(filter), corner(filter + 2)};
      for (int64_t bin = 0; bin < shape[0]; ++bin) {
        const auto at = static_cast<double>(bin);
        const double foot = feet[at < peak ? 0 : 1];
        const double height = at == peak     ? 1
                              : foot == peak ? 0
                                             : std::max(0.0, (at - foot) / (peak - foot));
        call.output<float>()[bin * shape[1] + filter] = static_cast<float>(height);
      }
    }
  }};
}

}  // namespace

std::span<const Operator> fourier_operators() {
  static constexpr std::array kOperators{
      Operator{"DFT", infer_dft, bind_dft},
      Operator{"MelWeightMatrix", infer_mel_matrix, bind_mel_matrix},
  };
  return kOperators;
}

}  // namespace bitfold
