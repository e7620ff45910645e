#include "lib/Onnx/Ops/Shared/Fourier.h"

#include <numbers>

namespace dropforge {
namespace {

/// A length up to this is one matmul with the DFT matrix, and so is a prime up to the second.
constexpr int64_t longestDirect = 64, longestDirectPrime = 512;

/// The factors of `length`, as even as possible. Only a prime one is above `longestDirect`.
Shape factorize(int64_t length) {
  auto first = int64_t(std::sqrt(length));
  while (first > 1 && length % first != 0)
    --first;
  if (length <= longestDirect || first == 1)
    return {length};
  Shape factors = factorize(first);
  factors.append(factorize(length / first));
  return factors;
}

/// Small factors whose product is not much above `least`.
Shape chooseFactorsToCover(const Dim &least) {
  if (least.isStatic()) {
    auto size = double(least.getConstantTerm());
    auto count = int64_t(std::ceil(std::log(size) / std::log(longestDirect)));
    Shape factors(count - 1, int64_t(std::ceil(std::pow(size, 1.0 / double(count)))));
    factors.push_back(ceilDiv(least, product(factors)));
    return factors;
  }
  Dim inner = max(min(least, 16), 1), middle = max(min(ceilDiv(least, 16), 32), 1);
  return {max(ceilDiv(least, 16 * 32), 1), middle, inner};
}

class Fourier {
public:
  Fourier(GraphBuilder &graph, bool isInverse) : graph(graph), isInverse(isInverse) {}

  /// The Cooley-Tukey FFT, for a length that is the product of the `factors`. It sees the signal as
  /// a matrix, transforms the columns, multiplies by the twiddle factors, and transforms the rows.
  Complex transform(const Complex &x, ArrayRef<Dim> factors, const Dim &count) {
    Shape outer = getShape(x.real);
    Dim length = outer.pop_back_val();
    if (factors.size() == 1)
      return multiply(x, getRoots(length, count, length), [&](Value lhs, Value rhs) {
        return getRank(lhs) > 1 ? graph.matmul(lhs, rhs)
                                : graph.squeeze(graph.matmul(graph.unsqueeze(lhs, 0), rhs), 0);
      });

    Dim rows = factors.front(), columns = product(factors.drop_front());
    auto last = int64_t(outer.size());
    outer.append({rows, columns});
    auto flip = [&](Value part) { return graph.transposeMatrix(part); };
    Complex y =
        transform(x.map([&](Value part) { return flip(graph.reshape(part, outer)); }), rows, rows);
    y = multiplyElements(y, getRoots(columns, rows, length));
    return transform(y.map(flip), factors.drop_front(), columns).map([&](Value part) {
      return graph.narrow(graph.flattenFrom(flip(part), last), last, 0, count);
    });
  }

  /// Bluestein's algorithm, for any length. Since `2jk = j² + k² - (k - j)²`, the transform is a
  /// convolution with a *chirp*, which transforms of a longer and more convenient length compute.
  Complex transformByChirp(const Complex &x, const Dim &count) {
    int64_t last = getRank(x.real) - 1;
    Dim length = getShape(x.real).back();
    Shape factors = chooseFactorsToCover(length + count - 1);
    Dim padded = product(factors);
    Fourier opposite(graph, !isInverse);
    auto chirp = [&](Fourier &direction, Value numbers) {
      return direction.raiseRoot(graph.square(numbers), 2 * length);
    };
    Complex signal = multiplyElements(x, chirp(*this, graph.iota(length, 0))).map([&](Value part) {
      return graph.padAxis(part, last, 0, padded - length);
    });
    // The convolution is circular, so the filter's taps at negative distances are at its end.
    Value taps = graph.iota(padded, 0);
    Value isAhead = graph.compare(Predicate::Lt, taps, graph.splatSize(count, taps));
    Value distances = graph.select(isAhead, taps, graph.sub(graph.splatSize(padded, taps), taps));
    Complex filter = chirp(opposite, distances).map([&](Value part) {
      return graph.div(part, graph.splatSize(padded, part));
    });
    Complex spectrum = transform(signal, factors, padded);
    spectrum = multiplyElements(spectrum, transform(filter, factors, padded));
    Complex y = opposite.transform(spectrum, factors, count);
    Value frequencies = graph.iota(count, 0);
    y = multiplyElements(y, chirp(*this, frequencies));
    if (x.imaginary)
      return y;
    // A real signal's first and middle frequencies are exactly real, for the reason below.
    Value turns = graph.remainder(graph.mul(frequencies, 2), graph.splatSize(length, frequencies));
    Value isComplex = graph.broadcast(graph.compare(Predicate::Ne, turns, 0), getShape(y.real));
    return {y.real, graph.keepWhere(isComplex, y.imaginary)};
  }

private:
  /// Returns the matrix whose element `[j, k]` is w^(j*k), where w is the `order`-th root of unity.
  Complex getRoots(const Dim &rows, const Dim &columns, const Dim &order) {
    return raiseRoot(graph.mul(graph.iota({rows, columns}, 0), graph.iota({rows, columns}, 1)),
                     order);
  }

  Complex raiseRoot(Value powers, const Dim &order) {
    Value exponents = graph.cast(graph.remainder(powers, graph.splatSize(order, powers)),
                                 graph.builder.getF64Type());
    Value angles = graph.mul(graph.div(exponents, graph.splatSize(order, exponents)),
                             (isInverse ? 2 : -2) * std::numbers::pi);
    // A sine or cosine that should be 0 is made exactly 0. Otherwise a frequency that is real would
    // get a tiny imaginary part, whose sign flips its phase between pi and -pi.
    auto snap = [&](Value x) {
      return graph.keepWhere(
          graph.compare(Predicate::Lt, graph.splat(1e-15, x), graph.unary(UnaryKind::Abs, x)), x);
    };
    return {snap(graph.unary(UnaryKind::Cos, angles)), snap(graph.unary(UnaryKind::Sin, angles))};
  }

  Complex multiplyElements(const Complex &x, const Complex &y) {
    return multiply(x, y, [&](Value lhs, Value rhs) { return graph.mul(lhs, rhs); });
  }

  /// Multiplies complex tensors, given `times` for real ones: elementwise, or a matmul.
  Complex multiply(const Complex &x, const Complex &y, function_ref<Value(Value, Value)> times) {
    Complex result = {times(x.real, y.real), times(x.real, y.imaginary)};
    if (!x.imaginary)
      return result;
    return {graph.sub(result.real, times(x.imaginary, y.imaginary)),
            graph.add(result.imaginary, times(x.imaginary, y.real))};
  }

  GraphBuilder &graph;
  bool isInverse;
};

} // namespace

Complex buildFourier(GraphBuilder &graph, const Complex &x, const Dim &count, bool isInverse) {
  Fourier fourier(graph, isInverse);
  std::optional<int64_t> length = getShape(x.real).back().getStatic();
  Shape factors = length ? factorize(*length) : Shape();
  bool hasLargePrime = llvm::any_of(
      factors, [](const Dim &factor) { return isKnownLess(longestDirectPrime, factor); });
  return !length || hasLargePrime ? fourier.transformByChirp(x, count)
                                  : fourier.transform(x, factors, count);
}

} // namespace dropforge
