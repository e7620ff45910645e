// A tape for reverse-mode automatic differentiation of scalars. With it, the simulated recurrent
// network needs only its forward formulas.

#ifndef DROPFORGE_TEST_CUDA_STAND_IN_TAPE_H
#define DROPFORGE_TEST_CUDA_STAND_IN_TAPE_H

#include <array>
#include <cmath>
#include <vector>

namespace standin {

class Tape {
public:
  /// A position on the tape.
  using Number = size_t;
  using Numbers = std::vector<Number>;

  /// Adds inputs to the tape.
  Numbers record(const std::vector<double> &values) {
    Numbers numbers;
    numbers.reserve(values.size());
    for (double value : values)
      numbers.push_back(push({value}));
    return numbers;
  }

  Number add(Number a, Number b) { return push({get(a) + get(b), {a, b}, {1, 1}}); }
  Number multiply(Number a, Number b) { return push({get(a) * get(b), {a, b}, {get(b), get(a)}}); }
  Number scale(Number a, double factor) { return push({get(a) * factor, {a}, {factor}}); }
  /// Turns a NaN into 0, since cuDNN does not promise to keep it.
  Number relu(Number a) { return get(a) > 0 ? a : record({0}).front(); }
  Number tanh(Number a) {
    double y = std::tanh(get(a));
    return push({y, {a}, {1 - y * y}});
  }
  Number sigmoid(Number a) {
    double y = 1 / (1 + std::exp(-get(a)));
    return push({y, {a}, {y * (1 - y)}});
  }

  void addGradients(const Numbers &numbers, const std::vector<double> &gradients) {
    for (size_t index = 0; index < numbers.size(); ++index)
      entries[numbers[index]].gradient += gradients[index];
  }
  /// Propagates the gradients that have been added, from the end of the tape to its start.
  void backpropagate() {
    for (auto entry = entries.rbegin(); entry != entries.rend(); ++entry)
      for (int side : {0, 1})
        entries[entry->from[side]].gradient += entry->gradient * entry->slopes[side];
  }

  std::vector<double> getValues(const Numbers &numbers) { return read(numbers, &Entry::value); }
  std::vector<double> getGradients(const Numbers &numbers) {
    return read(numbers, &Entry::gradient);
  }

private:
  struct Entry {
    double value = 0;
    std::array<Number, 2> from = {};
    std::array<double, 2> slopes = {};
    double gradient = 0;
  };

  double get(Number number) const { return entries[number].value; }
  Number push(const Entry &entry) {
    entries.push_back(entry);
    return entries.size() - 1;
  }
  std::vector<double> read(const Numbers &numbers, double Entry::*field) const {
    std::vector<double> values;
    values.reserve(numbers.size());
    for (Number number : numbers)
      values.push_back(entries[number].*field);
    return values;
  }

  /// Entry 0 is a dummy, which stands for a missing operand.
  std::vector<Entry> entries = std::vector<Entry>(1);
};

} // namespace standin

#endif
