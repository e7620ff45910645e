#include "passes/CPU/WinogradAlgorithm.h"

#include <array>
#include <cmath>

namespace dropforge {

using Matrix = WinogradAlgorithm::Matrix;

SmallVector<WinogradAlgorithm, 2> WinogradAlgorithm::getCandidates(int64_t taps) {
  static constexpr std::array<double, 3> smallTilePoints = {0, 1, -1};
  // These give a smaller rounding error than the usual 0, ±1 and ±2, and their powers are still
  // exact in binary.
  static constexpr std::array<double, 5> largeTilePoints = {0, 0.625, -0.625, 1.5, -1.5};
  SmallVector<WinogradAlgorithm, 2> candidates;
  for (WinogradAlgorithm candidate :
       {WinogradAlgorithm(smallTilePoints, taps), WinogradAlgorithm(largeTilePoints, taps)})
    if (taps >= 2 && candidate.getOutputs() >= 2)
      candidates.push_back(candidate);
  return candidates;
}

Matrix WinogradAlgorithm::getVandermonde(int64_t count) const {
  Matrix matrix(getPoints(), SmallVector<double>(count));
  for (auto [row, point] : llvm::zip(matrix, finitePoints))
    for (auto [exponent, power] : llvm::enumerate(row))
      power = std::pow(point, exponent);
  matrix.back().back() = 1;
  return matrix;
}

Matrix WinogradAlgorithm::getFilterMatrix() const {
  Matrix matrix = getVandermonde(taps);
  for (auto [row, point] : llvm::zip(matrix, finitePoints))
    for (double other : finitePoints)
      for (double &power : row)
        power /= other == point ? 1 : point - other;
  return matrix;
}

Matrix WinogradAlgorithm::getInputMatrix() const {
  Matrix matrix(getPoints(), SmallVector<double>(getPoints()));
  for (auto [own, row] : llvm::enumerate(matrix)) {
    row[0] = 1;
    // Multiply the row's polynomial by `x - root`, from its lowest coefficient up.
    for (auto [other, root] : llvm::enumerate(finitePoints))
      if (double lower = 0; other != own)
        for (double &coefficient : row)
          lower = std::exchange(coefficient, lower - root * coefficient);
  }
  return matrix;
}

Matrix WinogradAlgorithm::transpose(const Matrix &matrix) {
  Matrix transposed(matrix[0].size());
  for (ArrayRef<double> row : matrix)
    for (auto [column, value] : llvm::zip(transposed, row))
      column.push_back(value);
  return transposed;
}

} // namespace dropforge
