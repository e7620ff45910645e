// The matrices of Winograd's minimal filtering algorithm.
//
// F(m, r) computes m outputs of a filter with r taps from n = m + r - 1 inputs. The direct method
// takes m * r multiplications, and this one takes n.
//
// The construction starts from the product of two polynomials, with m and r coefficients. That has
// n coefficients, so it is determined by its values at n points. The Toom-Cook method evaluates
// both factors at those points, multiplies the n pairs of values, and interpolates the product from
// them. Filtering is the transpose of multiplying by the filter's polynomial, so it uses the same
// three matrices, with the roles of evaluation and interpolation exchanged. In the letters of Lavin
// and Gray ("Fast Algorithms for Convolutional Neural Networks", 2016), with g for the filter
// and d for the inputs:
//
//   y = Aᵀ (G g ⊙ Bᵀ d)        where ⊙ multiplies element by element
//
// One of the n points is always infinity, where the "value" of a polynomial is its leading
// coefficient. For F(2, 3), with the points 0, 1, -1 and infinity:
//
//   point    A       G                  Bᵀ               product
//     0     1  0    -1    0    0      -1  0  1  0      p0 = g0 (d0 - d2)
//     1     1  1    1/2  1/2  1/2      0  1  1  0      p1 = (g0 + g1 + g2)/2 (d1 + d2)
//    -1     1 -1    1/2 -1/2  1/2      0 -1  1  0      p2 = (g0 - g1 + g2)/2 (d2 - d1)
//     ∞     0  1     0    0    1       0 -1  0  1      p3 = g2 (d3 - d1)
//
//   y0 = p0 + p1 + p2        y1 = p1 - p2 + p3
//
// In two dimensions each matrix is applied along both axes of an n x n tile. F(4x4, 3x3) then takes
// 36 multiplications, where the direct method takes 144.

#ifndef DROPFORGE_PASSES_CPU_WINOGRADALGORITHM_H
#define DROPFORGE_PASSES_CPU_WINOGRADALGORITHM_H

#include "dropforge/IR/Support.h"

namespace dropforge {

/// F(m, r) along one axis. Each of its matrices has one row for each interpolation point.
class WinogradAlgorithm {
public:
  using Matrix = SmallVector<SmallVector<double>>;

  /// The algorithms that give at least two outputs for a filter of `taps`, from the smallest tile
  /// to the largest.
  static SmallVector<WinogradAlgorithm, 2> getCandidates(int64_t taps);

  /// r, the length of the filter.
  int64_t getTaps() const { return taps; }
  /// n, the number of interpolation points, which is also the side of an input tile.
  int64_t getPoints() const { return int64_t(finitePoints.size()) + 1; }
  /// m, the side of an output tile.
  int64_t getOutputs() const { return getPoints() - taps + 1; }
  /// n * n, the number of multiplications for a 2-D tile of one pair of channels.
  int64_t getArea() const { return getPoints() * getPoints(); }

  /// A, which evaluates a polynomial with m coefficients at the points.
  Matrix getOutputMatrix() const { return getVandermonde(getOutputs()); }
  /// G, which evaluates the filter at the points. It also divides by the denominators of Lagrange's
  /// interpolation formula, since of the three operands the filter is transformed least often.
  Matrix getFilterMatrix() const;
  /// Bᵀ, the numerators of Lagrange's formula. Row i has the coefficients of the polynomial whose
  /// roots are all the finite points but the i-th.
  Matrix getInputMatrix() const;

  static Matrix transpose(const Matrix &matrix);

private:
  WinogradAlgorithm(ArrayRef<double> finitePoints, int64_t taps)
      : finitePoints(finitePoints), taps(taps) {}

  /// The matrix that evaluates a polynomial with `count` coefficients at the points.
  Matrix getVandermonde(int64_t count) const;

  ArrayRef<double> finitePoints; ///< The last point is infinity, which is not listed here.
  int64_t taps;
};

} // namespace dropforge

#endif
